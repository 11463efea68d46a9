// Native branches, loops, and structures in and out.
#include <ricci/control.hpp>

#include "support.hpp"

namespace {

using ri::Value;
using support::expect_as_on_host;
using support::mapped;
using support::vector_on;

const std::vector<double> samples{-3, -1, -0.5, 0, 0.25, 1, 2, 8};

DEVICE_SUITE(Branches);

TEST_P(Branches, NativeFormsAllWork) {
  expect_as_on_host(
      device(),
      [](auto v) -> decltype(v) {
        if (v == 0) return 42;
        if (v < -2 || !(v < 4)) return -v;
        auto w = v > 0 && v <= 1 ? v * 3 : v - 5;
        if (w > 1) w += 0.5;
        return w;
      },
      samples);
}

TEST_P(Branches, AnArmNotTakenRaisesNoError) {
  expect_as_on_host<int>(device(), [](auto v) { return v != 0 ? 60 / v : v; }, {0, 3, -7});
  const ri::Array chosen =
      mapped([](Value v) { return ri::where(v != 0, 60 / v, -1); }, vector_on<int>(device(), {0, 3}));
  EXPECT_EQ(chosen.to_vector<int>(), (std::vector{-1, 20}));
}

TEST_P(Branches, AKnownConditionDoesNotFork) {
  int runs = 0;
  const auto repeated = [&](Value v) {
    ++runs;
    Value total = 0;
    for (int k = 0; k < 40; ++k) total += v > 0 ? 1 : !(v > 0) ? 2 : 100;
    return total + v;
  };
  EXPECT_EQ(mapped(repeated, vector_on<int>(device(), {1, -1})).to_vector<int>(), (std::vector{41, 79}));
  EXPECT_EQ(runs, 2);
}

TEST_P(Branches, PathsDoNotMultiplyAcrossFunctions) {
  const auto step = [](auto v) { return v > 10 ? v - 7 : v + 3; };
  const ri::Function traced_step(step);
  double wanted = 1;
  for (int k = 0; k < 30; ++k) wanted = step(wanted);
  const auto chain = [&](Value v) {
    for (int k = 0; k < 30; ++k) v = traced_step(v);
    return v;
  };
  EXPECT_EQ(mapped(chain, vector_on<double>(device(), {1})).item<double>(), wanted);
}

DEVICE_SUITE(Loops);

TEST_P(Loops, AWhileLoopRunsAsLongAsItsData) {
  const auto collatz_steps = [](auto start) {
    const auto [last, steps] = ri::while_loop(
        std::tuple{start, 0}, [](auto state) { return std::get<0>(state) != 1; },
        [](auto state) {
          auto [n, count] = state;
          return std::tuple{n % 2 == 0 ? n / 2 : 3 * n + 1, count + 1};
        });
    return steps * last;
  };
  EXPECT_EQ(collatz_steps(27), 111);
  expect_as_on_host<std::int64_t>(device(), collatz_steps, {1, 6, 27, 97});
}

TEST_P(Loops, AWeakStartTakesTheTypeOfTheStep) {
  const auto series = [](auto v) {
    return ri::for_loop(0, 5, 0, [&](auto k, auto total) { return total * 2 + v * k; });
  };
  expect_as_on_host<float>(device(), series, {0.5F, -3});
}

TEST_P(Loops, NestWithBoundsFromData) {
  const auto triangle = [](auto n) {
    return ri::for_loop(0, n, n, [](auto i, auto outer) {
      return ri::for_loop(i, 4, outer, [&](auto j, auto inner) { return i < j ? inner + j : inner; });
    });
  };
  expect_as_on_host<std::int64_t>(device(), triangle, {-2, 0, 1, 3, 9});
}

struct Interval {
  Value low, high;
};

TEST_P(Loops, AggregatesAndArraysPassInAndOut) {
  const ri::Function ordered([](Value a, Value b) { return a < b ? Interval{a, b} : Interval{b, a}; });
  const ri::Function width(
      [](Interval span, std::array<Value, 2> weights) { return span.high * weights[0] - span.low * weights[1]; });
  const auto f = [&](Value v) {
    const Interval halved = ri::for_loop(0, 2, ordered.call<Interval>(v, 4), [](Value, Interval span) {
      return Interval{span.low, (span.low + span.high) / 2};
    });
    return width(halved, std::array{10, 1});
  };
  EXPECT_EQ(mapped(f, vector_on<float>(device(), {0, 12})).to_vector<float>(), (std::vector<float>{10, 56}));
}

ri::Array traced(const ri::Function& f) { return mapped(f, vector_on<double>(ri::reference(), {3})); }

TEST(Untraceable, ANativeLoopOnDataNamesTheRemedy) {
  const auto halving = [](Value v) {
    while (v > 1) v = v / 2;
    return v;
  };
  const auto breaking = [](Value v) {
    for (;; v = v / 2) {
      if (v < 1) return v;
    }
  };
  const auto stuck = [](Value v) {
    while (v > 1) {
    }
    return v;
  };
  EXPECT_ERROR(limit, traced(halving), "while_loop", "4096");
  EXPECT_ERROR(limit, traced(breaking), "while_loop");
  EXPECT_ERROR(limit, traced(stuck), "while_loop", "100000");
  EXPECT_ERROR(trace,
               traced([](Value v) { return ri::while_loop(v, [](Value) { return true; }, [](Value s) { return s; }); }),
               "never end");
}

TEST(Untraceable, TooManyPathsOrNodes) {
  const auto forking = [](Value v) {
    int count = 0;
    for (int k = 0; k < 13; ++k) count += v * k > 1 ? 1 : 0;
    return Value(count);
  };
  EXPECT_ERROR(limit, traced(forking), "4097", "4096", "where");
  const auto endless = [](Value v) {
    for (std::int64_t k = 0; k < 10'000'000'000; ++k) v = v * v;
    return v;
  };
  EXPECT_ERROR(limit, traced(endless), "1000000", "for_loop");
}

TEST(Untraceable, AnEscapedValue) {
  Value kept;
  traced([&](Value v) { return kept = v + 1; });
  EXPECT_ERROR(trace, kept + 1, "Value");
  EXPECT_ERROR(trace, traced([&](Value v) { return v + kept; }), "outside", "Return it");
  const auto from_a_loop = [&](Value v) {
    ri::for_loop(0, 3, v, [&](Value, Value state) { return kept = state * 2; });
    return kept;
  };
  EXPECT_ERROR(trace, traced(from_a_loop), "outside");
}

TEST(Untraceable, AReplayThatTakesAnotherCourse) {
  int runs = 0;
  EXPECT_ERROR(trace, traced([&](Value v) { return v > ++runs ? v : -v; }), "another course");
  runs = 0;
  EXPECT_ERROR(trace, traced([&](Value v) { return ++runs == 1 && v > 0 ? v : -v; }), "another course");
}

TEST(Untraceable, PathsThatGiveDifferentStructures) {
  const ri::Function pair([](Value v) { return std::pair{v, v}; });
  EXPECT_ERROR(type, traced([&](Value v) { return v > 0 ? pair(v) : v; }), "no common type");
}

TEST(Untraceable, Recursion) {
  const ri::Function* self = nullptr;
  const ri::Function factorial("factorial", [&](Value n) { return n < 1 ? 1 : n * (*self)(n - 1); });
  self = &factorial;
  EXPECT_ERROR(trace, traced(factorial), "factorial", "calls itself");
}

}  // namespace
