// Powers whose exponent is an odd number of halves, which are computed from a square root.
#include <ricci/gradient.hpp>
#include <ricci/math.hpp>

#include "math/batch.hpp"
#include "support.hpp"

namespace {

DEVICE_SUITE(HalfPowers);

template <class T>
void expect_as_pow(ri::Device device) {
  constexpr double exponents[] = {0.5, 1.5, 2.5, -0.5, -1.5, -2.5};
  constexpr T infinity = std::numeric_limits<T>::infinity();
  std::vector<T> bases = {0, -T(0), infinity, -infinity, std::numeric_limits<T>::quiet_NaN()};
  std::mt19937_64 random(1);
  for (int k = 0; k < 2000; ++k) bases.push_back(oracle::sample<T>(random));
  std::vector<oracle::Batch<T>> batches;
  for (const double exponent : exponents) batches.push_back({"a[i]^(" + std::to_string(exponent) + ")", bases, bases});

  const auto results = oracle::run_batches(batches, device);
  for (std::size_t n = 0; n < batches.size(); ++n) {
    for (std::size_t k = 0; k < bases.size(); ++k) {
      const long double want = std::pow(static_cast<long double>(bases[k]), exponents[n]);
      ASSERT_LE(oracle::ulps(results[n][k], want, want), 4) << bases[k] << "^" << exponents[n];
      ASSERT_TRUE(std::isnan(want) || !std::signbit(results[n][k])) << bases[k] << "^" << exponents[n];
    }
  }
}

TEST_P(HalfPowers, MatchPowOverTheWholeRange) {
  expect_as_pow<float>(device());
  expect_as_pow<double>(device());
}

TEST_P(HalfPowers, HaveDerivativesAtZero) {
  const ri::Array x = support::vector_on<double>(device(), {0, 4});
  const auto slopes = [&](const std::string& term) {
    return ri::value_and_grad("s := " + term, {{"x", x}}, {"x"}).gradients.at("x").to_vector<double>();
  };
  EXPECT_EQ(slopes("x[i]^1.5"), (std::vector<double>{0, 3}));
  EXPECT_EQ(slopes("x[i]^0.5"), (std::vector<double>{HUGE_VAL, 0.25}));
  EXPECT_DOUBLE_EQ(slopes("x[i]^-2.5")[1], -2.5 / 128);

  const auto second = [](ri::Value v) { return ri::pow(ri::Dual{ri::Dual{v, 1.0}, 1.0}, 2.5).partial.partial; };
  EXPECT_EQ(support::mapped(second, x).to_vector<double>(), (std::vector<double>{0, 7.5}));
}

TEST_P(HalfPowers, KeepTheTypeRules) {
  const ri::Array x = support::vector_on<float>(device(), {1, 4});
  EXPECT_EQ(ri::eval("y[i] := x[i] * (i / 4)^0.5", {{"x", x}}).to_vector<float>(), (std::vector<float>{0, 2}));
  EXPECT_EQ(ri::eval("y[i] := x[i]^1.5", {{"x", x.astype(ri::float16)}}).dtype(), ri::float16);
  EXPECT_EQ(ri::eval("y[i] := x[i]^1.5", {{"x", x.astype(ri::int8)}}).dtype(), ri::float64);
  const ri::Function of_duals([](ri::Value v) { return ri::Dual{v, 1.0}; });
  const ri::Array slopes = ri::eval("y[i] := f(x[i])^1.5", {{"f", of_duals}, {"x", x}}).field("partial");
  EXPECT_EQ(slopes.to_vector<float>(), (std::vector<float>{1.5, 3}));
}

}  // namespace
