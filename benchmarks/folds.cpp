// Folds on the CPU beside std::execution::par_unseq, which runs on oneTBB; a loop beside its notation; a warm call.
//
// The standard algorithms write into memory that is ready. Ricci's times include allocating the result.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <execution>
#include <numeric>

#include <ricci/create.hpp>
#include <ricci/fold_kernel.hpp>
#include <ricci/folds.hpp>
#include <ricci/kernel.hpp>
#include <ricci/random.hpp>

namespace {

namespace ri = ricci;
using std::execution::par_unseq;

constexpr std::int64_t length = 1 << 25;
constexpr auto is_large = [](auto v) { return v > 0.5F; };

/// The first call, which compiles, is not timed.
template <class Work>
void add(const char* name, benchmark::TimeUnit unit, Work work) {
  const auto timed = [work](benchmark::State& state) {
    work();
    for (auto _ : state) benchmark::DoNotOptimize(work());
  };
  benchmark::RegisterBenchmark(name, timed)->Unit(unit)->UseRealTime();
}

template <class Ours, class Theirs>
void add_pair(const std::string& name, Ours ours, Theirs theirs) {
  add((name + "/ricci").c_str(), benchmark::kMillisecond, ours);
  add((name + "/par_unseq").c_str(), benchmark::kMillisecond, theirs);
}

void add_long_folds() {
  const ri::Array x = ri::rand<float>({length}, 1);
  const ri::Array counts = ri::collect(x | ri::map([](auto v) { return ri::cast<int>(4 * v); }));
  const ri::Array kept = ri::zeros<float>({length}), totals = ri::zeros<int>({length});
  const std::span<float> floats = x.span<float>();
  const std::span<int> integers = counts.span<int>();
  add_pair("sum", [=] { return ri::sum(x); }, [=] { return std::reduce(par_unseq, floats.begin(), floats.end()); });
  add_pair(
      "findmax", [=] { return ri::findmax(x); },
      [=] { return std::max_element(par_unseq, floats.begin(), floats.end()); });
  add_pair(
      "scan", [=] { return ri::scan(counts, ri::plus); },
      [=] { return std::inclusive_scan(par_unseq, integers.begin(), integers.end(), totals.span<int>().begin()); });
  add_pair(
      "filter", [=] { return ri::collect(x | ri::filter(is_large)); },
      [=] { return std::copy_if(par_unseq, floats.begin(), floats.end(), kept.span<float>().begin(), is_large); });
}

void add_row_products(ri::Device device) {
  constexpr std::int64_t rows = 1'000'000;
  const ri::Array x =
      ri::collect(ri::rand<float>({rows, 50}, 2, device) | ri::map([](auto v) { return 0.9F + 0.2F * v; }));
  const ri::Array f = ri::zeros<float>({rows}, device);
  const ri::Kernel notation("(*) f[i] = x[i,j]^2", {.inputs = {"f", "x"}});
  add("row_products/for_each", benchmark::kMicrosecond, [=] {
    ri::for_each(ri::iota(rows),
                 [&](ri::Value i) { f(i) = ri::prod(x.row(i) | ri::map([](auto v) { return v * v; })); });
    ri::synchronize(device);
    return f;
  });
  add("row_products/notation", benchmark::kMicrosecond, [=] {
    notation(f, x);
    ri::synchronize(device);
    return f;
  });
}

void add_warm_calls() {
  const ri::Array x = ri::rand<float>({100}, 3), y = x.copy();
  const auto scaled = [](auto v) { return 3 * v * v; };
  add("warm/sum", benchmark::kMicrosecond, [=] { return ri::sum(x | ri::map(scaled)); });
  add("warm/filtered_sum", benchmark::kMicrosecond,
      [=] { return ri::sum(x | ri::map(scaled) | ri::filter(is_large)); });
  const ri::Kernel kernel =
      ri::fold_kernel([=](const ri::Array& a) { return ri::sum(a | ri::map(scaled) | ri::filter(is_large)); });
  add("warm/fold_kernel", benchmark::kMicrosecond, [=] { return kernel(x); });
  add("warm/reduce", benchmark::kMicrosecond, [=] { return ri::reduce(x, [](auto a, auto b) { return a + b; }, 0); });
  add("warm/collect", benchmark::kMicrosecond, [=] { return ri::collect(x | ri::map(scaled)); });
  add("warm/for_each", benchmark::kMicrosecond, [=] {
    ri::for_each(ri::iota(100), [&](ri::Value i) { y(i) = scaled(x(i)); });
    return y;
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  add_long_folds();
  add_row_products(ri::best_device());
  add_warm_calls();
  benchmark::RunSpecifiedBenchmarks();
}
