// Stands in for the NVIDIA driver, NVRTC and cuBLAS when it is preloaded. Its two GPUs have memory, but run no kernel.
//
//   MOCK_DRIVER      the driver's version, such as 12040, or 0 for none; 13000 by default
//   MOCK_START       what cuInit returns
//   MOCK_CAPABILITY  such as 75; 90 by default
//   MOCK_FIRST       the first GPU's capability, if it differs
//   MOCK_PEERS       1 if the GPUs can reach each other
//   MOCK_NVRTC       its version, or 0 for none; by default the real one is used
//   MOCK_CUBLAS      its version; by default there is none
//
// The functions named mock_… let a test capture a stream, and ask what the driver has seen.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

constexpr int invalid_value = 1, out_of_memory = 2, invalid_option = 5, no_binary_for_gpu = 209;
constexpr int capture_unsupported = 900, relaxed = 2;
constexpr std::size_t capacity = std::size_t{1} << 30, address_space = capacity * 16, header_bytes = 256;

int setting(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

int capability() { return setting("MOCK_CAPABILITY", 90); }
int most_shared_bytes() { return (capability() == 75 ? 64 : capability() / 10 == 9 ? 227 : 99) << 10; }

std::vector<int> architectures() {
  if (setting("MOCK_NVRTC", 0) < 12080) return {75, 80, 86, 89, 90};
  if (setting("MOCK_NVRTC", 0) < 12090) return {75, 80, 86, 87, 89, 90, 100, 101, 120};
  return {75, 80, 86, 87, 89, 90, 100, 103, 120};
}

// Serves as its own context and pool. It never gives an address twice.
struct Gpu {
  char* const start = static_cast<char*>(
      mmap(nullptr, address_space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::atomic<std::size_t> next = 0, used = 0;
  bool open_to_peer = false;
};

Gpu* gpus() {
  static Gpu both[2];
  return both;
}

Gpu* holder_of(const void* address) {
  for (Gpu* gpu : {gpus(), gpus() + 1}) {
    if (address >= gpu->start && address < gpu->start + address_space) return gpu;
  }
  return nullptr;
}

template <class T>
int give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return 0;
}

int give_handle(std::uintptr_t* out) {
  static std::atomic<std::uintptr_t> next = 16;
  return give(out, next++);
}

const char* library_holding(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

// One graph at a time. Whatever CUDA forbids during a capture spoils it.
struct Capture {
  std::uintptr_t stream = 0;
  std::uint64_t id = 0;
  bool spoilt = false;
  std::vector<std::pair<void (*)(void*), void*>> user_objects;
} capture;
thread_local int capture_mode = 0;
std::atomic<int> context_waits = 0, stream_waits = 0;

int spoil_if(bool forbidden) {
  if (capture.stream == 0 || !forbidden) return 0;
  capture.spoilt = true;
  return capture_unsupported;
}

int unsafe_call(std::uintptr_t stream = 0) { return spoil_if(stream == capture.stream || capture_mode != relaxed); }

bool names_version(std::string_view file, int version) { return file.ends_with("." + std::to_string(version / 1000)); }

}  // namespace

#define SUCCEEDS(name) \
  int name() { return 0; }

extern "C" {

void* dlopen(const char* file, int flags) {
  const auto real = reinterpret_cast<void* (*)(const char*, int)>(dlsym(RTLD_NEXT, "dlopen"));
  const std::string_view name = file != nullptr ? file : "";
  const auto mock_if = [&](bool present) { return present ? real(library_holding(&capacity), flags) : nullptr; };
  // The real NVRTC looks for a driver too, and would want far more of it than is here.
  const bool for_nvrtc = std::strstr(library_holding(__builtin_return_address(0)), "libnvrtc") != nullptr;
  if (name.find("libcuda.so") != name.npos) return mock_if(!for_nvrtc && setting("MOCK_DRIVER", 13000) != 0);
  if (name.find("libcublas") != name.npos) return mock_if(names_version(name, setting("MOCK_CUBLAS", 0)));
  const int nvrtc = setting("MOCK_NVRTC", -1);
  if (name.find("libnvrtc") != name.npos && nvrtc != -1) return mock_if(names_version(name, nvrtc));
  return real(file, flags);
}

int cuInit() { return setting("MOCK_START", 0); }
int cuDriverGetVersion(int* out) { return give(out, setting("MOCK_DRIVER", 13000)); }
int cuGetErrorString(int, const char** out) { return give(out, "a mock failure"); }
int cuDeviceGetCount(int* out) { return give(out, 2); }
int cuDeviceGet(int* out, int index) { return give(out, index); }
int cuDeviceGetName(char* out) { return give(out, 'M'); }
int cuDeviceTotalMem_v2(std::size_t* out) { return give(out, capacity); }
int cuDevicePrimaryCtxRetain(Gpu** out, int index) { return give(out, gpus() + index); }
int cuCtxGetCurrent(Gpu** out) { return give(out, nullptr); }
int cuStreamCreate(std::uintptr_t* out) { return give_handle(out); }
int cuStreamGetId(std::uintptr_t stream, std::uintptr_t* out) {
  return spoil_if(stream == capture.stream) + give(out, stream);
}
int cuEventCreate(std::uintptr_t* out) { return give_handle(out); }
int cuModuleGetFunction(std::uintptr_t* out) { return give_handle(out); }
int cuFuncSetAttribute(void*, int, int bytes) { return bytes <= most_shared_bytes() ? 0 : invalid_value; }
int cuMemPoolCreate(Gpu** out, const int* properties) { return give(out, gpus() + properties[3]); }
int cuMemAlloc_v2(void** out, std::size_t bytes) { return unsafe_call() + give(out, std::malloc(bytes)); }
int cuMemHostAlloc(void** out, std::size_t bytes) { return give(out, std::malloc(bytes)); }
int cuMemGetInfo_v2(std::size_t* free, std::size_t* all) {
  return give(free, capacity - gpus()->used) + give(all, capacity);
}

int cuDeviceGetAttribute(int* out, int which, int device) {
  const int own = device == 0 ? setting("MOCK_FIRST", capability()) : capability();
  switch (which) {
    case 16: return give(out, 40);
    case 75: return give(out, own / 10);
    case 76: return give(out, own % 10);
    case 97: return give(out, most_shared_bytes());
    default: return give(out, 1);
  }
}

int cuMemAllocFromPoolAsync(char** out, std::size_t bytes, Gpu* gpu, std::uintptr_t stream) {
  if (unsafe_call(stream) != 0) return capture_unsupported;
  if ((gpu->used += bytes) > capacity) {
    gpu->used -= bytes;
    return out_of_memory;
  }
  char* const header = gpu->start + gpu->next.fetch_add((bytes / header_bytes + 2) * header_bytes);
  *reinterpret_cast<std::size_t*>(header) = bytes;
  return give(out, header + header_bytes);
}

int cuMemFreeAsync(char* block, std::uintptr_t stream) {
  if (unsafe_call(stream) != 0) return capture_unsupported;
  holder_of(block)->used -= *reinterpret_cast<std::size_t*>(block - header_bytes);
  return 0;
}

int cuMemcpyAsync(void* to, const void* from, std::size_t bytes) {
  if (holder_of(to) != nullptr && holder_of(from) != nullptr && holder_of(to) != holder_of(from)) return invalid_value;
  std::memcpy(to, from, bytes);
  return 0;
}

int cuMemcpyPeerAsync(void* to, Gpu* to_gpu, const void* from, Gpu* from_gpu, std::size_t bytes) {
  if (holder_of(to) != to_gpu || holder_of(from) != from_gpu) return invalid_value;
  std::memcpy(to, from, bytes);
  return 0;
}

// The mock compiler's machine code is its architecture's number. The real one's is not checked.
int cuModuleLoadData(std::uintptr_t* out, const char* image) {
  const int made_for = std::atoi(image);
  const bool runs =
      made_for == 0 || made_for == capability() ||
      (made_for / 10 == capability() / 10 && made_for < capability() && made_for != 87 && made_for != 101);
  return runs ? give_handle(out) : no_binary_for_gpu;
}

int cuDeviceCanAccessPeer(int* out) { return give(out, setting("MOCK_PEERS", 0)); }
int cuMemPoolSetAccess(Gpu* gpu, const int* access) {
  gpu->open_to_peer = gpus() + access[1] != gpu && access[2] == 3;
  return 0;
}

int cuCtxSynchronize() {
  ++context_waits;
  return spoil_if(true);
}
int cuStreamWaitEvent(std::uintptr_t stream) {
  ++stream_waits;
  return spoil_if(stream == capture.stream);
}
int cuCtxRecordEvent() { return spoil_if(true); }
int cuStreamSynchronize(std::uintptr_t stream) { return unsafe_call(stream); }
int cuEventRecord(void*, std::uintptr_t stream) { return spoil_if(stream == capture.stream); }
int cuEventQuery() { return unsafe_call(); }
int cuThreadExchangeStreamCaptureMode(int* mode) { return give(mode, std::exchange(capture_mode, *mode)); }
int cuStreamIsCapturing(std::uintptr_t stream, int* out) { return give(out, stream != 0 && stream == capture.stream); }
int cuStreamGetCaptureInfo_v2(std::uintptr_t stream, int* status, std::uint64_t* id) {
  return cuStreamIsCapturing(stream, status) + give(id, capture.id);
}
int cuUserObjectCreate(std::uintptr_t* out, void* data, void (*destroy)(void*)) {
  capture.user_objects.emplace_back(destroy, data);
  return give_handle(out);
}

void mock_begin_capture(std::uintptr_t stream) { capture = {stream, capture.id + 1, false, {}}; }
bool mock_end_capture() {
  capture.stream = 0;
  return !capture.spoilt;
}
void mock_destroy_graph() {
  for (const auto& [destroy, data] : std::exchange(capture.user_objects, {})) destroy(data);
}
bool mock_peer_reaches(const void* address) { return holder_of(address)->open_to_peer; }
std::size_t mock_bytes_in_use() { return gpus()->used; }
int mock_context_waits() { return context_waits; }
int mock_stream_waits() { return stream_waits; }

SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuGraphRetainUserObject)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventElapsedTime)
SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cuMemPoolTrimTo)
SUCCEEDS(cuMemsetD8Async)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuLaunchKernel)

