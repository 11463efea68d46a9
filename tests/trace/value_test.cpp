// Types and arithmetic of Values.
#include <complex>

#include "frontend/trace/memory.hpp"
#include "support.hpp"

namespace {

using ri::Value;
using support::mapped;
using support::vector_on;
using Limits = std::numeric_limits<Value>;

class Tracing : public testing::Test {
 protected:
  Value of(ri::DType type) {
    const ri::trace::ValueType number = ri::trace::number_type(type);
    const auto types = ri::trace::node_types(number);
    return ri::trace::wrap(number, context.graph.parameters(0, types, next += 2));
  }

  ri::ir::Program program;
  ri::trace::Context context{program};
  std::size_t next = 0;
};

TEST_F(Tracing, StrongTypesPromoteToTheWider) {
  const ri::DType cases[][3] = {
      {ri::int8, ri::uint8, ri::int16},          {ri::uint32, ri::int8, ri::int64},
      {ri::uint8, ri::uint64, ri::uint64},       {ri::bool_, ri::bool_, ri::int64},
      {ri::bool_, ri::uint8, ri::uint8},         {ri::int64, ri::float16, ri::float16},
      {ri::float16, ri::bfloat16, ri::float32},  {ri::float64, ri::complex64, ri::complex128},
      {ri::int64, ri::complex64, ri::complex64}, {ri::float32, ri::float64, ri::float64},
  };
  for (const auto& [a, b, wanted] : cases) {
    EXPECT_EQ((of(a) + of(b)).dtype(), wanted) << a << " + " << b;
    EXPECT_EQ((of(b) * of(a)).dtype(), wanted) << b << " * " << a;
  }
  EXPECT_ERROR(type, of(ri::uint64) + of(ri::int8), "uint64", "int8");
}

TEST_F(Tracing, HostNumbersAreWeak) {
  EXPECT_EQ((of(ri::float32) * 0.1).dtype(), ri::float32);
  EXPECT_EQ((of(ri::float16) * 0.1 + 3).dtype(), ri::float16);
  EXPECT_EQ((of(ri::int8) + 100).dtype(), ri::int8);
  EXPECT_EQ((of(ri::int8) * 0.5).dtype(), ri::float64);
  EXPECT_EQ((of(ri::float32) * std::complex<double>(0, 1)).dtype(), ri::complex64);
  EXPECT_EQ((ri::where(of(ri::bool_), 0.25, 3) * of(ri::float32)).dtype(), ri::float32);
  EXPECT_ERROR(type, of(ri::int8) + 300, "300", "int8");
  EXPECT_ERROR(type, of(ri::uint8) + -1, "-1", "uint8");
}

TEST_F(Tracing, OnlyStructuralNumbersAreCompiledIn) {
  const Value x = of(ri::float32);
  static_cast<void>(ri::pow(x * 0.5 + 1 - 2 * x, 4) + Limits::epsilon());
  EXPECT_TRUE(program.scalars.empty());
  static_cast<void>(x * 0.1 + 0.1 + 7);
  EXPECT_EQ(program.scalars.size(), 2U);
}

TEST_F(Tracing, OperatorsRefuseTypesThatLackThem) {
  EXPECT_ERROR(type, of(ri::float32) & 1, "&", "float32");
  EXPECT_ERROR(type, of(ri::float32) << 1, "<<");
  EXPECT_ERROR(type, of(ri::complex64) < 1, "complex64");
  EXPECT_ERROR(type, of(ri::float32).field("mass"), "mass");
  EXPECT_ERROR(type, ri::bit_cast<double>(of(ri::int32)), "int32", "float64");
  EXPECT_ERROR(arithmetic, of(ri::int32) / 0, "zero");
  EXPECT_ERROR(arithmetic, ri::pow(of(ri::int32), -2), "-2");
  EXPECT_ERROR(trace, (of(ri::int32) + 1) = 3, "not an element");
}

TEST(HostValues, NeedNoTrace) {
  constexpr Value third = Value(1) / 3;
  static_assert(third.dtype() == ri::float64 && third.is_weak());
  EXPECT_TRUE(third == 1.0 / 3);
  EXPECT_TRUE(Value(7) % 4 == 3);
  EXPECT_TRUE(ri::fld(Value(-7), 2) == -4);
  EXPECT_TRUE(ri::pow(Value(3), 4) == 81);
  EXPECT_TRUE(ri::max(Value(2), 2.5) == 2.5);
  EXPECT_TRUE(ri::sqrt(Value(9)) == 3);
  static_assert(!std::is_constructible_v<double, Value> && !std::is_constructible_v<int, Value>);
}

DEVICE_SUITE(Arithmetic);

TEST_P(Arithmetic, IntegersDivideAsInCpp) {
  const std::vector<std::int32_t> numbers{-7, 7, 0, 100, -2147483647};
  support::expect_as_on_host(device(), [](auto v) { return v / 3 + (v % 5 ^ 6); }, numbers);
  const ri::Array a = vector_on<std::int32_t>(device(), {-7, 7, -7, INT32_MIN});
  const ri::Array b = vector_on<std::int32_t>(device(), {2, -2, -2, -1});
  const ri::Function floored([](Value x, Value y) { return ri::fld(x, y) * 10 + ri::mod(x, y); });
  EXPECT_EQ(mapped(floored, a, b).to_vector<std::int32_t>(), (std::vector<std::int32_t>{-39, -41, 29, 0}));
  EXPECT_ERROR(arithmetic, mapped(floored, a, vector_on<std::int32_t>(device(), {1, 1, 0, 1})), "zero");
}

TEST_P(Arithmetic, IntegerPowersAreExact) {
  const ri::Function power([](Value x, Value n) { return ri::pow(x, n); });
  const ri::Array bases = vector_on<std::int64_t>(device(), {3, -2, 0, 7});
  EXPECT_EQ(mapped(power, bases, vector_on<std::int64_t>(device(), {39, 5, 0, 1})).to_vector<std::int64_t>(),
            (std::vector<std::int64_t>{4052555153018976267, -32, 1, 7}));
  EXPECT_ERROR(arithmetic, mapped(power, bases, vector_on<std::int64_t>(device(), {1, -3, 1, 1})), "-3");
}

TEST_P(Arithmetic, LongShiftsEmptyTheNumber) {
  const ri::Function shifted([](Value x, Value n) { return (x >> n) + (x >> 300); });
  const ri::Array result =
      mapped(shifted, vector_on<std::int8_t>(device(), {-64, 64, 64}), vector_on<std::int8_t>(device(), {9, 3, -1}));
  EXPECT_EQ(result.to_vector<std::int8_t>(), (std::vector<std::int8_t>{-2, 8, 0}));
}

TEST_P(Arithmetic, CastsSaturate) {
  support::expect_as_on_host<float>(device(), [](auto v) { return ri::cast<float>(ri::cast<std::int8_t>(v)); },
                                    {1e9F, -1e9F, NAN, -3.7F});
}

TEST_P(Arithmetic, HalfPrecisionRoundsOnce) {
  const ri::Array x = vector_on<float>(device(), {2048}).astype(ri::float16);
  const ri::Array y = mapped([](Value v) { return v + 1 + 1; }, x);
  EXPECT_EQ(y.dtype(), ri::float16);
  EXPECT_EQ(y.item<float>(), 2050);
}

TEST_P(Arithmetic, LimitsFollowThePrecisionThatTheyMeet) {
  const auto tolerance = [](auto v) {
    using T = decltype(v);
    using std::sqrt;
    return v * sqrt(4 * std::numeric_limits<T>::epsilon()) + (v > 1 ? std::numeric_limits<T>::max() / 4 : T(0));
  };
  support::expect_as_on_host<float>(device(), tolerance, {1, 2});
  support::expect_as_on_host<double>(device(), tolerance, {1, 2});
  support::expect_as_on_host<std::int16_t>(
      device(), [](auto v) { return v > 0 ? v : std::numeric_limits<decltype(v)>::max(); }, {5, -5});
}

TEST_P(Arithmetic, DualValuesCarryDerivatives) {
  const auto slope = [](Value v) {
    const Value x = ri::detail::make_dual(v, 1);
    return (ri::sqrt(x) * x / (1 + ri::abs(x))).field("partial");
  };
  EXPECT_NEAR(mapped(slope, vector_on<double>(device(), {4})).item<double>(), 3.0 / 5 - 8.0 / 25, 1e-15);
}

}  // namespace
