// Ordinary C++ gives the host's answer, or an error that names the remedy.
#include <algorithm>
#include <random>
#include <stdexcept>

#include <ricci/ricci.hpp>

#include "support.hpp"

namespace {

using ri::Value;
using support::vector_on;
using Byte = std::uint8_t;

std::vector<double> as_doubles(const ri::Array& array) { return array.astype(ri::float64).to_vector<double>(); }

class HostAnswer : public support::OnEveryDevice {
 protected:
  template <class T>
  static ri::Array of(const std::vector<T>& numbers) {
    return vector_on(device(), numbers);
  }
  template <class T, class F>
  static std::vector<double> on_host(const std::vector<T>& numbers, F f) {
    std::vector<double> results;
    for (const T number : numbers) results.push_back(static_cast<double>(f(number)));
    return results;
  }
  template <class T, class F>
  static std::vector<double> untyped(const std::vector<T>& numbers, F f) {
    return as_doubles(ri::collect(of(numbers) | ri::map(f)));
  }
  template <class T, class F>
  static void expect_untyped(const std::vector<T>& numbers, F f) {
    EXPECT_EQ(untyped(numbers, f), on_host(numbers, f));
  }
  template <class T, class F>
  static void expect_typed(const std::vector<T>& numbers, F f) {
    const ri::Array results = ri::collect(of(numbers) | ri::map<T>(f));
    EXPECT_EQ(results.dtype(), ri::dtype_of<decltype(f(T{}))>);
    EXPECT_EQ(as_doubles(results), on_host(numbers, f));
  }
  /// The untyped run is refused, and the remedy that it names works.
  template <class T, class F>
  static void expect_only_typed(const std::vector<T>& numbers, F f) {
    EXPECT_TRUE(support::throws(std::is_integral_v<T> ? ri::ErrorKind::arithmetic : ri::ErrorKind::type, {"ri::map<"},
                                [&] { untyped(numbers, f); }));
    expect_typed(numbers, f);
  }
};
INSTANTIATE_TEST_SUITE_P(On, HostAnswer, testing::ValuesIn(support::test_devices()), support::device_suffix);

template <class T>
T half_step(T x) {
  return ri::where(x > 0, T(1), T(0)) / 2;
}
template <class T>
T riemann(T x) {
  return ri::for_loop(0, 4, x, [](auto i, T sum) { return sum + T(i) / T(4); });
}
template <class T>
T halvings(T x) {
  const auto step = [](T a, T count) { return std::tuple{a / 2, count + 1}; };
  return std::get<1>(ri::while_loop(std::tuple{x, T(0)}, [](T a, T) { return a > 1; }, step)) / 4;
}

TEST_P(HostAnswer, IntegersThatMayBeFloatsAreNotDivided) {
  const std::vector<double> numbers{0.5, 5, -2};
  expect_only_typed(numbers, [](auto v) { return half_step(v); });
  expect_only_typed(numbers, [](auto v) { return riemann(v); });
  expect_only_typed(numbers, [](auto v) { return halvings(v); });
  expect_only_typed<float>({0.5, -1}, [](auto v) { return decltype(v)(v > 0) / 2; });
  expect_only_typed<float>({3.5}, [](auto v) { return decltype(v)(ri::cast<int>(v)) / decltype(v)(2); });

  const auto sign = [](auto v) { return v > 0 ? decltype(v)(1) : decltype(v)(-1); };
  const auto half = ri::map([](auto v) { return v / 2; });
  EXPECT_ERROR(type, ri::sum(of<double>({5}) | ri::map(sign) | half), "ri::div");
  EXPECT_EQ(ri::sum(of<double>({5}) | ri::map<double>(sign) | half).item<double>(), 0.5);

  const ri::Array x = of<float>({1, 1});
  EXPECT_ERROR(type, ri::for_each(ri::iota(2), [&](Value i) { x(i) *= Value(i) / Value(4); }), "ri::div");
}

TEST_P(HostAnswer, NorAreIntegerElementsWhoseQuotientMeetsAFloat) {
  const auto rows = ri::zip(of<int>({1, 3}), of<int>({2, 4}), of<double>({8, 8}));
  const auto share = [](auto count, auto total, auto weight) {
    using T = decltype(weight);
    return T(count) / T(total) * weight;
  };
  const auto half = [](auto count, auto, auto weight) { return weight + decltype(weight)(count) / 2; };
  EXPECT_ERROR(type, ri::sum(rows | ri::map(share)), "ri::div");
  EXPECT_ERROR(type, ri::sum(rows | ri::map(half)), "ri::div");
  EXPECT_EQ(ri::sum(rows | ri::map<int, int, double>(share)).item<double>(), 10);
  const auto chosen = [](Value count, Value total, Value weight) { return ri::where(total / count > 1, weight, 0); };
  EXPECT_EQ(ri::sum(rows | ri::map(chosen)).item<double>(), 8);
}

TEST_P(HostAnswer, NorAreAnyThatATemplateMayHaveConverted) {
  const auto rows = ri::zip(of<int>({1, 3}), of<double>({8, 8}));
  const auto half = [](auto count, auto weight) { return decltype(weight)(count) / 2; };
  EXPECT_ERROR(type, ri::sum(rows | ri::map(half)), "ri::div");
  EXPECT_ERROR(
      type,
      ri::eval("s := f(k, x[i])", {{"f", ri::Function(half)}, {"k", of<int>({1}).reshape({})}, {"x", of<double>({8})}}),
      "ri::div");
  EXPECT_EQ(ri::sum(rows | ri::map<int, double>(half)).item<double>(), 2);
  expect_only_typed<double>({3.5}, [](auto v) { return decltype(v)(ri::cast<int>(v)) / 2; });
  expect_only_typed<double>({3.5}, [](auto v) {
    const decltype(v) whole = ri::cast<int>(v);
    return whole / 2;
  });
  // These can only be integers.
  expect_untyped<double>({7.5}, [](auto v) { return ri::cast<int>(v) / 2 + ri::cast<int>(v * v) / ri::cast<int>(v); });
  EXPECT_EQ(ri::sum(rows | ri::map([](Value count, Value) { return count / 2; })).item<int>(), 1);
}

TEST_P(HostAnswer, WhatMayBeUnsignedDoesNotGoNegative) {
  const std::vector<unsigned> naturals{0, 7};
  expect_only_typed(naturals, [](auto v) { return decltype(v)(3) - decltype(v)(5); });
  expect_only_typed(naturals, [](auto v) { return -decltype(v)(1) > decltype(v)(0); });
  expect_only_typed(naturals, [](auto v) { return ~decltype(v)(0) >> 1; });
  expect_only_typed(naturals, [](auto v) { return decltype(v)(1 << 30) * decltype(v)(8) > 0; });
  expect_only_typed(naturals, [](auto v) { return (ri::where(v > 0, decltype(v)(3), decltype(v)(1)) - 2) * 0.5; });
  expect_untyped(naturals, [](auto v) { return v + (decltype(v)(3) - decltype(v)(5) + decltype(v)(4)); });
  expect_only_typed<Byte>({0}, [](auto v) { return decltype(v)(decltype(v)(3) - decltype(v)(5)); });
  expect_untyped<int>({0}, [](auto v) { return decltype(v)(3) - decltype(v)(5); });

  expect_only_typed<int>({-4, 4}, [](auto v) { return v / 2U; });
  expect_only_typed<int>({-4, 4}, [](auto v) { return (v + 1U) - 3; });
  expect_untyped<int>({4, 9}, [](auto v) { return (v - 4U) / 2U; });
  expect_untyped<int>({-4, 4}, [](auto v) { return (v -= 9U) / 2; });
}

TEST_P(HostAnswer, ANumberThatTCannotHoldIsNotReturnedUnwrapped) {
  const auto sentinel = [](auto v) { return v > 0 ? decltype(v)(1) : decltype(v)(-1); };
  expect_only_typed<unsigned>({0, 7}, sentinel);
  expect_untyped<unsigned>({3, 7}, sentinel);
  expect_untyped<int>({0, 7}, sentinel);
  expect_only_typed<Byte>({0, 7}, [](auto v) { return ri::where(v > 0, decltype(v)(300), 0); });
  expect_only_typed<std::int8_t>({0}, [](auto v) { return decltype(v)(decltype(v)(100) + decltype(v)(100)); });

  expect_untyped<Byte>({0, 7}, [](auto v) { return v > 0 ? 300 : -1; });
  expect_untyped<Byte>({0, 7}, [](auto v) { return ri::where(v > 0, 300, -1); });
  expect_untyped<Byte>({0, 7}, [=](auto v) { return sentinel(ri::cast<float>(v)); });
}

TEST_P(HostAnswer, IntegersThatMayBeFloatsDoNotOverflow) {
  expect_only_typed<double>({1}, [](auto v) {
    decltype(v) factorial = 1;
    for (int k = 1; k < 25; ++k) factorial *= k;
    return v * factorial;
  });
  const auto power = [](auto v) {
    return ri::for_loop(0, ri::cast<int>(v), decltype(v)(1), [](auto, auto product) { return product * 4; });
  };
  expect_untyped<double>({3, 31}, power);
  EXPECT_ERROR(arithmetic, untyped<double>({40}, power), "ri::map<double>");
  expect_typed<double>({40}, power);
}

TEST_P(HostAnswer, AFractionDoesNotMeetAnInteger) {
  const auto scaled = [](auto v) { return v * (decltype(v)(7) / 2); };
  EXPECT_ERROR(type, untyped<int>({2}, scaled), "ri::map<int>");
  EXPECT_ERROR(type, untyped<int>({2}, [](auto v) { return decltype(v)(1) / 2; }), "ri::div");
  expect_untyped<int>({3}, [](auto v) { return v * (decltype(v)(6) / 2) / 2; });
  expect_typed<int>({2}, scaled);
  expect_untyped<double>({2}, scaled);
}

TEST_P(HostAnswer, DivisionsThatAreClearStay) {
  expect_untyped<int>({7, -3}, [](auto v) { return half_step(v) + riemann(v) + halvings(v); });
  expect_untyped<float>({7.5}, [](auto v) { return v + ri::cast<int>(v) / 2; });  // NOLINT(*-integer-division)
  expect_untyped<double>({7}, [](auto v) {
    return ri::for_loop(0, 4, v, [](auto i, auto sum) { return sum + ri::div(i, 2) + i * 1.0 / 4; });
  });

  const ri::Array x = of<float>({1, 3, 5, 7}), grid = x.reshape({2, 2});
  const auto transposed = [&](Value i, Value v) { return i / 2 > 0 ? grid(i % 2, i / 2) : v * 0 + x(i / 2); };
  EXPECT_EQ(as_doubles(ri::collect(ri::enumerate(x) | ri::map(transposed))), (std::vector<double>{1, 1, 3, 7}));
  const auto lower_bound = [&](Value v) {
    const auto halve = [&](Value low, Value high) {
      const Value middle = (low + high) / 2;
      return x(middle) < v ? std::tuple{middle + 1, high} : std::tuple{low, middle};
    };
    return std::get<0>(ri::while_loop(std::tuple{0, 4}, [](Value low, Value high) { return low < high; }, halve));
  };
  EXPECT_EQ(untyped<float>({0, 4, 9}, lower_bound), (std::vector<double>{0, 2, 4}));
  const auto [keys, sums] = ri::reduce_by_key(ri::iota(4) | ri::map([](Value i) { return i / 2; }), x, ri::plus);
  EXPECT_EQ(as_doubles(sums), (std::vector<double>{4, 12}));
}

TEST_P(HostAnswer, AWrapThatShowsIsRefused) {
  const std::vector<Byte> bytes{3, 200};
  expect_only_typed(bytes, [](auto v) { return (v + v) / 2; });
  expect_only_typed(bytes, [](auto v) { return v - 10 < 0; });
  expect_only_typed(bytes, [](auto v) { return ~v >> 4; });
  expect_only_typed(bytes, [](auto v) { return -v * 0.5; });
  expect_only_typed(bytes, [](auto v) { return ri::cast<int>(v > 9 ? v * 3 : v + 1); });
  expect_only_typed(bytes, [](auto v) { return ri::for_loop(0, 3, 0, [&](auto, auto sum) { return sum + v; }) / 3; });
  expect_only_typed(bytes, [](auto v) {
    using std::abs;
    return abs(v - 100);
  });
  expect_only_typed<std::int8_t>({-128}, [](auto v) { return v / -1 > 0; });
  expect_only_typed<int>({7}, [](auto v) { return v * 1000000000LL; });
  expect_only_typed<unsigned>({7}, [](auto v) { return v * 1000000000UL % 11; });

  const auto twice = [](auto v) { return v + v; };
  const ri::Function called(twice);
  EXPECT_ERROR(arithmetic, ri::sum(of(bytes) | ri::map(twice)), "400", "uint8");
  EXPECT_ERROR(arithmetic, ri::reduce(of(bytes) | ri::map(twice), ri::maximum), "400");
  EXPECT_ERROR(arithmetic, untyped(bytes, [&](Value v) { return called(v) / 2; }), "400");
  EXPECT_EQ(ri::sum(of(bytes) | ri::map<Byte>(twice)).item<int>(), 406);
  EXPECT_ERROR(arithmetic, support::mapped(called, of(bytes)), "400");
  EXPECT_ERROR(arithmetic, untyped(bytes, called), "400");
  expect_only_typed(bytes, twice);
  expect_only_typed(bytes, [](auto v) { return static_cast<decltype(v)>(v * v + 1); });
}

TEST_P(HostAnswer, AWrapThatIsMeantOrDoesNotHappenStays) {
  const std::vector<Byte> bytes{3, 200};
  expect_untyped<Byte>({3, 100}, [](auto v) { return (v + v) / 2; });
  // A function of Values has no host run, and wraps as the notation does.
  const auto twice = [](Value v) { return v + v; };
  EXPECT_EQ(untyped(bytes, twice), (std::vector<double>{6, 144}));
  EXPECT_EQ(ri::eval("s := f(x[1]) ÷ 2", {{"f", ri::Function(twice)}, {"x", of(bytes)}}).item<int>(), 72);
  EXPECT_EQ(ri::reduce(of<Byte>({200, 200}), [](auto a, auto b) { return a + b; }).item<int>(), 144);
  EXPECT_EQ(ri::Function([](auto v) { return v + v; })(Byte{200}), 144);
  expect_untyped(bytes, [](auto v) { return ri::cast<Byte>(v + v) / 2; });
  expect_untyped(bytes, [](auto v) { return ((v + v) & 127) >> 1; });
  expect_untyped(bytes, [](auto v) { return (v += 100) / 2; });
  expect_untyped<unsigned>({1, 4000000000}, [](auto v) { return (v * 2654435761U + 1) >> 7; });
}

TEST_P(HostAnswer, TypedNumbersConvertAsInCpp) {
  expect_typed<Byte>({0, 200}, [](auto v) { return v > 9 ? -v : v; });
  expect_typed<int>({-1, 9}, [](auto v) { return v > 0 ? v * 0.5 : v; });
  expect_typed<int>({-1, 9}, [](auto v) { return v / 2U + (ri::cast<unsigned>(v) < 5L); });
  expect_typed<short>({-7, 25000}, [](auto v) {
    decltype(v) w = v * 3;
    w *= 1.5;
    const auto old = w++;
    return (old << 2) + w % 5 + !v;
  });
  expect_typed<float>({16777216}, [](auto v) { return v + 1.0; });
  expect_typed<float>({2}, [](auto v) { return v * ri::pi; });
  expect_typed<int>({3}, [](auto v) {
    using std::pow, std::sqrt;
    return pow(v, 2) / 2 + sqrt(v + 1) + ri::pow(v, 2) / 2 + ri::min(v, 2.5);  // NOLINT(*-integer-division)
  });
  expect_typed<float>({-0.75, 3}, [](auto v) {
    const bool negative = v < 0;
    return negative ? ri::modf(v).first : ri::ldexp(v, 2) + ri::frexp(v).first + std::max(v, decltype(v)(4));
  });
  expect_typed<std::int8_t>({5}, [](auto v) {
    using T = decltype(v);
    using Limits = std::numeric_limits<T>;
    static_assert(Limits::is_integer && Limits::digits == 7);
    constexpr T third = T(100) / T(3);
    T total = 0;
    for (T k = 0; k < third; ++k) total += v;
    return total + Limits::max() - Limits::min();
  });
}

TEST_P(HostAnswer, ACountThatMayWrapInTIsRefused) {
  const auto choices = []<class T>(T v) {
    T count = 0;
    for (int k = 1; k <= 3; ++k) count += ri::where(v > k, T(100), T(0));
    return count;
  };
  const auto branches = []<class T>(T v) {
    T count = 0;
    for (int k = 1; k <= 3; ++k) {
      if (v > k) count += 100;
    }
    return count / 2;
  };
  const auto truths = []<class T>(T v) {
    T count = 0;
    for (int k = 1; k <= 3; ++k) count += (v > k) * 100;
    return count > 50;
  };
  const auto steps = []<class T>(T v) { return ri::for_loop(0, v, T(0), [](auto, T count) { return T(count + 70); }); };
  const auto expect_refused_past_255 = [](auto f) {
    expect_untyped<Byte>({0, 3}, f);
    expect_only_typed<Byte>({4}, f);
  };
  expect_refused_past_255(choices);
  expect_refused_past_255(branches);
  expect_refused_past_255(truths);
  expect_refused_past_255(steps);
  expect_untyped<int>({4}, steps);
  expect_untyped<Byte>({4}, [](auto v) { return ri::where(v > 1, 300, 0) + ri::where(v > 2, 300, 0); });
  expect_untyped<Byte>({4}, [](auto v) {
    return ri::for_loop(0, 1000, 0L, [&](auto i, auto count) { return count + ri::where((i + 1) % 7 < v, 1, 0); });
  });
}

TEST_P(HostAnswer, AChoiceDoesNotNarrowItsNumber) {
  const auto run = [&](auto f) { ri::collect(of<Byte>({1}) | ri::map<Byte>(f)); };
  EXPECT_ERROR(type, run([](auto v) { return v > 5 ? v : 300; }), "ri::where");
  EXPECT_ERROR(type, run([](auto v) { return (v > 0 ? v : 1.0) / 2; }), "ri::where");
  expect_typed<Byte>({1}, [step = 300, scale = 2.7](auto v) {
    const decltype(v) wrapped = step, truncated = scale;
    return v * truncated + wrapped;
  });
  expect_typed<Byte>({1}, [](auto v) { return ri::where(v > 5, v, 300) + decltype(v)(300); });
}

TEST_P(HostAnswer, AnyFunctionCanBeTyped) {
  const ri::Array bytes = of<Byte>({200, 100});
  const auto mean = [](auto a, auto b) { return (a + b) / 2; };
  const ri::Function function(ri::typed<Byte>(mean));
  EXPECT_EQ(ri::eval("s := f(x[0], x[1])", {{"f", function}, {"x", bytes}}).item<int>(), 150);
  EXPECT_EQ(ri::reduce(bytes, ri::typed<Byte>(mean)).item<int>(), 150);
  EXPECT_EQ(ri::sum(ri::zip(bytes, bytes) | ri::map<Byte, double>(mean)).item<double>(), 300);
  EXPECT_EQ(ri::count(bytes | ri::filter<Byte>([](auto v) { return v * 2 > 255; })).item<int>(), 1);
  ri::for_each<Byte>(bytes, [](auto& v) { v = (v + v) / 4; });
  EXPECT_EQ(bytes.to_vector<Byte>(), (std::vector<Byte>{100, 50}));
}

TEST_P(HostAnswer, AThrowIsACheck) {
  const auto root = [](auto v) {
    if (v < 0) throw std::domain_error("below zero");
    if (v > 100) throw std::out_of_range("too large");
    return ri::sqrt(v);
  };
  expect_untyped<double>({4, 9}, root);
  expect_typed<double>({4, 9}, root);
  EXPECT_ERROR(arithmetic, untyped<double>({4, -1}, root), "below zero");
  EXPECT_ERROR(bounds, untyped<double>({400}, root), "too large");

  const ri::Function called(root), require_positive([](Value v) {
    if (v <= 0) throw "not positive";
  });
  const auto validated = [&](Value v) { return require_positive(v), 1; };
  EXPECT_EQ(untyped<double>({4}, validated), std::vector{1.0});
  EXPECT_ERROR(arithmetic, untyped<double>({-4}, validated), "not positive");
  EXPECT_EQ(
      as_doubles(
          ri::value_and_grad("s := f(x[i])", {{"f", called}, {"x", of<double>({4})}}, {"x"}).gradients.at("x"))[0],
      0.25);
  EXPECT_ERROR(arithmetic, support::mapped(called, of<double>({-4})), "below zero");
  EXPECT_THROW(untyped<int>({1}, [](Value) -> Value { throw std::length_error("always"); }), std::length_error);
}

TEST_P(HostAnswer, AThrowEndsLoops) {
  const auto descend = [](auto v) {
    const auto step = [](auto n, auto steps) {
      if (steps == 50) throw std::runtime_error("no end in sight");
      return std::tuple{n - 1, steps + 1};
    };
    return std::get<1>(ri::while_loop(std::tuple{v, 0}, [](auto n, auto) { return n != 0; }, step));
  };
  expect_untyped<double>({0, 7}, descend);
  EXPECT_ERROR(arithmetic, untyped<double>({7, 0.5}, descend), "no end in sight");

  const ri::Array x = of<int>({1, 2});
  const auto below = [&](int limit) {
    ri::for_each(x, [&](Value v) {
      if (v >= limit) throw std::invalid_argument("at the limit");
    });
  };
  const auto none_above = [&](int limit) {
    ri::for_each(x | ri::filter([&](Value v) { return v > limit; }), [](Value) { throw std::runtime_error("found"); });
  };
  below(3);
  none_above(3);
  EXPECT_ERROR(arithmetic, below(2), "at the limit");
  EXPECT_ERROR(arithmetic, none_above(1), "found");
}

struct Particle {
  Value mass, speed;
};

TEST_P(HostAnswer, WritesThroughReferencesStore) {
  const ri::Array x = of<int>({1, 2}), y = of<int>({0, 0});
  const auto expect = [&](const std::vector<int>& in_x, const std::vector<int>& in_y) {
    EXPECT_EQ(x.to_vector<int>(), in_x);
    EXPECT_EQ(y.to_vector<int>(), in_y);
  };
  ri::for_each(x, [](auto& v) { v += 1; });
  ri::for_each(ri::zip(x, y), [](auto&& a, auto&& b) { b = a * 2; });
  expect({2, 3}, {4, 6});
  ri::for_each(ri::zip(x, y), [](Value& a, Value& b) { std::swap(a, b); });
  expect({4, 6}, {2, 3});
  ri::for_each(ri::zip(x, y), [](Value copy, Value&& b) { b = ++copy; });
  ri::for_each(x | ri::map([](Value v) { return v; }), [](auto&& copy) { copy = 0; });
  expect({4, 6}, {5, 7});
  ri::for_each(x | ri::filter([](Value v) { return v > 4; }), [](auto& v) { v = -v; });
  ri::for_each(ri::zip(x, y), [](auto& both) {
    if (std::get<0>(both) > 0) std::get<1>(both)--;
  });
  expect({4, -6}, {4, 7});
  ri::for_each(ri::enumerate(x), [&](Value i, Value& v) {
    v = 1;
    x(i) += 1;
    y(i) = v;
  });
  expect({2, 2}, {2, 2});

  const ri::Array records = ri::from_fields({{"mass", x}, {"speed", y}});
  ri::for_each(records, [](Particle& one) { one.speed *= one.mass; });
  ri::for_each(records, [](auto& one) { one.field("mass") += one.field("speed"); });
  expect({6, 6}, {4, 4});
  EXPECT_ERROR(trace, ri::for_each(x, [](auto& v) { ri::for_loop(0, 3, [&](Value) { v += 1; }); }), "loop's state");
}

TEST_P(HostAnswer, StateOutsideABodyIsRefused) {
  const ri::Array y = of<long>({0, 0, 0});
  const auto store = [&](auto f) { ri::for_each(ri::iota(3), [&](Value i) { y(i) = f(i); }); };
  const auto own_array = [&](Value i) {
    const ri::Array total = ri::zeros<long>({1}, device());
    total(0) += i;
    return total(0);
  };
  const auto counted = [](Value n) {
    std::vector<Value> counts(1);
    ri::for_loop(0, n, [&](Value) { counts[0] += 1; });
    return counts[0];
  };
  const auto flagged = [](Value n) {
    Value entered = false;
    ri::for_loop(0, n, [&](Value) { entered = true; });
    return entered;
  };
  ri::Philox philox(1);
  std::mt19937 twister(1);
  EXPECT_ERROR(trace, store(own_array), "outside");
  EXPECT_ERROR(trace, store(counted), "loop's state");
  EXPECT_ERROR(trace, store(flagged), "loop's state");
  EXPECT_ERROR(trace, store([&](Value) { return philox(); }), "Philox rng(seed, i");
  EXPECT_ERROR(trace, store([&](Value) { return twister(); }), "Philox rng(seed, i");

  Value scratch;
  store([&](Value i) { return (scratch = i * 2) + of<long>({5, 6, 7})(i) + ri::Philox(1).integer(0, 1); });
  EXPECT_EQ(y.to_vector<long>(), (std::vector<long>{5, 8, 11}));
}

TEST_P(HostAnswer, ACapturedArgumentIsThatArgument) {
  const ri::Array x = of<double>({5, 2}), other = x.copy();
  const ri::Function square("square", [x](Value i) { return x(i) * x(i); }), outer([&](Value i) { return square(i); });
  const ri::Kernel total("s := f(i) + x[i]");
  const auto gradient = [&](const ri::Array& given) {
    return total.value_and_grad({{"x", given}, {"f", outer}}, {"x"}).gradients.at("x").to_vector<double>();
  };
  EXPECT_EQ(gradient(x), (std::vector<double>{11, 5}));
  EXPECT_EQ(gradient(other), (std::vector<double>{1, 1}));
  EXPECT_EQ(gradient(x), (std::vector<double>{11, 5}));
  EXPECT_EQ(
      as_doubles(
          ri::value_and_grad("s := f(i) (i in axes(x,0))", {{"x", x}, {"f", square}}, {"x"}).gradients.at("x"))[1],
      4);

  const ri::Kernel mirror("x[i] = f(1 - i)");
  mirror.run({{"x", other}, {"f", outer}});
  mirror.run({{"x", x}, {"f", outer}});
  EXPECT_EQ(other.to_vector<double>(), (std::vector<double>{4, 25}));
  EXPECT_EQ(x.to_vector<double>(), (std::vector<double>{4, 25}));
  ri::Options overridden;
  overridden.overrides.replace("square", device().target(), ri::int64, [](Value) { return 0; });
  EXPECT_ERROR(type, mirror.with(overridden).run({{"x", x}, {"f", outer}}), "square", "as arguments");
}

TEST_P(HostAnswer, ACapturedViewIsPartOfItsArgument) {
  const ri::Array whole = of<double>({1, 2, 3, 4, 5, 6}), x = whole.reshape({2, 3}),
                  column = x.col(1).slice(0, 1, -1, -1);
  const ri::Function weighted([&](Value i) { return column(i) * (i + 10); });
  const auto gradient = [&](const char* text, const ri::Array& given) {
    return as_doubles(ri::value_and_grad(text, {{"x", given}, {"f", weighted}}, {"x"}).gradients.at("x"));
  };
  EXPECT_EQ(gradient("s := f(i) + x[i,0]", x), (std::vector<double>{1, 11, 0, 1, 10, 0}));
  EXPECT_EQ(gradient("s := f(i) (i in 0:2)", x), (std::vector<double>{0, 11, 0, 0, 10, 0}));
  EXPECT_ERROR(name, gradient("s := f(i) (i in 0:2)", x.copy()), "never uses");
  EXPECT_ERROR(type, gradient("s := f(i) + x[i]", whole.slice(0, 0, 2)), "only some", "copy()");
}

TEST_P(HostAnswer, NoPathIsOneThatDataCannotTake) {
  const auto sorted = [](auto v) {
    std::vector numbers{v, v * v, 3 - v, decltype(v)(1.5)};
    auto middle = numbers;
    std::nth_element(middle.begin(), middle.begin() + 2, middle.end());
    std::sort(numbers.begin(), numbers.end());
    return middle[2] * 100 + numbers[0] + numbers[3] * 10;
  };
  expect_untyped<double>({-2, 0.5, 1, 1.5, 4}, sorted);
  expect_typed<double>({-2, 0.5, 1, 1.5, 4}, sorted);

  int impossible = 0;
  const auto reasoned = [&](auto v) {
    const auto w = v * v;
    if (v < v || (v < w && w < v) || (v > 5 && v < 3) || (v == w && w < 7 && v > 8)) ++impossible;
    if (((v > 0) & (w > 9)) && !(v > 0)) ++impossible;
    if (((v < -4) | (v > 4)) && v == 3) ++impossible;
    return v < w ? 1 : v >= w ? 2 : 3;
  };
  expect_untyped<double>({0.5, 2, NAN}, reasoned);
  const auto looked_up = [](auto v) {
    if (v < 0 || v > 3) return -1;
    std::size_t k = 0;
    while (v != static_cast<int>(k)) ++k;
    return std::array{7, 8, 9, 10}[k];
  };
  expect_untyped<int>({-1, 0, 3, 4}, looked_up);
  EXPECT_EQ(impossible, 0);
}

TEST_P(HostAnswer, AnOverrideNeedsAFunctionOfItsName) {
  const ri::Array x = of<double>({1});
  const auto total = [&](const char* name, auto f) {
    ri::Overrides mine;
    mine.replace(name, device().target(), ri::float64, [](Value v) { return 1 + v; });
    return ri::sum(x | ri::map(f), {.overrides = mine}).template item<double>();
  };
  EXPECT_ERROR(name, total("epx", [](Value v) { return ri::exp(v); }), "epx");
  EXPECT_EQ(total("log", [](Value v) { return v; }), 1);
  EXPECT_EQ(total("made_late", [](Value v) { return ri::Function("made_late", [](Value w) { return w; })(v); }), 2);
}

}  // namespace
