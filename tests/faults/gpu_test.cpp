// Guarantees that only a real GPU can show. backend_cuda/runtime_test.cpp has more.
#include <thread>

#include <ricci/create.hpp>
#include <ricci/folds.hpp>
#include <ricci/kernel.hpp>
#include <ricci/random.hpp>

#include "backend/cuda/driver/gpu.hpp"
#include "support/devices.hpp"

namespace faults {
namespace {

constexpr ri::Device gpu = ri::cuda();
// CU_STREAM_PER_THREAD, which names another stream on each thread.
const ri::Stream own_stream(reinterpret_cast<void*>(2));

class OnTheGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (support::test_devices().back().is_host()) GTEST_SKIP() << "needs a GPU";
  }
};

std::int64_t count_differences(const ri::Array& a, const ri::Array& b) {
  return ri::eval("n := a[i] != b[i]", {{"a", a.reshape({a.size()})}, {"b", b.reshape({b.size()})}})
      .item<std::int64_t>();
}

TEST_F(OnTheGpu, AHundredRunsOnCompetingStreamsGiveTheSameBits) {
  const ri::Array x = ri::randn<float>({20'003, 301}, 1, gpu);
  for (const char* text :
       {"s := x[i,j]", "s[i] := x[i,j]", "s[j] := x[i,j]", "(logsumexp) s[j] := x[i,j]", "C[i,j] := x[k,i] * x[k,j]",
        "C[i,j] := abs(x[k,i] - x[k,j])", "H[(i + j) % 7 in 0:7] := x[i,j]"}) {
    const ri::Kernel kernel = ri::Kernel(text).with({.stream = own_stream, .deterministic = true});
    const ri::Array first = kernel(x);
    std::vector<std::jthread> threads;
    for (int k = 0; k != 4; ++k) {
      threads.emplace_back([&] {
        const ri::Array own = x.copy();
        std::vector<ri::Array> results;
        for (int run = 0; run != 25; ++run) results.push_back(kernel(own));
        for (const ri::Array& result : results) EXPECT_EQ(count_differences(result, first), 0) << text;
      });
    }
  }
}

TEST_F(OnTheGpu, ABillionUnevenTermsSumToSixDigits) {
  const ri::Array x = ri::rand<float>({1'000'000'000}, 2, gpu);
  const auto truth = ri::eval("s := float64(x[i])", {{"x", x}}).item<double>();
  EXPECT_NEAR(ri::sum(x).item<float>(), truth, 1e-6 * truth);
}

TEST_F(OnTheGpu, EveryElementPastTwoToThe32IsMappedGatheredReducedAndScanned) {
  if (ri::backend::cuda::inspect_gpu(0).memory < std::size_t{24} << 30) GTEST_SKIP() << "needs 24 GiB";
  const std::int64_t rows = 65'537, columns = 65'539, count = rows * columns;
  const ri::Array x = ri::eval("x[i] := uint8(i % 251) (i in 0:n)", {{"n", count}}, {.device = gpu});
  const auto is_everywhere = [](const ri::Array& y, const std::string& wanted) {
    return ri::eval("(&) same := y[i] == " + wanted, {{"y", y}}).item<bool>();
  };
  EXPECT_TRUE(is_everywhere(ri::eval("y[i] := uint8(x[i] + 1)", {{"x", x}}), "i % 251 + 1"));
  // Each subscript is beyond 2^32 as well.
  const ri::Array gathered = ri::eval("y[i] := x[$far + int64(x[i])]", {{"x", x}, {"far", 251 * 17'111'500LL}});
  EXPECT_TRUE(is_everywhere(gathered, "i % 251"));

  const ri::Array matrix = x.reshape({rows, columns});
  const auto total = ri::sum(x).item<std::int64_t>();
  EXPECT_EQ(total, count / 251 * (250 * 251 / 2) + count % 251 * (count % 251 - 1) / 2);
  for (const char* text : {"s[i] := A[i,j]", "s[j] := A[i,j]"}) {
    EXPECT_EQ(ri::sum(ri::eval(text, {{"A", matrix}})).item<std::int64_t>(), total) << text;
  }
  const ri::Array latest = ri::scan(x, [](ri::Value, ri::Value later) { return later; });
  EXPECT_TRUE(is_everywhere(latest, "i % 251"));
}

}  // namespace
}  // namespace faults
