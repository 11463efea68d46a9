#include "backend/cuda/driver/driver.hpp"

#include <pthread.h>

#include <atomic>

#include "backend/cuda/driver/library.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

// The driver counts as open while it is being opened, so a child never waits for a thread that it does not have.
std::atomic<bool> driver_open{false}, forked_after_use{false};

const char* remedy(Result result) {
  switch (result) {
    case Result::out_of_memory: return "free some GPU memory";
    case Result::not_initialised: return "do not fork after any library has used CUDA";
    case Result::shut_down: return "use the GPU before the process starts to exit";
    case Result::stub_library: return "this libcuda.so.1 is the toolkit's stub; take its folder out of LD_LIBRARY_PATH";
    case Result::device_unavailable: return "another process may hold the GPU in exclusive mode; check nvidia-smi";
    case Result::illegal_address:
    case Result::misaligned_address:
      return "check that each view of GPU memory has the right pointer and shape, and restart the process";
    case Result::launch_timeout: return "a GPU that drives a display stops long kernels; split the work";
    case Result::context_destroyed: return "do not reset a GPU that Ricci has used";
    case Result::driver_mismatch: return "its library and kernel module differ in version; reboot, or reinstall it";
    case Result::no_forward_compatibility: return "take the cuda-compat folder out of the loader's path";
    default: return "check nvidia-smi";
  }
}

std::string describe(const Driver& api, Result result) {
  const char* text = nullptr;
  if (api.error_string(result, &text) != Result::success || text == nullptr) text = "no description";
  return fmt::format("{} (CUDA error {}); {}", text, static_cast<int>(result), remedy(result));
}

void bind_functions(const Library& library, Driver& api) {
  library.bind(api.error_string, "cuGetErrorString");
  library.bind(api.device, "cuDeviceGet");
  library.bind(api.device_name, "cuDeviceGetName");
  library.bind(api.device_attribute, "cuDeviceGetAttribute");
  library.bind(api.device_memory, "cuDeviceTotalMem_v2");
  library.bind(api.can_access_peer, "cuDeviceCanAccessPeer");
  library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.current_context, "cuCtxGetCurrent");
  library.bind(api.push_context, "cuCtxPushCurrent_v2");
  library.bind(api.pop_context, "cuCtxPopCurrent_v2");
  library.bind(api.synchronize_context, "cuCtxSynchronize");
  if (api.version >= 12050) library.bind(api.record_context, "cuCtxRecordEvent");
  library.bind(api.create_stream, "cuStreamCreate");
  library.bind(api.stream_id, "cuStreamGetId");
  library.bind(api.synchronize_stream, "cuStreamSynchronize");
  library.bind(api.wait_for_event, "cuStreamWaitEvent");
  library.bind(api.create_event, "cuEventCreate");
  library.bind(api.record_event, "cuEventRecord");
  library.bind(api.query_event, "cuEventQuery");
  library.bind(api.elapsed_time, "cuEventElapsedTime");
  library.bind(api.destroy_event, "cuEventDestroy_v2");
  library.bind(api.capture_status, "cuStreamIsCapturing");
  library.bind(api.capture_info, "cuStreamGetCaptureInfo_v2");
  library.bind(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.bind(api.create_user_object, "cuUserObjectCreate");
  library.bind(api.retain_user_object, "cuGraphRetainUserObject");
  library.bind(api.create_pool, "cuMemPoolCreate");
  library.bind(api.set_pool_attribute, "cuMemPoolSetAttribute");
  library.bind(api.set_pool_access, "cuMemPoolSetAccess");
  library.bind(api.trim_pool, "cuMemPoolTrimTo");
  library.bind(api.allocate, "cuMemAllocFromPoolAsync");
  library.bind(api.free, "cuMemFreeAsync");
  library.bind(api.allocate_for_good, "cuMemAlloc_v2");
  library.bind(api.allocate_host, "cuMemHostAlloc");
  library.bind(api.memory_info, "cuMemGetInfo_v2");
  library.bind(api.copy, "cuMemcpyAsync");
  library.bind(api.copy_between, "cuMemcpyPeerAsync");
  library.bind(api.fill, "cuMemsetD8Async");
  library.bind(api.load_module, "cuModuleLoadData");
  library.bind(api.unload_module, "cuModuleUnload");
  library.bind(api.module_function, "cuModuleGetFunction");
  library.bind(api.set_function_attribute, "cuFuncSetAttribute");
  library.bind(api.launch, "cuLaunchKernel");
  library.bind(api.encode_tensor_map, "cuTensorMapEncodeTiled");
}

Driver open_driver() {
  const Library library = Library::open("libcuda.so.1");
  if (!library) {
    fail(ErrorKind::device,
         "no NVIDIA driver was found (libcuda.so.1); install one for CUDA 12 or newer, or use the cpu device");
  }
  Result (*initialise)(unsigned) = nullptr;
  Result (*version)(int*) = nullptr;
  Result (*count)(int*) = nullptr;
  library.bind(initialise, "cuInit");
  library.bind(version, "cuDriverGetVersion");
  library.bind(count, "cuDeviceGetCount");

  Driver api{};
  if (version(&api.version) == Result::success && api.version < 12000) {
    fail(ErrorKind::device, "the NVIDIA driver supports only CUDA {}; update it to 525 or newer, for CUDA 12",
         version_text(api.version));
  }
  bind_functions(library, api);
  Result result = initialise(0);
  if (result == Result::success) result = count(&api.device_count);
  if (result == Result::no_device || (result == Result::success && api.device_count == 0)) {
    fail(ErrorKind::device, "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (result != Result::success) fail(ErrorKind::device, "the NVIDIA driver did not start: {}", describe(api, result));
  return api;
}

struct Attempt {
  Attempt() {
    driver_open = true;
    pthread_atfork(nullptr, nullptr, [] { forked_after_use = driver_open.load(); });
    try {
      api = open_driver();
    } catch (const Error& error) {
      problem = error.message();
      driver_open = false;
    }
  }
  Driver api{};
  std::string problem;
};

const Attempt& attempt() {
  static const auto* const only = new Attempt;
  return *only;
}

}  // namespace

const Driver* working_driver() noexcept {
  return !forked_after_use.load(std::memory_order_relaxed) && attempt().problem.empty() ? &attempt().api : nullptr;
}

const Driver& driver() {
  if (const Driver* api = working_driver()) return *api;
  if (!forked_after_use) throw Error(ErrorKind::device, attempt().problem);
  fail(ErrorKind::device,
       "this process was forked after its parent had used the GPU, which CUDA does not allow; fork before the first "
       "use, or start a new process (in Python, with the \"spawn\" method)");
}

void throw_failure(Result result, const char* doing) {
  fail(result == Result::out_of_memory ? ErrorKind::limit : ErrorKind::device, "{} failed: {}", doing,
       describe(attempt().api, result));
}

}  // namespace ricci::backend::cuda
