// Narrow integers wrap only where the manual says that they do.
#include <ricci/create.hpp>
#include <ricci/function.hpp>
#include <ricci/loops.hpp>

#include "notation/fixture.hpp"

namespace {

using NarrowIntegers = Notation;

TEST_P(NarrowIntegers, ADifferenceOfWidenedTermsIsSigned) {
  for (const ri::DType type : {ri::uint8, ri::uint16, ri::uint32}) {
    const ri::Arguments both{{"a", vec(type, {1, 5})}, {"b", vec(type, {4, 3})}}, one{{"a", vec(type, {1, 5})}};
    EXPECT_ARRAY(eval("s := abs(a[i] - b[i])", both), make(ri::int64, {}, {5}));
    EXPECT_EQ(values("s := (a[i] - b[i]) / 2", both), Numbers{-0.5});
    EXPECT_EQ(values("s := a[i] + b[i] - 7 < 0", both), Numbers{1});
    EXPECT_EQ(values("(mean) s := a[i] - b[i]", both), Numbers{-0.5});
    EXPECT_EQ(values("s := (a[i] > 9) - b[i]", both), Numbers{-7});
    EXPECT_EQ(values("s := abs(clamp(a[i], 0, 9) - b[i]) + abs(gcd(a[i], a[i]) - b[i])", both), Numbers{10});
    EXPECT_EQ(values("s := -a[i]", one), Numbers{-6});
    EXPECT_EQ(values("s := a[i] * (i - 2)", one), Numbers{-7});
    EXPECT_EQ(eval("s := a[i] * b[i]", both).dtype(), ri::uint64);
    EXPECT_EQ(eval("y[i] := a[i] - b[i]", both).dtype(), type);
  }
}

TEST_P(NarrowIntegers, SoIsOneInsideAFunction) {
  const ri::Function gap([](ri::Value u, ri::Value v) { return abs(u - v); });
  const ri::Function nested([&](ri::Value u, ri::Value v) { return 2 * gap(u, v); });
  const ri::Function below([](ri::Value u, ri::Value v) { return u + v - 7 < 0; });
  const ri::Function times([](ri::Value u, ri::Value v) { return u * v; });
  for (const ri::DType type : {ri::uint8, ri::uint32}) {
    const auto total = [&](const ri::Function& f) {
      return eval("s := f(a[i], b[i])", {{"a", vec(type, {1, 5})}, {"b", vec(type, {4, 3})}, {"f", f}});
    };
    EXPECT_ARRAY(total(gap), make(ri::int64, {}, {5}));
    EXPECT_ARRAY(total(nested), make(ri::int64, {}, {10}));
    EXPECT_ARRAY(total(below), make(ri::int64, {}, {1}));
    EXPECT_ARRAY(total(times), make(ri::uint64, {}, {19}));
  }
}

TEST_P(NarrowIntegers, AnIndexDoesNotWrapInsideAFunction) {
  const auto last = [&](const ri::Function& f, std::int64_t length) {
    const ri::Array x = ri::full({length}, std::uint8_t{1}, device());
    return values("y[i] := f(x[i], i)", {{"x", x}, {"f", f}}).back();
  };
  const ri::Function plus([](ri::Value u, ri::Value i) { return u + i; });
  EXPECT_EQ(last(plus, 200), 200);
  EXPECT_THROW(last(plus, 300), ri::Error);
  EXPECT_EQ(last(ri::Function([](ri::Value u, ri::Value i) { return (u + i) * 0.5; }), 300), 150);
  EXPECT_EQ(last(ri::Function([](ri::Value u, ri::Value i) { return ri::where(i < 299, u, u + u); }), 300), 2);
}

TEST_P(NarrowIntegers, NorWhereTheFunctionMakesItsOwnNarrowInteger) {
  const ri::Array ones = ri::full({1}, std::uint8_t{1}, device());
  const auto last = [&](const ri::Function& f, int length) {
    return values("y[i] := f(i) (i in 0:n)", {{"n", length}, {"f", f}}).back();
  };
  const ri::Function plus([&](ri::Value i) { return ones(0) + i; });
  EXPECT_EQ(last(plus, 200), 200);
  EXPECT_ERROR(type, last(plus, 300), "does not fit in the uint8");
  EXPECT_ERROR(type, last(ri::Function([&](ri::Value i) { return plus(i + 100); }), 200), "does not fit");
  EXPECT_ERROR(type, last(ri::Function([](ri::Value i) { return ri::where(i < 0, ri::cast<std::int8_t>(i), i); }), 200),
               "int8");
  EXPECT_EQ(last(ri::Function([&](ri::Value i) { return ones(0) + i % 7; }), 300), 6);
  EXPECT_EQ(last(ri::Function([&](ri::Value i) { return ones(0) + ri::cast<std::uint8_t>(i); }), 300), 44);
}

TEST_P(NarrowIntegers, AMeanWidensItsTerms) {
  EXPECT_EQ(values("(mean) m := a[i]^2", {{"a", vec(ri::uint8, {200, 200})}}), Numbers{40000});
  EXPECT_EQ(values("m := mean[i](a[i] + a[i])", {{"a", vec(ri::int8, {100, 100})}}), Numbers{200});
  EXPECT_EQ(values("(mean) m[p[i]] := a[i]^2", {{"a", vec(ri::uint8, {200, 200})}, {"p", ints({0, 0})}}),
            Numbers{40000});
}

TEST_P(NarrowIntegers, AnIndexMustFitTheTypeThatItMeets) {
  const ri::Arguments x{{"x", vec(ri::uint8, Numbers(300, 1))}};
  for (const char* text :
       {"y[i] := x[i] + i", "y[i] := min(x[i], i)", "y[i] := x[i] > 1 ? x[i] : i", "y[i] := i << x[i]",
        "y[i] := x[i] * xor(i, 1)", "y[i] := x[i] + (i - 1) (i in 0:9)", "x[i] += i"}) {
    EXPECT_ERROR(type, values(text, x), "does not fit in uint8") << text;
  }
  EXPECT_EQ(values("y[i] := x[i] + i % 7", x)[299], 6);
  EXPECT_EQ(values("y[i] := x[i] + (i - i ÷ 2 * 2)", x)[299], 2);
  EXPECT_EQ(values("y[i] := i < 200 ? x[i] + i : 0", x)[199], 200);
  EXPECT_EQ(values("y[i] := x[i] < i", x)[256], 1);
  EXPECT_EQ(values("s := x[i] * i", x), Numbers{299 * 150});
}

INSTANTIATE_TEST_SUITE_P(On, NarrowIntegers, testing::ValuesIn(support::test_devices()), support::device_suffix);

}  // namespace