int nvrtcVersion(int* major, int* minor) {
  return give(major, setting("MOCK_NVRTC", 0) / 1000) + give(minor, setting("MOCK_NVRTC", 0) % 1000 / 10);
}

int nvrtcGetNumSupportedArchs(int* out) { return give(out, static_cast<int>(architectures().size())); }

int nvrtcGetSupportedArchs(int* out) {
  std::ranges::copy(architectures(), out);
  return 0;
}

int nvrtcCreateProgram(std::string** out) { return give(out, new std::string); }

int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(std::string* program, int, const char* const* options) {
  *program = std::strrchr(options[0], '_') + 1;
  return std::ranges::count(architectures(), std::stoi(*program)) != 0 ? 0 : invalid_option;
}

int nvrtcGetPTXSize(std::string* /*program*/, std::size_t* out) { return give(out, std::size_t{0}); }
int nvrtcGetPTX(std::string* /*program*/, char* /*out*/) { return 0; }
int nvrtcGetCUBINSize(std::string* program, std::size_t* out) { return give(out, program->size()); }

int nvrtcGetCUBIN(std::string* program, char* out) {
  program->copy(out, program->size());
  return 0;
}

const char* nvrtcGetErrorString() { return "a mock failure"; }
SUCCEEDS(nvrtcGetProgramLogSize)
SUCCEEDS(nvrtcGetProgramLog)

int cublasCreate_v2(std::uintptr_t* out) { return give_handle(out); }
const char* cublasGetStatusString() { return "a mock failure"; }
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasGemmEx)
SUCCEEDS(cublasGemmStridedBatchedEx)

}  // extern "C"
