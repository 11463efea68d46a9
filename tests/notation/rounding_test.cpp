// How a program is spelled, and which of its results are wanted, changes no value.
#include <cmath>
#include <limits>

#include <ricci/function.hpp>

#include "notation/fixture.hpp"

namespace {

class Rounding : public Notation {
 protected:
  /// Numbers whose products are not exact.
  static ri::Array rough(const ri::Shape& shape, ri::DType type, long double seed = 1) {
    Numbers numbers(static_cast<std::size_t>(ri::empty(shape, type).size()));
    for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = 3 * std::sin(seed + 1.7L * k * k);
    return make(type, shape, numbers);
  }
  static ri::Results run(std::string_view text, const ri::Names& outputs, const ri::Arguments& arguments) {
    return ri::Kernel(text, {.outputs = outputs}).with({.device = device()}).run(arguments);
  }
};

TEST_P(Rounding, NoElementPassesItsMaximum) {
  const ri::Array x = rough({64, 70}, ri::float32), b = rough({70}, ri::float32, 2);
  for (const char* text : {
           "S[i,j] := x[i,j] * c; m[i] := max[j](S[i,j]); (max) y[i] := S[i,j] - m[i] + 0 * b[j]",
           "(max) y[i] := x[i,j] * c - max[j](x[i,j] * c) + 0 * b[j]",
           "m[i] := max[j](c * x[i,j]); (max) y[i] := -m[i] + x[i,j] * c + 0 * b[j]",
           "m[i] := max[j](x[i,j] * c); (min) y[i] := m[i] + -x[i,j] * c + 0 * b[j]",
           "m[i] := max[j](x[i,j] * c + b[j]); (max) y[i] := b[j] + x[i,j] * c - m[i]",
           "S[i,j] := x[i,j] * c + b[j] * b[j]; m[i] := max[j](S[i,j]); (max) y[i] := S[i,j] - m[i]",
           "p[i] := argmax[j](x[i,j] * b[j] * c); y[i] := x[i,p[i]] * b[p[i]] * c - max[j](x[i,j] * b[j] * c)",
           "t[i,j] := x[i,j] + b[j]; m[i] := max[j](t[i,j] * c); (max) y[i] := (x[i,j] + b[j]) * c - m[i]",
           "(max) y[i] := log10(x[i,j]^2 + c) - max[j](log10(x[i,j]^2 + c)) + 0 * b[j]",
       }) {
    EXPECT_EQ(values(text, {{"x", x}, {"b", b}, {"c", 0.3}}), Numbers(64, 0)) << text;
  }
}

TEST_P(Rounding, AFunctionsProductIsTheNotations) {
  const ri::Arguments arguments{{"x", rough({64, 70}, ri::float32)},
                                {"f", ri::Function([](auto u) { return u * 0.3; })}};
  for (const char* text :
       {"(max) y[i] := f(x[i,j]) - max[j](x[i,j] * 0.3)", "(max) y[i] := x[i,j] * 0.3 - max[j](f(x[i,j]))",
        "(max) y[i] := abs(f(x[i,j]) - 0.3x[i,j])"})
    EXPECT_EQ(values(text, arguments), Numbers(64, 0)) << text;
}

TEST_P(Rounding, ASumThatIsWrittenTwiceHasOneValue) {
  const std::string distance = "sum[k]((x[i,k] - y[j,k])^2)";
  for (const std::int64_t length : {3, 200}) {
    const ri::Arguments arguments{{"x", rough({40, length}, ri::float32)}, {"y", rough({9, length}, ri::float32, 2)}};
    for (const std::string& text :
         {"(any) found[i] := " + distance + " == min[j](" + distance + ")",
          "m[i] := min[j](" + distance + "); e[i,j] := " + distance + " - m[i]; (any) found[i] := e[i,j] == 0",
          "D[i,j] := (x[i,k] - y[j,k])^2; (any) found[i] := D[i,j] == min[j](" + distance + ")"}) {
      EXPECT_EQ(values(text, arguments), Numbers(40, 1)) << text;
    }
  }
  EXPECT_EQ(values("a := x[i]; x[i] *= 2; b := x[i]; y := b - a", {{"x", reals({1, 2})}}), Numbers{3});
}

TEST_P(Rounding, ASineDoesNotDependOnItsNeighbours) {
  const ri::Array x = rough({4096}, ri::float32);
  const ri::Array beside_large = eval("y[i] := i % 4 == 0 ? 1e9 : x[i]", {{"x", x}});
  const auto sines = [](const ri::Array& angles) {
    return values("y[i] := (sin(x[i]) + cos(x[i])) * (i % 4)", {{"x", angles}});
  };
  EXPECT_EQ(sines(beside_large), sines(x));
}

TEST_P(Rounding, APowerNearTheGreatestNumberIsFinite) {
  const ri::Array x = reals({std::numeric_limits<double>::max(), -1.9999999999999998, 2});
  EXPECT_EQ(values("y[i] := isfinite(pow(x[i], p[i]))", {{"x", x}, {"p", reals({1, 1024, 1024})}}), (Numbers{1, 1, 0}));
}

TEST_P(Rounding, AProductUsedTwiceCancels) {
  const ri::Array x = rough({50}, ri::float64);
  EXPECT_EQ(values("D[i,j] := x[i] * c - x[j] * c; y[i] := D[i,i]", {{"x", x}, {"c", 0.3}}), Numbers(50, 0));
  EXPECT_EQ(values("y[i] := x[i] * c - x[7] * c", {{"x", x}, {"c", 0.3}})[7], 0);
  EXPECT_EQ(values("z[i] := x[i] + x[end-i] * im; y[i] := imag(z[i] * z[i]')", {{"x", x}}), Numbers(50, 0));
}

TEST_P(Rounding, ANamedProductIsRounded) {
  const ri::Array a = rough({50}, ri::float64), b = rough({50}, ri::float64, 2);
  const ri::Array q = eval("q[i] := a[i] * b[i]", {{"a", a}, {"b", b}});
  EXPECT_EQ(values("p[i] := -(a[i] * b[i]); d[i] := p[i] + q[i]", {{"a", a}, {"b", b}, {"q", q}}), Numbers(50, 0));
  EXPECT_EQ(values("p[i] := a[i] * b[i]; s := p[i]", {{"a", reals({0.1, 0.1})}, {"b", reals({0.3, -0.3})}}),
            Numbers{0});
}

TEST_P(Rounding, EqualScoresShareTheGradientOfLogsumexp) {
  const ri::Array x = make(ri::float32, {64, 4}, Numbers(256, -1e9));
  const ri::Kernel kernel = ri::Kernel("s := logsumexp[j](x[r,j] * c)").with({.device = device()});
  const ri::Results gradients = kernel.vjp({{"x", x}, {"c", 0.088}}, make(ri::float32, {}, {1}), {"x"});
  EXPECT_ARRAY(gradients.at("x"), make(ri::float32, {64, 4}, Numbers(256, 0.022)));
}

TEST_P(Rounding, AGradientSeesTheSumsThatTheMaximumSaw) {
  // The scores are so large that only the greatest has weight, and one rounding would make that weight 0 or infinite.
  const ri::Array q = eval("y[i,d] := 4000x[i,d]", {{"x", rough({90, 3}, ri::float32)}});
  const ri::Array k = eval("y[i,d] := 4000x[i,d]", {{"x", rough({80, 3}, ri::float32, 2)}});
  const ri::Kernel kernel("s := logsumexp[j](sum[d](q[i,d] * k[j,d]))");
  const ri::Array got = kernel.vjp({{"q", q}, {"k", k}}, make(ri::float32, {}, {1}), {"q"}).at("q");
  EXPECT_ARRAY(got, eval("p[i] := argmax[j](sum[d](q[i,d] * k[j,d])); y[i,d] := k[p[i],d]", {{"q", q}, {"k", k}}));
}

TEST_P(Rounding, LogsumexpKeepsSmallTerms) {
  for (const auto& [rows, length] : {std::pair<std::int64_t, std::int64_t>{1, 2}, {1, 5000}, {70, 300}}) {
    Numbers scores(static_cast<std::size_t>(rows * length), -40);
    for (std::int64_t row = 0; row < rows; ++row)
      scores[static_cast<std::size_t>(row * length + (7 * row + 1) % length)] = 0;
    const ri::Array x = make(ri::float32, {rows, length}, scores);
    const ri::Array want = vec(ri::float32, Numbers(static_cast<std::size_t>(rows), (length - 1) * std::exp(-40.0L)));
    EXPECT_ARRAY(eval("(logsumexp) l[i] := x[i,j]", {{"x", x}}), want);
    EXPECT_ARRAY(eval("(logsumexp) l[i] := x[j,i]", {{"x", eval("t[j,i] := x[i,j]", {{"x", x}})}}), want);
    EXPECT_ARRAY(eval("(logsumexp) l[abs(i)] := float64(x[i,j]) |> float32", {{"x", x}}), want);
  }
}

TEST_P(Rounding, HalvesKeepTheirRangeAndPrecisionBetweenStatements) {
  const ri::Array x = vec(ri::float16, {300, 300});
  const ri::Results results = run("m := mean[j](x[j]^2); y[j] := x[j] * rsqrt(m)", {"m", "y"}, {{"x", x}});
  EXPECT_ARRAY(results.at("m"), make(ri::float16, {}, {INFINITY}));
  EXPECT_ARRAY(results.at("y"), vec(ri::float16, {1, 1}));
  EXPECT_ARRAY(eval("y[j] := x[j]; y[j] *= x[j]; y[j] = y[j] / 900", {{"x", x}}), vec(ri::float16, {100, 100}));
  EXPECT_ARRAY(eval("H[p[j]] := x[j]^2; s := H[k] / 900", {{"x", x}, {"p", ints({1, 1})}}),
               make(ri::float16, {}, {200}));
  const ri::Array one = vec(ri::bfloat16, {1});
  EXPECT_EQ(values("t[j] := x[j] + 1 / 1024; y[j] := t[j] - 1", {{"x", one}}), Numbers{1.0 / 1024});
  EXPECT_EQ(values("t[j] := bfloat16(x[j] + 1 / 1024); y[j] := t[j] - 1", {{"x", one}}), Numbers{0});
  EXPECT_EQ(values("t[j] := x[j] + 1 / 1024 dtype=bfloat16; y[j] := t[j] - 1", {{"x", one}}), Numbers{0});
}

TEST_P(Rounding, WeakResultsStayWeak) {
  const ri::Arguments x{{"x", vec(ri::float32, {1, 2})}};
  const ri::Results results = run("m[i] := x[i] > 1 ? 0 : -Inf; y[i] := x[i] + m[i]", {"m", "y"}, x);
  EXPECT_ARRAY(results.at("m"), reals({-INFINITY, 0}));
  EXPECT_ARRAY(results.at("y"), vec(ri::float32, {-INFINITY, 2}));
  for (const char* weak : {"w[i] := i / 2 (i in 0:2)", "v := 0.5; w[i] := sum[k](v * k) + i (i in 0:2, k in 0:3)",
                           "w[Int(x[i]) - 1] := 0.5", "(mean) w[Int(x[i]) - 1] := i"}) {
    EXPECT_EQ(eval(std::string(weak) + "; y[i] := x[i] * w[i]", x).dtype(), ri::float32) << weak;
  }
  for (const char* strong : {"w[i] := 0.5 (i in 0:2) dtype=float64", "w[i] := 0.5 (i in 0:2); w[i] += 1"})
    EXPECT_EQ(eval(std::string(strong) + "; y[i] := x[i] * w[i]", x).dtype(), ri::float64) << strong;
}

TEST_P(Rounding, BracketsHold) {
  const ri::Arguments arguments{{"x", vec(ri::float32, Numbers(9, 80))}, {"w", vec(ri::float32, Numbers(9, 1e5))}};
  for (const char* text : {"y[i] := (exp(x[j]) / exp(x[i])) * w[j]", "y[i] := w[j] * (exp(x[j]) * exp(-x[i]))"})
    EXPECT_ARRAY(eval(text, arguments), vec(ri::float32, Numbers(9, 9e5))) << text;
}

TEST_P(Rounding, ZerosOfDivisionHavePythonsSigns) {
  const ri::Arguments arguments{{"a", reals({6, -6, -0.0, -1})}, {"b", reals({-3, 3, 3, -3})}};
  EXPECT_EQ(values("y[i] := copysign(1, mod(a[i], b[i]))", arguments), (Numbers{-1, 1, 1, -1}));
  EXPECT_EQ(values("y[i] := copysign(1, fld(a[i], b[i]))", arguments), (Numbers{-1, -1, -1, 1}));
}

INSTANTIATE_TEST_SUITE_P(On, Rounding, testing::ValuesIn(support::test_devices()), support::device_suffix);

}  // namespace
