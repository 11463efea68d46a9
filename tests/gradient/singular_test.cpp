// Gradients where a slope is infinite, and of products whose factors are extreme.
#include <algorithm>
#include <cmath>

#include <ricci/create.hpp>
#include <ricci/function.hpp>
#include <ricci/gradient.hpp>

#include "support/devices.hpp"

namespace {

using Numbers = std::vector<double>;
constexpr double inf = HUGE_VAL;

testing::AssertionResult are_close(const Numbers& got, const Numbers& wanted, double tolerance = 1e-13) {
  const auto is_close = [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) <= tolerance * std::abs(b));
  };
  if (std::ranges::equal(got, wanted, is_close)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << testing::PrintToString(got) << " is not " << testing::PrintToString(wanted);
}

class SingularGradients : public support::OnEveryDevice {
 protected:
  static ri::Array on_device(const Numbers& elements, ri::DType type = ri::float64) {
    return ri::view(elements).astype(type).copy().to(device());
  }
  static Numbers numbers(const ri::Array& array) { return array.astype(ri::float64).to_vector<double>(); }

  /// The gradient of a scalar with respect to `x`, by both modes.
  static void check(const ri::Kernel& kernel, const Numbers& x, const Numbers& wanted, ri::DType type = ri::float64) {
    SCOPED_TRACE(kernel.text());
    const double tolerance = type == ri::float64 ? 1e-13 : 1e-5;
    const ri::Arguments point{{"x", on_device(x, type)}};
    EXPECT_TRUE(are_close(numbers(kernel.value_and_grad(point, {"x"}).gradients.at("x")), wanted, tolerance))
        << "reverse";
    Numbers forward;
    for (std::size_t k = 0; k < x.size(); ++k) {
      Numbers unit(x.size());
      unit[k] = 1;
      forward.push_back(numbers(kernel.jvp(point, {{"x", on_device(unit, type)}}))[0]);
    }
    EXPECT_TRUE(are_close(forward, wanted, tolerance)) << "forward";
  }
  static void check(const char* text, const Numbers& x, const Numbers& wanted, ri::DType type = ri::float64) {
    check(ri::Kernel(text), x, wanted, type);
  }
};
INSTANTIATE_TEST_SUITE_P(On, SingularGradients, testing::ValuesIn(support::test_devices()), support::device_suffix);

TEST_P(SingularGradients, ANormIsFlatAtZero) {
  check("d[i,j] := sqrt <| (x[2i+k] - x[2j+k])^2 (k in 0:2); s := d[i,j]", {0, 0, 3, 4}, {-1.2, -1.6, 1.2, 1.6});
  check("s := sum[i](abs(x[i])^3)^(1/3)", {0, 0}, {0, 0});
  check("m := mean[i](x[i]); s := sqrt(mean[i]((x[i] - m)^2))", {2, 2}, {0, 0});
  check("s := hypot(x[i] - x[j], x[i] - x[j])", {1, 1}, {0, 0});
}

TEST_P(SingularGradients, AZeroFactorWinsOverAnInfiniteSlopeAfterIt) {
  check("s := sqrt(x[0] * x[1])", {0, 4}, {inf, 0});
  check("p[i] := x[i] * x[2] (i in 0:2); q[i] := 3p[i]; s := log(q[i])", {0, 2, 4}, {inf, 0.5, 0.25});
  check("s := asin(1 - x[0] * x[1])", {0, 4}, {-inf, 0});
  check("s := (x[0] / x[1])^0.3 + sqrt(sin(x[2])^3)", {0, 4, 0}, {inf, 0, 0});
  check("h[t] := x[t]; h[t] = h[t-1] * x[t] (t in 1:3 serial); s := sqrt(h[2])", {2, 0, 3}, {0, inf, 0});
  check("s := sqrt(prod[i](x[i]))", {2, 0, 3}, {0, inf, 0});
}

TEST_P(SingularGradients, AndOverOneBeforeIt) {
  check("s := x[i] * sqrt(x[i])", {0, 4}, {0, 3});
  check("(*) s := sqrt(x[i])", {0, 0, 4}, {0, 0, 0});
  check("r[i] := sqrt(x[i]); s := r[1]", {0, 4}, {0, 0.25});
  check("r[i] := acos(x[i]); s := i * r[i]", {1, 0}, {0, -1});
  const ri::Function root("root", [](ri::Value v) { return sqrt(v + 1); });
  check(ri::Kernel("s := x[1] * root(x[0] * x[2])", {.functions = {root}}), {-1, 0, 1}, {0, 0, 0});
}

TEST_P(SingularGradients, AnExponentialThatOverflowsMeetsAZero) {
  for (const char* text : {"s := 1 / (1 + exp(-x[i]))", "z[i] := -x[i]; s := 1 / (exp(z[i]) + 1)",
                           "s := 1 / (1 + exp(-sum[k](x[i] / 2 + 0x[k])))"})
    check(text, {-200, 0}, {0, 0.25}, ri::float32);
  check("s := x[i] / (1 + exp(-x[i]))", {-800, 0}, {0, 0.5});
  check("s := tanh(exp(x[i])) + 1 / cosh(x[i])", {800, -800}, {0, 0});
  check("e[i] := exp(x[i]); s := 1 / (1 + e[i])", {800, 0}, {0, -0.25});
}

