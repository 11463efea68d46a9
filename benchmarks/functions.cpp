// A traced function beside the same formula in the notation, and exp and log beside SLEEF's vector functions.
#include <benchmark/benchmark.h>
#include <dlfcn.h>

#include <cstring>
#include <ricci/create.hpp>
#include <ricci/function.hpp>
#include <ricci/kernel.hpp>
#include <ricci/math.hpp>

namespace {

namespace ri = ricci;

/// Small enough to stay in a CPU's cache, where arithmetic is all that is timed.
constexpr std::int64_t cached_size = 1 << 14;

template <class T>
std::vector<T> evenly_spaced(std::int64_t size, double first, double last) {
  std::vector<T> numbers;
  // The stride scatters them, so that neighbours take different branches.
  for (std::int64_t k = 0; k < size; ++k)
    numbers.push_back(static_cast<T>(first + (last - first) * (k * 7919 % size) / size));
  return numbers;
}

void time_kernel(benchmark::State& state, const ri::Kernel& kernel, const ri::Array& x) {
  const ri::Array y = x.copy();
  kernel(y, x);
  for (auto _ : state) {
    kernel(y, x);
    ri::synchronize(x.device());
  }
  state.SetItemsProcessed(state.iterations() * x.size());
}

template <class T>
T my_log1mexp(T x) {
  using std::exp, std::expm1, std::log, std::log1p;
  return x < ri::loghalf ? log1p(-exp(x)) : log(-expm1(x));
}

void log1mexp(benchmark::State& state, const std::string& formula) {
  const ri::Device device = ri::best_device();
  const auto x = evenly_spaced<float>(device == ri::cpu() ? 1 << 21 : 1 << 27, -2, 0);
  const ri::Function traced("traced", [](auto v) { return my_log1mexp(v); });
  const ri::Kernel kernel("y[i] = " + formula, {.inputs = {"y", "x"}, .functions = {traced}});
  time_kernel(state, kernel, ri::view(x).to(device));
}
BENCHMARK_CAPTURE(log1mexp, traced, "traced(x[i])")->UseRealTime();
BENCHMARK_CAPTURE(log1mexp, notation, "x[i] < loghalf ? log1p(-exp(x[i])) : log(-expm1(x[i]))")->UseRealTime();
BENCHMARK_CAPTURE(log1mexp, library, "log1mexp(x[i])")->UseRealTime();

template <class T>
void ricci_loop(benchmark::State& state, const std::string& name, T) {
  const auto x = evenly_spaced<T>(cached_size, 0.01, 20);
  time_kernel(state, ri::Kernel("y[i] = " + name + "(x[i])", {.inputs = {"y", "x"}}).with({.threads = 1}), ri::view(x));
}

#define VECTOR_LOOP(name, features, bytes)                                                           \
  [[gnu::target(features)]] void name(void* function, const char* in, char* out, std::size_t size) { \
    using Vector [[gnu::vector_size(bytes)]] = float;                                                \
    for (std::size_t at = 0; at < size; at += bytes) {                                               \
      Vector lanes;                                                                                  \
      std::memcpy(&lanes, in + at, bytes);                                                           \
      lanes = reinterpret_cast<Vector (*)(Vector)>(function)(lanes);                                 \
      std::memcpy(out + at, &lanes, bytes);                                                          \
    }                                                                                                \
  }

#ifdef __x86_64__
VECTOR_LOOP(avx2_loop, "avx2", 32)
VECTOR_LOOP(avx512_loop, "avx512f", 64)

/// The 1-ulp version at the widest vector that this CPU has. Ricci has loaded SLEEF already.
template <class T>
void sleef_loop(benchmark::State& state, const std::string& name, T) {
  const bool wide = __builtin_cpu_supports("avx512f");
  const std::string symbol = "Sleef_" + name + (sizeof(T) == 4 ? "f" : "d") +
                             std::to_string((wide ? 64 : 32) / sizeof(T)) + (wide ? "_u10avx512f" : "_u10avx2");
  void* const function = dlsym(RTLD_DEFAULT, symbol.c_str());
  if (function == nullptr || !__builtin_cpu_supports("avx2")) return state.SkipWithError("this needs SLEEF and AVX2");
  const auto x = evenly_spaced<T>(cached_size, 0.01, 20);
  std::vector<char> y(x.size() * sizeof(T));
  for (auto _ : state) {
    (wide ? avx512_loop : avx2_loop)(function, reinterpret_cast<const char*>(x.data()), y.data(), y.size());
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * cached_size);
}
BENCHMARK_CAPTURE(sleef_loop, exp_float32, "exp", 0.F);
BENCHMARK_CAPTURE(sleef_loop, exp_float64, "exp", 0.0);
BENCHMARK_CAPTURE(sleef_loop, log_float32, "log", 0.F);
BENCHMARK_CAPTURE(sleef_loop, log_float64, "log", 0.0);
#endif
BENCHMARK_CAPTURE(ricci_loop, exp_float32, "exp", 0.F);
BENCHMARK_CAPTURE(ricci_loop, exp_float64, "exp", 0.0);
BENCHMARK_CAPTURE(ricci_loop, log_float32, "log", 0.F);
BENCHMARK_CAPTURE(ricci_loop, log_float64, "log", 0.0);

}  // namespace

BENCHMARK_MAIN();
