// The little of CUDA's driver API that Ricci uses, declared here so that it builds with no CUDA installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ricci::backend::cuda {

using ContextHandle = struct CUctx_st*;
using StreamHandle = struct CUstream_st*;
using EventHandle = struct CUevent_st*;
using ModuleHandle = struct CUmod_st*;
using FunctionHandle = struct CUfunc_st*;
using PoolHandle = struct CUmemPoolHandle_st*;
using GraphHandle = struct CUgraph_st*;
using UserObjectHandle = struct CUuserObject_st*;

enum class Result : int {
  success = 0,
  out_of_memory = 2,
  not_initialised = 3,
  shut_down = 4,
  stub_library = 34,
  device_unavailable = 46,
  no_device = 100,
  not_ready = 600,
  illegal_address = 700,
  launch_timeout = 702,
  context_destroyed = 709,
  misaligned_address = 716,
  driver_mismatch = 803,
  no_forward_compatibility = 804,
};

enum class Attribute : int {
  multiprocessors = 16,
  capability_major = 75,
  capability_minor = 76,
  most_shared_bytes = 97,
  has_memory_pools = 115,
};

enum class PoolAttribute : int { release_threshold = 4 };

enum class FunctionAttribute : int { most_dynamic_shared_bytes = 8 };

/// CUmemPoolProps, for plain memory on one device.
struct PoolProperties {
  int pinned = 1, handle_types = 0, on_device = 1, device = 0;
  std::byte reserved[72] = {};
};

/// CUmemAccessDesc, for one device that may read and write.
struct PoolAccess {
  int on_device = 1, device = 0, read_and_write = 3;
};

enum class CaptureStatus : int { none = 0, active = 1, invalidated = 2 };
enum class CaptureMode : int { global = 0, relaxed = 2 };

inline constexpr unsigned stream_non_blocking = 1, event_without_timing = 2, host_portable_and_mapped = 3;

struct Driver {
  int version = 0;  // 1000 × major + 10 × minor
  int device_count = 0;

  Result (*error_string)(Result, const char**);
  Result (*device)(int*, int ordinal);
  Result (*device_name)(char*, int capacity, int device);
  Result (*device_attribute)(int*, Attribute, int device);
  Result (*device_memory)(std::size_t*, int device);
  Result (*can_access_peer)(int*, int device, int peer);

  Result (*retain_primary_context)(ContextHandle*, int device);
  Result (*current_context)(ContextHandle*);
  Result (*push_context)(ContextHandle);
  Result (*pop_context)(ContextHandle*);
  Result (*synchronize_context)();
  Result (*record_context)(ContextHandle, EventHandle);  // null before CUDA 12.5

  Result (*create_stream)(StreamHandle*, unsigned flags);
  Result (*stream_id)(StreamHandle, unsigned long long*);
  Result (*synchronize_stream)(StreamHandle);
  Result (*wait_for_event)(StreamHandle, EventHandle, unsigned flags);
  Result (*create_event)(EventHandle*, unsigned flags);
  Result (*record_event)(EventHandle, StreamHandle);
  Result (*query_event)(EventHandle);
  Result (*elapsed_time)(float* milliseconds, EventHandle start, EventHandle end);
  Result (*destroy_event)(EventHandle);

  Result (*capture_status)(StreamHandle, CaptureStatus*);
  Result (*capture_info)(StreamHandle, CaptureStatus*, std::uint64_t* id, GraphHandle*, void* nodes, void* node_count);
  Result (*exchange_capture_mode)(CaptureMode*);
  Result (*create_user_object)(UserObjectHandle*, void* data, void (*destroy)(void*), unsigned count, unsigned flags);
  Result (*retain_user_object)(GraphHandle, UserObjectHandle, unsigned count, unsigned flags);

  Result (*create_pool)(PoolHandle*, const PoolProperties*);
  Result (*set_pool_attribute)(PoolHandle, PoolAttribute, void* value);
  Result (*set_pool_access)(PoolHandle, const PoolAccess*, std::size_t count);
  Result (*trim_pool)(PoolHandle, std::size_t bytes_to_keep);
  Result (*allocate)(std::byte**, std::size_t, PoolHandle, StreamHandle);
  Result (*free)(std::byte*, StreamHandle);
  Result (*allocate_for_good)(void**, std::size_t);
  Result (*allocate_host)(void**, std::size_t, unsigned flags);
  Result (*memory_info)(std::size_t* free, std::size_t* total);
  Result (*copy)(void* to, const void* from, std::size_t, StreamHandle);
  Result (*copy_between)(void* to, ContextHandle, const void* from, ContextHandle, std::size_t, StreamHandle);
  Result (*fill)(void*, unsigned char, std::size_t, StreamHandle);

  Result (*load_module)(ModuleHandle*, const void* image);
  Result (*unload_module)(ModuleHandle);
  Result (*module_function)(FunctionHandle*, ModuleHandle, const char* name);
  Result (*set_function_attribute)(FunctionHandle, FunctionAttribute, int value);
  Result (*launch)(FunctionHandle, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, StreamHandle, void** parameters,
                   void** extra);
  /// cuTensorMapEncodeTiled. `map` is 128 bytes, aligned to 64, and each `int` is one of CUDA's enumerations.
  Result (*encode_tensor_map)(void* map, int element_type, std::uint32_t rank, void* address,
                              const std::uint64_t* extents, const std::uint64_t* byte_strides, const std::uint32_t* box,
                              const std::uint32_t* element_strides, int interleave, int swizzle, int l2_promotion,
                              int out_of_bounds_fill);
};

/// Opened and initialised on first use. A `device` error with the cause and the remedy if there is no working driver,
/// or if this process was forked from one that had opened it.
const Driver& driver();
/// Null where `driver` would throw.
const Driver* working_driver() noexcept;

/// Throws a `device` error that says what was being done; `limit` if memory ran out.
[[noreturn]] void throw_failure(Result result, const char* doing);

inline void check(Result result, const char* doing) {
  if (result != Result::success) throw_failure(result, doing);
}

}  // namespace ricci::backend::cuda