TEST_P(SingularGradients, AnInfiniteValueSpoilsNoOtherElement) {
  check("s := x[i] * log(x[i])", {0, 1}, {-inf, 1});
  check("s := atan(1 / x[i])", {0, 1}, {0, -0.5});
  check("s := exp(-1 / x[i]^2)", {0, 1}, {0, 2 / std::exp(1.0)});
}

TEST_P(SingularGradients, ChangesThatCancelMeetNoSlope) {
  check("m := max[j](x[j]); s := sqrt(m - x[j])", {0, 4}, {-0.25, 0.25});
  check("d[i,j] := sqrt(x[i]^2 + x[j]^2 - 2x[i] * x[j]); s := d[i,j]", {1, 3}, {-2, 2});
  check("s := sqrt(x[0] - x[1])", {1, 1}, {inf, -inf});
}

TEST_P(SingularGradients, SecondDerivativesAreRightAtZeros) {
  const auto hessian_times = [](const char* text, const Numbers& x, const Numbers& v) {
    const ri::Kernel backward = ri::Kernel(text).vjp_kernel({"x"});
    const ri::Arguments point{{"x", on_device(x)}, {"d_s", 1.0}};
    const Numbers reverse = numbers(backward.vjp(point, on_device(v), {"x"}).at("x"));
    EXPECT_TRUE(are_close(numbers(backward.jvp(point, {{"x", on_device(v)}})), reverse)) << text;
    return reverse;
  };
  EXPECT_TRUE(are_close(hessian_times("s := sqrt(1 + x[0] * x[1])", {0, 0}, {1, 0}), {0, 0.5}));
  EXPECT_TRUE(are_close(hessian_times("(*) s := x[i]", {0, 0, 3, 2}, {1, 0, 0, 0}), {0, 6, 0, 0}));
  EXPECT_TRUE(are_close(hessian_times("s := sqrt(x[i])", {0, 4}, {0, 1}), {0, -1.0 / 32}));
  EXPECT_TRUE(are_close(hessian_times("s := sqrt((x[i] - x[j])^2)^3", {0, 1}, {1, 0}), {12, -12}));
  EXPECT_TRUE(are_close(hessian_times("(*) s := x[i]", {0, 0, 3, 1, 1, 1, 1, 1, 1}, {1, 0, 0, 0, 0, 0, 0, 0, 0}),
                        {0, 3, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_P(SingularGradients, AProductUnderALogarithmStaysPlainAndRight) {
  const ri::Arguments factors{
      {"A", ri::eval("A[i,k] := i == 0 ? 0.0 : 1.0 (i in 0:129, k in 0:64)", {}, {.device = device()})},
      {"B", ri::full<double>({64, 128}, 1).to(device())}};
  const ri::Kernel kernel("s := log(sum[k](A[i,k] * B[k,j]))");
  if (device() == ri::reference()) GTEST_SKIP() << "too large to interpret";
  EXPECT_EQ(numbers(kernel.value_and_grad(factors, {"B"}).gradients.at("B")), Numbers(64 * 128, 2));
}

TEST_P(SingularGradients, InfiniteChangesCancel) {
  check("t := sqrt(x[0]); s := cbrt(t - t)", {0}, {0});
  check("t[i] := sqrt(x[i]); s := cbrt(t[i] - t[j])", {0}, {0});
  check("s := cbrt(sqrt(x[0]) - cbrt(x[0]))", {0}, {NAN});
}

TEST_P(SingularGradients, AScalarMayTurnNegative) {
  const ri::Kernel kernel("s := sqrt(sum[i](x[i]^2) + c)");
  const auto gradient = [&](double c) {
    return numbers(kernel.value_and_grad({{"x", on_device({1, 0})}, {"c", c}}, {"x"}).gradients.at("x"));
  };
  EXPECT_EQ(gradient(3), (Numbers{0.5, 0}));
  EXPECT_EQ(gradient(-1), (Numbers{inf, 0}));
}

TEST_P(SingularGradients, OfAProductDoNotDependOnHowManyFactorsItHas) {
  for (const std::size_t count : {4U, 9U}) {
    const auto padded = [&](Numbers first, double rest) {
      first.resize(count, rest);
      return first;
    };
    for (const char* text : {"(*) s := x[i]", "(*) H[i ÷ 99] := x[i]; s := H[0]"}) {
      check(text, padded({1e30, 1e30}, 1), padded({1e30, 1e30}, inf), ri::float32);
      check(text, padded({1e-30, 1e-30}, 1), padded({1e-30, 1e-30}, 0), ri::float32);
      check(text, padded({1e30, 1e30, 1e-30}, 1), padded({1, 1, inf}, 1e30), ri::float32);
      check(text, padded({-inf, 2}, 1), padded({2, -inf}, -inf));
      check(text, padded({inf, 0, 3}, 1), padded({0, inf}, NAN));
      check(text, padded({NAN, 2}, 1), padded({2}, NAN));
    }
  }
}

}  // namespace
