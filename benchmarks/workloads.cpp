// The headline workloads on the best device, or on RICCI_DEVICE, each beside a plain read of as many bytes.
// benchmarks/peers.py defines the same work for the peers.
#include <benchmark/benchmark.h>

#include <functional>
#include <thread>

#include <ricci/ricci.hpp>

namespace ri = ricci;

namespace {

using Arrays = std::vector<ri::Array>;

struct Workload {
  std::string name;
  std::function<Arrays()> inputs;
  std::function<ri::Array(const Arrays&)> run;
};

ri::Device device() {
  static const ri::Device chosen = ri::best_device();
  return chosen;
}

ri::Array uniform(const ri::Shape& on_cpu, const ri::Shape& on_gpu, ri::DType type_on_cpu = ri::float32) {
  static std::uint64_t seed = 0;
  const bool host = device().is_host();
  const ri::Array x = ri::rand(host ? on_cpu : on_gpu, host ? type_on_cpu : ri::float32, ++seed, device());
  return ri::eval("y[...] := x[...] + 1e-3", {{"x", x}});
}

ri::Array mapped(const std::string& formula, const ri::Array& x) {
  return ri::eval("y[...] := " + formula, {{"x", x}});
}

Workload notation(std::string name, const char* text, const ri::Names& names, std::function<Arrays()> inputs) {
  const ri::Kernel kernel(text, {.inputs = names});
  return {std::move(name), std::move(inputs), [kernel](const Arrays& in) {
            return in.size() == 1 ? kernel(in[0]) : in.size() == 2 ? kernel(in[0], in[1]) : kernel(in[0], in[1], in[2]);
          }};
}

std::function<Arrays()> alike(int count, const ri::Shape& on_cpu, const ri::Shape& on_gpu,
                              ri::DType type = ri::float32) {
  return [=] {
    Arrays arrays;
    for (int k = 0; k < count; ++k) arrays.push_back(uniform(on_cpu, on_gpu, type));
    return arrays;
  };
}

std::vector<Workload> workloads() {
  const char* const bdot = "C[i,j] := A[i,k,j] * B[i,k,j]";
  const auto vector = alike(1, {1 << 24}, {1 << 28}), rows = alike(1, {1024, 2048}, {32768, 4096});
  const auto image = [] { return Arrays{uniform({1024, 1024}, {8192, 8192}), uniform({7, 7}, {7, 7})}; };
  return {
      notation("bdot-small", bdot, {"A", "B"}, alike(2, {5, 321, 482}, {5, 321, 482})),
      notation("bdot", bdot, {"A", "B"}, alike(2, {32, 512, 1024}, {64, 1024, 2048})),
      notation("xlogy-transposed", "s := X[i,j] * log(Y[j,i])", {"X", "Y"},
               alike(2, {1000, 1000}, {16384, 16384}, ri::float64)),
      notation("bmm-permuted", "C[b,k,i] := A[b,j,i] * B[j,k,b]", {"A", "B"},
               [] {
                 return Arrays{uniform({500, 30, 20}, {65536, 30, 20}, ri::float64),
                               uniform({30, 40, 500}, {30, 40, 65536}, ri::float64)};
               }),
      notation("conv7", "y[i+_,j+_] := x[i+a,j+b] * k[a,b]", {"x", "k"}, image),
      notation("conv7-padded", "y[i+_,j+_] := x[pad(i+a,3),pad(j+b,3)] * k[a,b]", {"x", "k"}, image),
      notation("softmax", "m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); P[i,j] := exp(A[i,j] - m[i]) / z[i]",
               {"A"}, rows),
      notation("logsumexp-columns", "(logsumexp) l[j] := A[i,j]", {"A"}, rows),
      notation("distance-l1", "D[i,j] := abs(X[i,d] - Y[j,d])", {"X", "Y"}, alike(2, {1024, 64}, {8192, 128})),
      notation("min-plus", "(min) C[i,j] := A[i,k] + B[k,j]", {"A", "B"}, alike(2, {512, 512}, {4096, 4096})),
      notation("gauss-sum", "a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2)) * b[j]", {"x", "y", "b"},
               [] {
                 return Arrays{uniform({8192, 3}, {131072, 3}), uniform({8192, 3}, {131072, 3}),
                               uniform({8192}, {131072})};
               }),
      notation("nearest-centre", "(argmin) n[i] := sum[d]((x[i,d] - c[j,d])^2)", {"x", "c"},
               [] { return Arrays{uniform({32768, 16}, {1 << 20, 16}), uniform({256, 16}, {1024, 16})}; }),
      notation("permute", "B[k,j,i] := A[i,j,k]", {"A"}, alike(1, {190, 200, 210}, {500, 512, 520})),
      notation("matmul", "C[i,j] := A[i,k] * B[k,j]", {"A", "B"}, alike(2, {1024, 1024}, {4096, 4096})),
      notation("histogram", "H[bin[k]] := w[k]", {"bin", "w"},
               [] {
                 const Arrays draws = alike(2, {1 << 22}, {1 << 26})();
                 return Arrays{mapped("mod(floor(Int, 1024 * x[...]), 1024)", draws[0]), draws[1]};
               }),
      notation("row-products", "(*) f[i] := x[i,m]^2", {"x"},
               [] { return Arrays{mapped("x[...] + 0.55", uniform({1'000'000, 50}, {1'000'000, 50}))}; }),
      notation("log1mexp", "y[i] := log1mexp(x[i])", {"x"},
               [] { return Arrays{mapped("-2 * x[...]", uniform({1 << 21}, {1 << 28}))}; }),
      notation("sum", "s := x[i]", {"x"}, vector),
      notation("argmax", "(argmax) n := x[i]", {"x"}, vector),
      {"scan", [=] { return Arrays{mapped("int32(4 * x[...])", vector()[0])}; },
       [](const Arrays& in) { return ri::scan(in[0], [](auto a, auto b) { return a + b; }); }},
      {"filter", vector,
       [](const Arrays& in) { return ri::collect(in[0] | ri::filter([](auto v) { return v > 0.5; })); }},
  };
}

std::int64_t bytes_in(const Arrays& arrays) {
  std::int64_t bytes = 0;
  for (const ri::Array& array : arrays) bytes += array.size() * static_cast<std::int64_t>(array.item_size());
  return bytes;
}

// The device is drained once, after the last of the back-to-back calls.
void time_calls(benchmark::State& state, std::int64_t bytes, const std::function<void()>& call) {
  call();
  ri::synchronize(device());
  benchmark::IterationCount left = state.max_iterations;
  for ([[maybe_unused]] auto iteration : state) {
    call();
    if (--left == 0) ri::synchronize(device());
  }
  state.SetBytesProcessed(state.iterations() * bytes);
}

Arrays with_output(const Workload& workload, Arrays arrays) {
  arrays.push_back(workload.run(arrays));
  return arrays;
}

void time_workload(benchmark::State& state, const Workload& workload) {
  const Arrays inputs = workload.inputs();
  time_calls(state, bytes_in(with_output(workload, inputs)), [&] { benchmark::DoNotOptimize(workload.run(inputs)); });
}

// In four streams, which come from memory faster than one.
void read_words(const std::uint64_t* words, std::size_t count) {
  using Vector [[gnu::vector_size(16)]] = std::uint64_t;
  const auto* vectors = reinterpret_cast<const Vector*>(words);
  Vector a{}, b{};
  const std::size_t part = count / 16 * 2;
  for (std::size_t k = 0; k < part; k += 2) {
    a ^= vectors[k] ^ vectors[k + 1] ^ vectors[part + k] ^ vectors[part + k + 1];
    b ^= vectors[2 * part + k] ^ vectors[2 * part + k + 1] ^ vectors[3 * part + k] ^ vectors[3 * part + k + 1];
  }
  benchmark::DoNotOptimize((a ^ b)[0] ^ (a ^ b)[1]);
}

// Every core reads its own share, over and over, so that starting threads is not timed.
void time_host_read(benchmark::State& state, std::int64_t bytes) {
  const unsigned cores = std::thread::hardware_concurrency();
  const std::size_t share = static_cast<std::size_t>(bytes) / 16 / cores * 2;
  const std::vector<std::uint64_t> words(share * cores, 1);
  const auto read_share = [&](unsigned core) {
    for (auto round = state.max_iterations; round > 0; --round) read_words(words.data() + core * share, share);
  };
  while (state.KeepRunningBatch(state.max_iterations)) {
    std::vector<std::jthread> readers;
    for (unsigned core = 0; core < cores; ++core) readers.emplace_back(read_share, core);
  }
  state.SetBytesProcessed(state.iterations() * bytes);
}

void time_read(benchmark::State& state, const Workload& workload) {
  time_host_read(state, bytes_in(with_output(workload, workload.inputs())));
}

void time_tiny_call(benchmark::State& state) {
  const ri::Kernel product("C[i,j] := A[i,k] * B[k,j]", {.inputs = {"A", "B"}});
  const ri::Array a = uniform({3, 3}, {3, 3}), b = uniform({3, 3}, {3, 3});
  time_calls(state, 3 * bytes_in({a}), [&] { benchmark::DoNotOptimize(product(a, b)); });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  benchmark::AddCustomContext("device", to_string(device()));
  const auto add = [](const std::string& name, auto... what) {
    benchmark::RegisterBenchmark(name.c_str(), what...)->UseRealTime()->Unit(benchmark::kMicrosecond);
  };
  for (const Workload& workload : workloads()) {
    add(workload.name + "/ricci", time_workload, workload);
    if (device().is_host()) add(workload.name + "/read", time_read, workload);
  }
  add("matmul-3x3/ricci", time_tiny_call);
  benchmark::RunSpecifiedBenchmarks();
}
