// Philox, rand and randn.
#include <ricci/random.hpp>

#include <cmath>
#include <complex>
#include <numbers>

#include <ricci/control.hpp>

#include "fold/samples.hpp"

namespace {

using namespace samples;
using ri::Value;

// The C++26 standard requires this of the 10,000th draw of a default std::philox4x32.
TEST(Philox, MatchesTheStandardLibrarysEngine) {
  ri::Philox generator(20111115);
  for (int draw = 1; draw < 10'000; ++draw) generator();
  EXPECT_EQ(generator(), 1955073260U);
}

DEVICE_SUITE(Random);

TEST_P(Random, DrawsWhatTheHostDraws) {
  const auto draws = [](auto stream) {
    ri::Philox generator(0xFEDCBA9876543210U, stream, 3);
    return std::tuple{generator(),
                      generator.template uniform<float>(),
                      generator.template uniform<double>(),
                      generator.integer(-3, 1000),
                      generator.template uniform<double>(-1.5, 7),
                      generator.template normal<double>()};
  };
  const std::int64_t first = (std::int64_t{1} << 32) - 100;
  const auto [words, floats, doubles, whole, ranged, normals] =
      ri::collect(ri::iota(first, first + 200) | ri::map(draws), {.device = device()});
  for (std::int64_t k = 0; k < 200; ++k) {
    const auto expected = draws(first + k);
    EXPECT_EQ(words.row(k).item<std::uint32_t>(), std::get<0>(expected));
    EXPECT_EQ(floats.row(k).item<float>(), std::get<1>(expected));
    EXPECT_EQ(doubles.row(k).item<double>(), std::get<2>(expected));
    EXPECT_EQ(number(whole.row(k)), std::get<3>(expected));
    EXPECT_NEAR(ranged.row(k).item<double>(), std::get<4>(expected), 1e-15);
    EXPECT_NEAR(normals.row(k).item<double>(), std::get<5>(expected), 1e-14);
  }
}

TEST_P(Random, CountsTheSameHitsEverywhere) {
  const std::int64_t count = many(device());
  std::int64_t expected = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    ri::Philox generator(42, i);
    const float x = generator.uniform<float>(), y = generator.uniform<float>();
    expected += x * x + y * y < 1 ? 1 : 0;
  }
  const ri::Array hits = ri::count(ri::iota(count),
                                   [](Value i) {
                                     ri::Philox generator(42, i);
                                     auto x = generator.uniform<float>(), y = generator.uniform<float>();
                                     return x * x + y * y < 1;
                                   },
                                   {.device = device()});
  EXPECT_EQ(number(hits), expected);
  const auto trials = static_cast<double>(count);
  EXPECT_NEAR(4 * static_cast<double>(expected) / trials, std::numbers::pi, 7 / std::sqrt(trials));
}

TEST_P(Random, FusesNoProductWithASum) {
  const auto residue = [](Value i) {
    const Value x = ri::Philox(1, i).uniform<float>(), square = x * x;
    return x * x - ri::bit_cast<float>(ri::bit_cast<std::uint32_t>(square) | ri::cast<std::uint32_t>(i >> 40));
  };
  EXPECT_FALSE(ri::any(ri::iota(1000), residue, {.device = device()}));
}

TEST_P(Random, DrawsInsideALoopByItsSubstream) {
  const auto total = [](auto i) {
    return ri::for_loop(0, 5, std::int64_t{0},
                        [&](auto k, auto sum) { return sum + ri::Philox(9, i, k).integer(0, 99); });
  };
  EXPECT_EQ(longs(ri::collect(ri::iota(2) | ri::map(total), {.device = device()})), (Longs{total(0), total(1)}));
  const auto repeating = [](Value i) {
    ri::Philox generator(9, i);
    return ri::sum(ri::iota(5) | ri::map([&](Value) { return generator.uniform<float>(); }));
  };
  EXPECT_ERROR(trace, ri::sum(ri::iota(2) | ri::map(repeating)), "substream");
}

TEST_P(Random, FillsArrays) {
  const ri::Array x = ri::rand<float>({30, 7}, 5, device());
  EXPECT_EQ(x.shape(), (ri::Shape{30, 7}));
  EXPECT_EQ(x.device(), device());
  std::vector<float> expected;
  for (int k = 0; k < 210; ++k) expected.push_back(ri::Philox(5, k).uniform<float>());
  EXPECT_EQ(x.to_vector<float>(), expected);
  EXPECT_EQ(ri::rand<double>({0, 3}, 5, device()).size(), 0);
  EXPECT_LT(ri::reduce(ri::rand<ri::BFloat16>({3000}, 5, device()), ri::maximum).item<float>(), 1);
  EXPECT_ERROR(type, ri::randn<int>({3}, 5, device()), "int32");
}

TEST_P(Random, NormalNumbersHaveTheirMoments) {
  const std::int64_t count = many(device());
  const double error = 4 / std::sqrt(static_cast<double>(count));
  const auto [first, second, fourth] = ri::mean(ri::randn<float>({count}, 3, device()) |
                                                ri::map([](auto v) { return std::tuple{v, v * v, v * v * v * v}; }));
  EXPECT_NEAR(first.item<double>(), 0, error);
  EXPECT_NEAR(second.item<double>(), 1, error * std::sqrt(2.0));
  EXPECT_NEAR(fourth.item<double>(), 3, error * std::sqrt(96.0));
  const auto norm = [](auto z) { return z.real() * z.real() + z.imag() * z.imag(); };
  EXPECT_NEAR(ri::mean(ri::randn<std::complex<double>>({count}, 3, device()) | ri::map(norm)).item<double>(), 1, error);
}

}  // namespace
