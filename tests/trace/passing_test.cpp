// What may be passed to and from traced functions, beyond plain Values.
#include <ricci/folds.hpp>
#include <ricci/math.hpp>

#include "support.hpp"

namespace {

using ri::Value;

DEVICE_SUITE(Passing);

struct Matrix {
  Value at[2][2];
};

TEST_P(Passing, AnAggregateMayHoldCArrays) {
  const auto step = [](Value v) { return Matrix{{{v, 1}, {1, 0}}}; };
  const auto times = [](const Matrix& a, const Matrix& b) {
    Matrix product;
    for (const int i : {0, 1}) {
      for (const int j : {0, 1}) product.at[i][j] = a.at[i][0] * b.at[0][j] + a.at[i][1] * b.at[1][j];
    }
    return product;
  };
  // The continued fraction [3; 7, 15, 1] is 355 / 113.
  const auto [rows] = ri::reduce(support::vector_on<std::int64_t>(device(), {3, 7, 15, 1}) | ri::map(step), times);
  const auto [top, bottom] = rows;
  EXPECT_EQ(std::get<0>(top).item<int>(), 355);
  EXPECT_EQ(std::get<0>(bottom).item<int>(), 113);
}

TEST_P(Passing, ARecordsFixedArrayFillsACArray) {
  struct Body {
    Value mass, position[3], charge;
  };
  const ri::Array one = support::vector_on<float>(device(), {2});
  const ri::Array position = ri::array<float>({1, 3}, {3, 5, 7}, device());
  const ri::Array bodies = ri::from_fields({{"mass", one}, {"position", position}, {"charge", one}});
  const auto moment = [](const Body& body) { return body.mass * body.position[2] + body.charge; };
  EXPECT_EQ(ri::sum(bodies | ri::map(moment)).item<float>(), 16);
}

TEST_P(Passing, AFoldInsideABodyGivesAVariable) {
  const ri::Array x = support::vector_on<int>(device(), {1, 2, 3});
  const auto body = [&](Value v) {
    auto total = ri::sum(x);
    total += v;
    if (v > 1) total = total * 2;
    return total;
  };
  EXPECT_EQ(ri::collect(x | ri::map(body)).to_vector<std::int64_t>(), (std::vector<std::int64_t>{7, 16, 18}));

  auto outside = ri::sum(x);
  EXPECT_ERROR(trace, outside += 1, "item<T>()");
  outside = x;
  EXPECT_EQ(outside.size(), 3);
}

TEST_P(Passing, ALambdaIsAnArgumentOfTheNotation) {
  const ri::Array x = support::vector_on<int>(device(), {1, 2, 3});
  EXPECT_EQ(ri::eval("s := f(x[i])", {{"x", x}, {"f", [](auto v) { return v * v; }}}).item<int>(), 14);
}

TEST(PassingOnHost, AFunctionTakesDualNumbers) {
  const ri::Function cube([](auto v) { return v * v * v; });
  const ri::Dual<float> first = cube(ri::Dual{2.0F, 1.0F});
  EXPECT_EQ(first.value, 8);
  EXPECT_EQ(first.partial, 12);
  EXPECT_EQ(cube(ri::Dual{ri::Dual{5.0, 1.0}, 1.0}).partial.partial, 30);

  cube.derivative([](Value) { return 7; });
  EXPECT_EQ(cube(ri::Dual{2.0, 1.0}).partial, 7);
  EXPECT_ERROR(type, ri::Function([](Value v) { return ri::Dual{v, 1.0}; })(2.0), "dual of float64");
}

TEST(PassingOnHost, SaturateTakesDualNumbers) {
  EXPECT_EQ(ri::saturate(ri::Dual{0.5, 3.0}).partial, 3);
  EXPECT_EQ(ri::saturate(ri::Dual{1.5, 3.0}).value, 1);
  EXPECT_EQ(ri::saturate(ri::Dual{1.5, 3.0}).partial, 0);
}

template <class Target>
concept AddsAValue = requires(Target target, Value value) { target += value; };
static_assert(AddsAValue<Value> && !AddsAValue<const Value> && !AddsAValue<double>);

}  // namespace
