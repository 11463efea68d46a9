// The spellings that programs use, on every kind of number.
#include <algorithm>
#include <numeric>
#include <ricci/function.hpp>
#include <ricci/math.hpp>

#include "math/batch.hpp"

namespace {

using ri::Dual;
using ri::Value;
using Complex = std::complex<float>;

template <class Wanted, class Given>
constexpr bool is = std::is_same_v<Wanted, Given>;
static_assert(is<float, decltype(ri::pow(1.F, 2))> && is<int, decltype(ri::pow(2, 3))>);
static_assert(is<double, decltype(ri::exp(1))> && is<float, decltype(ri::atan2(1.F, ri::pi))>);
static_assert(is<float, decltype(ri::abs(Complex()))> && is<Complex, decltype(ri::pow(2, Complex()))>);
static_assert(is<Dual<float>, decltype(Dual{1.F, 1} * 0.5)> && is<Dual<Value>, decltype(Dual{1.0, 1} + Value())>);
static_assert(is<Dual<float>, decltype(ri::abs(Dual{Complex(), 1}))> && is<bool, decltype(ri::isnan(Dual{1.0, 1}))>);
static_assert((Dual{3.0, 1} * Dual{3.0, 1} / 2).partial == 3 && Dual{3.0, 1} < ri::pi);

template <class T>
T my_log1mexp(T x) {
  using std::exp, std::expm1, std::log, std::log1p;
  return ri::twopi * exp(x) < ri::pi ? log1p(-exp(x)) : log(-expm1(x));
}

template <class T>
T with_both_namespaces(T x) {
  using namespace std;
  using namespace ricci;
  return exp(x - x) + pow(x, 2) + sqrt(abs(x)) + min(x, x) + clamp(x, T(0), T(1)) + hypot(x, T(3)) + fma(x, x, x) +
         logistic(x - x) + exp(0) + floor(x) + norm(x);
}

template <class T, class F>
std::vector<T> mapped(F function, const std::vector<T>& x, ri::Device device) {
  const ri::Array y = ri::eval("y[i] := f(x[i])", {{"x", ri::view(x).to(device)}, {"f", ri::Function(function)}});
  return y.to_vector<T>();
}

TEST(HostMath, NamedValues) {
  EXPECT_FLOAT_EQ(ri::log1mexp(-1.F), -0.4586752F);
  EXPECT_FLOAT_EQ(my_log1mexp(-3.F), -0.051069178F);
  EXPECT_DOUBLE_EQ(my_log1mexp(Dual{-1.0, 1}).partial, -1 / std::expm1(1));
  const auto [sine, cosine] = ri::sincos(Complex(1, 2));
  EXPECT_LT(std::abs(sine - Complex(3.1657786F, 1.9596009F)), 1e-6);
  EXPECT_LT(std::abs(cosine - Complex(2.032723F, -3.0518978F)), 1e-6);
  EXPECT_EQ(ri::exp(Dual{0.0, 0.0}).value, 1);
  EXPECT_EQ(ri::exp(Dual{0.0, 0.0}).partial, 0);
}

TEST(HostMath, UnqualifiedCallsAreNotAmbiguous) {
  EXPECT_EQ(with_both_namespaces(4.0), 70.5);
  EXPECT_EQ(with_both_namespaces(4.F), 70.5);
  EXPECT_EQ(with_both_namespaces(Dual{4.0, 1}).value, 70.5);
}

TEST(HostMath, PowersAndSeveralResults) {
  EXPECT_EQ(ri::pow(-1.0, INT64_MAX), -1);
  EXPECT_EQ(ri::pow(Complex(1, 1), 4), Complex(-4, 0));
  EXPECT_ERROR(arithmetic, ri::pow(2, -1), "-1");
  EXPECT_ERROR(arithmetic, ri::mod(2, 0), "zero");
  EXPECT_EQ(ri::frexp(-12.0), std::pair(-0.75, 4));
  EXPECT_EQ(ri::modf(-2.25F), std::pair(-0.25F, -2.F));
  EXPECT_EQ(ri::remquo(-29.0, 3), std::pair(1.0, -2));
  EXPECT_EQ(ri::lerp(1, 3, 0.25), 1.5);
}

DEVICE_SUITE(TracedMath);

TEST_P(TracedMath, Log1mexp) {
  const std::vector<float> x = {-1, -2, -3, -0.25}, want = {-0.4586752F, -0.14541346F, -0.051069178F, -1.5086915F};
  const auto own = mapped([](Value v) { return log1mexp(v); }, x, device());
  const auto users = mapped([](Value v) { return my_log1mexp(v); }, x, device());
  for (std::size_t k = 0; k < x.size(); ++k) {
    EXPECT_FLOAT_EQ(own[k], want[k]);
    EXPECT_FLOAT_EQ(users[k], want[k]);
  }
}

TEST_P(TracedMath, ComplexSincos) {
  const auto sum = [](Value z) {
    const auto [sine, cosine] = sincos(z);
    return sine + 2 * cosine;
  };
  EXPECT_LT(std::abs(mapped<Complex>(sum, {{1, 2}}, device())[0] - Complex(7.2312246F, -4.1441947F)), 4e-6);
}

TEST_P(TracedMath, DualsOverValuesNest) {
  const auto slope = [](Value v) { return ri::exp(Dual{v, 0.0}).partial + with_both_namespaces(Dual{v, 1.0}).partial; };
  EXPECT_DOUBLE_EQ(mapped<double>(slope, {4}, device())[0], with_both_namespaces(Dual{4.0, 1}).partial);
  const auto curve = [](auto v) { return my_log1mexp(Dual{Dual{v, 1.0}, 1.0}).partial.partial; };
  EXPECT_NEAR(mapped<double>(curve, {-1}, device())[0], curve(-1.0), 1e-14);
}

TEST_P(TracedMath, SeveralResultsAndOwnConstants) {
  static constexpr ri::Irrational tenth("0.1");
  const auto parts = [](Value v) {
    using std::frexp, std::gcd;
    Value exponent;
    const Value fraction = frexp(v, &exponent);
    return ri::where(v > tenth, fraction + exponent + modf(v).first + remquo(v, 2).second + gcd(exponent, 6), 0);
  };
  EXPECT_EQ(mapped<float>(parts, {12.5, 0.1F, 0.09F}, device()),
            (std::vector<float>{0.78125F + 4 + 0.5F + 6 + 2, 0.8F - 3 + 0.1F + 3, 0}));
}

TEST_P(TracedMath, PowersInEveryMix) {
  const std::vector<std::int64_t> n = {3, -2, INT64_MAX};
  const std::vector<float> x = {-2, 4, -1};
  const ri::Array y =
      ri::eval("y[i] := x[i]^n[i] + abs(x[i])^1.5", {{"x", ri::view(x).to(device())}, {"n", ri::view(n).to(device())}});
  const std::vector<float> got = y.to_vector<float>(), want = {-8 + std::sqrt(8.F), 8.0625, 0};
  for (std::size_t k = 0; k < want.size(); ++k) EXPECT_NEAR(got[k], want[k], 4e-6);
}

}  // namespace
