#include "backend/cuda/driver/driver.hpp"

#include <pthread.h>

#include <atomic>

#include "backend/cuda/driver/library.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

std::atomic<bool> forked_after_use{false};

const char* describe(const Driver& api, Result result) {
  const char* text = nullptr;
  return api.error_string(result, &text) == Result::success && text != nullptr ? text : "unknown error";
}

void bind_functions(const Library& library, Driver& api) {
  library.bind(api.error_string, "cuGetErrorString");
  library.bind(api.device, "cuDeviceGet");
  library.bind(api.device_name, "cuDeviceGetName");
  library.bind(api.device_attribute, "cuDeviceGetAttribute");
  library.bind(api.device_memory, "cuDeviceTotalMem_v2");
  library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.current_context, "cuCtxGetCurrent");
  library.bind(api.push_context, "cuCtxPushCurrent_v2");
  library.bind(api.pop_context, "cuCtxPopCurrent_v2");
  library.bind(api.synchronize_context, "cuCtxSynchronize");
  library.bind(api.create_stream, "cuStreamCreate");
  library.bind(api.stream_id, "cuStreamGetId");
  library.bind(api.synchronize_stream, "cuStreamSynchronize");
  library.bind(api.wait_for_event, "cuStreamWaitEvent");
  library.bind(api.create_event, "cuEventCreate");
  library.bind(api.record_event, "cuEventRecord");
  library.bind(api.query_event, "cuEventQuery");
  library.bind(api.destroy_event, "cuEventDestroy_v2");
  library.bind(api.create_pool, "cuMemPoolCreate");
  library.bind(api.set_pool_attribute, "cuMemPoolSetAttribute");
  library.bind(api.trim_pool, "cuMemPoolTrimTo");
  library.bind(api.allocate, "cuMemAllocFromPoolAsync");
  library.bind(api.free, "cuMemFreeAsync");
  library.bind(api.allocate_for_good, "cuMemAlloc_v2");
  library.bind(api.allocate_host, "cuMemHostAlloc");
  library.bind(api.memory_info, "cuMemGetInfo_v2");
  library.bind(api.copy, "cuMemcpyAsync");
  library.bind(api.fill, "cuMemsetD8Async");
  library.bind(api.load_module, "cuModuleLoadData");
  library.bind(api.unload_module, "cuModuleUnload");
  library.bind(api.module_function, "cuModuleGetFunction");
  library.bind(api.set_function_attribute, "cuFuncSetAttribute");
  library.bind(api.launch, "cuLaunchKernel");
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
    fail(ErrorKind::device, "the NVIDIA driver supports only CUDA {}.{}; update it to 525 or newer, for CUDA 12",
         api.version / 1000, api.version % 1000 / 10);
  }
  bind_functions(library, api);
  Result result = initialise(0);
  if (result == Result::success) result = count(&api.device_count);
  if (result == Result::no_device || (result == Result::success && api.device_count == 0)) {
    fail(ErrorKind::device, "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (result != Result::success) {
    fail(ErrorKind::device,
         "the NVIDIA driver did not start: {} (CUDA error {}); check nvidia-smi, and do not fork after using CUDA",
         describe(api, result), static_cast<int>(result));
  }
  pthread_atfork(nullptr, nullptr, [] { forked_after_use.store(true, std::memory_order_relaxed); });
  return api;
}

struct Attempt {
  Attempt() {
    try {
      api = open_driver();
    } catch (const Error& error) {
      problem = error.message();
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
  if (!attempt().problem.empty()) throw Error(ErrorKind::device, attempt().problem);
  fail(ErrorKind::device,
       "this process was forked after its parent had used the GPU, which CUDA does not allow; fork before the first "
       "use, or start a new process (in Python, with the \"spawn\" method)");
}

void throw_failure(Result result, const char* doing) {
  const bool memory = result == Result::out_of_memory;
  fail(memory ? ErrorKind::limit : ErrorKind::device, "{} failed: {} (CUDA error {}){}", doing,
       describe(attempt().api, result), static_cast<int>(result), memory ? "; free some GPU memory" : "");
}

}  // namespace ricci::backend::cuda
