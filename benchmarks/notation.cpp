// The cost of a warm call, on arrays so small that nothing else shows.
#include <benchmark/benchmark.h>

#include <ricci/create.hpp>
#include <ricci/kernel.hpp>

namespace {

namespace ri = ricci;

constexpr const char* product = "C[i,j] := A[i,k] * B[k,j]";

ri::Array three_by_three() { return ri::array<double>({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}); }

void kernel_call(benchmark::State& state) {
  const ri::Array a = three_by_three(), b = three_by_three();
  const ri::Kernel kernel(product);
  for (auto _ : state) benchmark::DoNotOptimize(kernel(a, b));
}
BENCHMARK(kernel_call);

void kernel_call_in_place(benchmark::State& state) {
  const ri::Array a = three_by_three(), b = three_by_three(), c = three_by_three();
  const ri::Kernel kernel("C[i,j] = s * A[i,k] * B[k,j]");
  for (auto _ : state) benchmark::DoNotOptimize(kernel(c, 0.5, a, b));
}
BENCHMARK(kernel_call_in_place);

void eval_call(benchmark::State& state) {
  const ri::Array a = three_by_three(), b = three_by_three();
  for (auto _ : state) benchmark::DoNotOptimize(ri::eval(product, {{"A", a}, {"B", b}}));
}
BENCHMARK(eval_call);

void einsum_call(benchmark::State& state) {
  const std::vector<ri::Array> operands{three_by_three(), three_by_three()};
  for (auto _ : state) benchmark::DoNotOptimize(ri::einsum("ik,kj->ij", operands));
}
BENCHMARK(einsum_call);

}  // namespace

BENCHMARK_MAIN();
