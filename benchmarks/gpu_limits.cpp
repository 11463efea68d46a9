// Ricci on a GPU beside the limits of the machine: a plain streaming read of as many bytes, and a bare launch.
#include <benchmark/benchmark.h>
#include <dlfcn.h>

#include <stdexcept>

#include <ricci/kernel.hpp>
#include <ricci/random.hpp>

namespace ri = ricci;

namespace {

// Each thread reads 32 bytes, and stores only if their bits are ones that the data never holds.
constexpr const char* plain_kernels = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry nothing() { ret; }
.visible .entry stream(.param .u64 data) {
  .reg .b32 block, thread, w<8>;
  .reg .b64 at;
  .reg .pred found;
  ld.param.u64 at, [data];
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mad.wide.u32 at, block, 8192, at;
  mad.wide.u32 at, thread, 16, at;
  ld.global.nc.v4.u32 {w0, w1, w2, w3}, [at];
  ld.global.nc.v4.u32 {w4, w5, w6, w7}, [at + 4096];
  lop3.b32 w0, w0, w1, w2, 0x80;
  lop3.b32 w0, w0, w3, w4, 0x80;
  lop3.b32 w0, w0, w5, w6, 0x80;
  and.b32 w0, w0, w7;
  setp.eq.u32 found, w0, 0xffffffff;
  @found st.global.u32 [at], w0;
  ret;
})";
constexpr std::int64_t block_bytes = 8192;

class PlainKernel {
 public:
  explicit PlainKernel(const char* name) {
    void *context = nullptr, *module = nullptr;
    ri::synchronize(ri::cuda());
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxSetCurrent", context);
    call("cuModuleLoadData", &module, plain_kernels);
    call("cuModuleGetFunction", &function_, module, name);
  }

  void launch(std::int64_t blocks, void* data) const {
    void* parameters[] = {&data};
    launch_(function_, static_cast<unsigned>(blocks), 1, 1, 256, 1, 1, 0, nullptr, parameters, nullptr);
  }

 private:
  static void* symbol(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name); }

  template <class... Arguments>
  static void call(const char* name, Arguments... arguments) {
    if (reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...) != 0) throw std::runtime_error(name);
  }

  using Launch = int (*)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                         void**);
  Launch launch_ = reinterpret_cast<Launch>(symbol("cuLaunchKernel"));
  void* function_ = nullptr;
};

// Back-to-back calls, with the GPU drained after each batch.
template <class Call>
void time_calls(benchmark::State& state, std::int64_t bytes, Call call) {
  constexpr int batch = 200;
  call();
  ri::synchronize(ri::cuda());
  while (state.KeepRunningBatch(batch)) {
    for (int k = 0; k < batch; ++k) call();
    ri::synchronize(ri::cuda());
  }
  state.SetBytesProcessed(state.iterations() * bytes);
}

template <class Body>
void add(const std::string& name, Body body) {
  benchmark::RegisterBenchmark(name.c_str(), body)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

void add_workload(const std::string& name, const char* text, const ri::Shape& shape) {
  const ri::Kernel kernel(text);
  const auto operands = static_cast<std::int64_t>(kernel.inputs().size());
  std::int64_t bytes = 4 * operands;
  for (const std::int64_t extent : shape) bytes *= extent;
  add(name + "/ricci", [=](benchmark::State& state) {
    const ri::Array a = ri::rand<float>(shape, 1, ri::cuda()),
                    b = operands == 2 ? ri::rand<float>(shape, 2, ri::cuda()) : a;
    time_calls(state, bytes, [&] { operands == 2 ? kernel(a, b) : kernel(a); });
  });
  add(name + "/streaming-read", [=](benchmark::State& state) {
    const PlainKernel stream("stream");
    const ri::Array data = ri::rand<float>({bytes / 4}, 1, ri::cuda());
    time_calls(state, bytes, [&] { stream.launch(bytes / block_bytes, data.data()); });
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (ri::devices().back().is_host()) {
    std::fputs(("No GPU works here.\n" + ri::doctor()).c_str(), stderr);
    return 1;
  }
  const char* const bdot = "C[i,j] := A[i,k,j] * B[i,k,j]";
  add("bare-launch", [](benchmark::State& state) {
    const PlainKernel nothing("nothing");
    time_calls(state, 0, [&] { nothing.launch(1, nullptr); });
  });
  add_workload("bdot-tiny", bdot, {2, 32, 32});
  add_workload("bdot-small", bdot, {5, 321, 482});
  add_workload("bdot", bdot, {64, 1024, 2048});
  add_workload("sum", "s := x[i]", {1 << 28});
  add_workload("row-products", "(*) f[i] := x[i,m]^2", {1'000'000, 50});
  benchmark::RunSpecifiedBenchmarks();
}
