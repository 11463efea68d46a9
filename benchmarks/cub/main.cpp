// Folds, scans, filters and sorts of 2^28 elements beside CUB's. Configure with -DRICCI_CUB_BENCHMARK=ON.
#include <benchmark/benchmark.h>

#include <ricci/ricci.hpp>

#include "peer.hpp"

namespace ri = ricci;

namespace {

constexpr int count = 1 << 28;

template <class Call>
void add(const char* name, Call call) {
  const auto body = [call](benchmark::State& state) {
    constexpr int batch = 50;
    call();
    ri::synchronize(ri::cuda());
    while (state.KeepRunningBatch(batch)) {
      for (int k = 0; k < batch; ++k) call();
      ri::synchronize(ri::cuda());
    }
  };
  benchmark::RegisterBenchmark(name, body)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

template <class T>
T* data(const ri::Array& array) {
  return static_cast<T*>(array.data());
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const ri::Array x = ri::rand<float>({count}, 1, ri::cuda());
  const ri::Array whole = ri::eval("n[i] := int32(4 * x[i])", {{"x", x}});
  const ri::Array out = ri::empty({count}, ri::float32, ri::cuda()), position = ri::empty({}, ri::int64, ri::cuda());

  add("sum/ricci", [=] { ri::sum(x); });
  add("sum/cub", [=] { peer::sum(data<float>(x), count, data<float>(out)); });
  add("findmax/ricci", [=] { ri::findmax(x); });
  add("findmax/cub", [=] { peer::find_max(data<float>(x), count, data<float>(out), data<std::int64_t>(position)); });
  add("scan/ricci", [=] { ri::scan(whole, [](auto a, auto b) { return a + b; }); });
  add("scan/cub", [=] { peer::scan(data<int>(whole), count, data<int>(out)); });
  add("filter/ricci", [=] { ri::collect(x | ri::filter([](auto v) { return v > 0.5; })); });
  add("filter/cub", [=] { peer::keep_above(data<float>(x), count, 0.5F, data<float>(out)); });
  add("sort/ricci", [=] { ri::sort(x); });
  add("sort/cub", [=] { peer::sort(data<float>(x), count, data<float>(out)); });
  benchmark::RunSpecifiedBenchmarks();
}
