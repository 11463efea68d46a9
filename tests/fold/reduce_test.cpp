// Folds to one value, and the searches.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

#include <ricci/math.hpp>

#include "fold/samples.hpp"

namespace {

using namespace samples;
using ri::Value;

constexpr float infinity = std::numeric_limits<float>::infinity(),
                not_a_number = std::numeric_limits<float>::quiet_NaN();

DEVICE_SUITE(Reduce);

TEST_P(Reduce, AgreesWithSequentialCode) {
  for (const std::int64_t count : lengths(device())) {
    const Ints data = integers(count, -1000, 1000, static_cast<unsigned>(count));
    const ri::Array x = on(device(), data);
    std::int64_t squares = 0;
    for (const int v : data) squares += v * v % 3 == 1 ? v * v : 0;
    EXPECT_EQ(
        number(ri::sum(x | ri::map([](auto v) { return v * v; }) | ri::filter([](auto v) { return v % 3 == 1; }))),
        squares);
    const auto [low, high] = ri::extrema(x);
    EXPECT_EQ(number(low), *std::min_element(data.begin(), data.end()));
    EXPECT_EQ(number(high), *std::max_element(data.begin(), data.end()));
    EXPECT_EQ(number(ri::argmin(x)), std::min_element(data.begin(), data.end()) - data.begin());
  }
}

TEST_P(Reduce, KeepsTheOrderOfOperands) {
  for (const std::int64_t count : lengths(device())) {
    const Digits digits(count);
    Digits::Pair expected{5, 1};
    for (std::size_t k = 0; k < digits.x.size(); ++k) expected = append(expected, digits[k]);
    const auto [x, g] = ri::reduce(digits.source(device()), append, std::tuple{5, 1});
    EXPECT_EQ(Digits::Pair(x.item<std::uint32_t>(), g.item<std::uint32_t>()), expected) << count;
  }
}

TEST_P(Reduce, WalksAnyLayoutInRowMajorOrder) {
  const std::int64_t rows = many(device()) / 37;
  const Digits digits(rows * 37);
  const auto turned = [&](const auto& data) { return on(device(), data).reshape({37, rows}).transpose(); };
  Digits::Pair expected{0, 1};
  for (std::int64_t k = 0; k < rows * 37; ++k) {
    expected = append(expected, digits[static_cast<std::size_t>(k % 37 * rows + k / 37)]);
  }
  const auto [x, g] = ri::reduce(ri::zip(turned(digits.x), turned(digits.g)), append);
  EXPECT_EQ(Digits::Pair(x.item<std::uint32_t>(), g.item<std::uint32_t>()), expected);
}

TEST_P(Reduce, UsesInitOnce) {
  const ri::Options options{.device = device()};
  const std::int64_t count = many(device());
  EXPECT_EQ(number(ri::reduce(ri::iota(1, 11), ri::plus, 100, options)), 155);
  EXPECT_EQ(number(ri::reduce(ri::iota(count), std::plus<>(), 100, options)), count * (count - 1) / 2 + 100);
  EXPECT_EQ(number(ri::reduce(ri::iota(1, 11), ri::plus, ri::array<int>({}, {7}, device()))), 62);
}

TEST_P(Reduce, HandsAReducerOnlyTheInput) {
  // Any made-up operand, such as 0, would be an arithmetic error, and would stay in the result.
  const auto guarded = [](auto a, auto b) { return ri::max(a, b) + 0 * (1 / a + 1 / b); };
  const Ints data = integers(many(device()), -9000, -2);
  const ri::Array x = on(device(), data);
  const auto odd = [](auto v) { return v % 2 != 0; };
  int expected = -9000;
  for (const int v : data) expected = odd(v) ? std::max(expected, v) : expected;
  EXPECT_EQ(number(ri::reduce(x | ri::filter(odd), guarded)), expected);
  EXPECT_EQ(number(ri::reduce(x, [](auto first, auto) { return first; })), data.front());
  EXPECT_EQ(number(ri::reduce(x, [](auto, auto last) { return last; })), data.back());
}

TEST_P(Reduce, TakesLibraryFunctionsAndNames) {
  const ri::Array x = on(device(), Ints{84, 36, 120, 18});
  EXPECT_EQ(number(ri::reduce(x, [](auto a, auto b) { return ri::gcd(a, b); }, 0)), 6);
  const auto [total, either, average] = ri::reduce(x, ri::tee(ri::plus, ri::bit_or, ri::reducer("mean")));
  EXPECT_EQ(number(total), 258);
  EXPECT_EQ(number(either), 84 | 36 | 120 | 18);
  EXPECT_EQ(average.item<double>(), 64.5);
  EXPECT_ERROR(name, ri::reduce(x, ri::reducer("maxx")), "maxx", "did you mean max");
}

struct Moments {
  Value count, mean, squares;
};

TEST_P(Reduce, AccumulatesAggregates) {
  const Ints data = integers(many(device()), 0, 100);
  const auto merge = [](const Moments& a, const Moments& b) {
    const Value count = a.count + b.count, gap = b.mean - a.mean;
    return Moments{count, a.mean + gap * b.count / count,
                   a.squares + b.squares + gap * gap * a.count * b.count / count};
  };
  const auto [count, mean, squares] =
      ri::reduce(on(device(), data) | ri::map([](auto v) { return Moments{1.0, ri::cast<double>(v), 0.0}; }), merge);
  const double expected_mean = std::accumulate(data.begin(), data.end(), 0.0) / static_cast<double>(data.size());
  double expected_squares = 0;
  for (const int v : data) expected_squares += (v - expected_mean) * (v - expected_mean);
  EXPECT_EQ(count.item<double>(), static_cast<double>(data.size()));
  EXPECT_NEAR(mean.item<double>(), expected_mean, 1e-10);
  EXPECT_NEAR(squares.item<double>() / expected_squares, 1, 1e-10);
}

TEST_P(Reduce, FollowsTheNotationsTypes) {
  const ri::Array bytes = ri::full<std::int8_t>({1000}, 100, device());
  EXPECT_EQ(ri::sum(bytes).dtype(), ri::int64);
  EXPECT_EQ(number(ri::sum(bytes)), 100'000);
  EXPECT_EQ(ri::mean(bytes | ri::filter([](auto v) { return v > 0; })).item<double>(), 100);
  const ri::Array halves = ri::sum(ri::full<ri::Float16>({5000}, 1.0, device()));
  EXPECT_EQ(halves.dtype(), ri::float16);
  EXPECT_EQ(halves.item<float>(), 5000);
  using Complex = std::complex<float>;
  EXPECT_EQ(ri::prod(on(device(), std::vector<Complex>{{1, 2}, {3, 4}})).item<Complex>(), Complex(-5, 10));
  EXPECT_NEAR(ri::logsumexp(ri::full<float>({1000}, 500, device())).item<float>(), 500 + std::log(1000.0), 1e-4);
}

TEST_P(Reduce, GivesTheSameBitsOnEveryRun) {
  const ri::Array x = on(device(), integers(many(device()), -100'000, 100'000));
  const auto terms = x | ri::map([](auto v) { return ri::cast<float>(v) * 0.37F; });
  const float total = ri::sum(terms).item<float>();
  const std::vector<float> prefixes = ri::scan(terms, ri::plus).to_vector<float>();
  for (const int threads : {0, 1, 2, 3}) {
    EXPECT_EQ(ri::sum(terms, {.threads = threads}).item<float>(), total);
    EXPECT_TRUE(ri::scan(terms, ri::plus, {.threads = threads}).to_vector<float>() == prefixes);
  }
}

TEST_P(Reduce, FoldsNothingAsTheNotationDoes) {
  const ri::Array none = ri::zeros<float>({0}, device());
  EXPECT_EQ(ri::sum(none).item<float>(), 0);
  EXPECT_EQ(ri::sum(none).device(), device());
  EXPECT_EQ(ri::prod(none).item<float>(), 1);
  EXPECT_TRUE(std::isnan(ri::mean(none).item<float>()));
  EXPECT_EQ(ri::logsumexp(none).item<float>(), -infinity);
  EXPECT_EQ(ri::reduce(none, ri::maximum, 3).item<float>(), 3);
  EXPECT_EQ(number(ri::count(none)), 0);
  EXPECT_EQ(number(ri::find_first(none)), -1);
  EXPECT_TRUE(!ri::any(none) && ri::all(none) && ri::is_sorted(none));
  EXPECT_ERROR(shape, ri::reduce(none, ri::maximum), "max of 0 elements", "start value");
  EXPECT_ERROR(shape, ri::findmin(none), "0 elements");
  const auto filtered_away = ri::zeros<float>({many(device())}, device()) | ri::filter([](auto v) { return v > 0; });
  EXPECT_ERROR(shape, ri::reduce(filtered_away, ri::minimum), "min of 0 elements");
}

TEST_P(Reduce, LeaksNoFiniteIdentity) {
  const ri::Array lows = ri::full<float>({many(device())}, -infinity, device());
  const auto [low, high] = ri::extrema(lows);
  EXPECT_EQ(low.item<float>(), -infinity);
  EXPECT_EQ(high.item<float>(), -infinity);
  const auto [value, at] = ri::findmax(lows);
  EXPECT_EQ(value.item<float>(), -infinity);
  EXPECT_EQ(number(at), 0);
}

TEST_P(Reduce, FindsTheFirstTieOrNaN) {
  std::vector<float> data(static_cast<std::size_t>(many(device())), 1);
  const std::size_t third = data.size() / 3;
  data[third] = data[third + 1] = data[2 * third] = data.back() = 9;
  const auto [value, at] = ri::findmax(on(device(), data));
  EXPECT_EQ(value.item<float>(), 9);
  EXPECT_EQ(number(at), third);
  data[2 * third + 5] = data[data.size() - 2] = not_a_number;
  const auto [nan, nan_at] = ri::findmax(on(device(), data));
  EXPECT_TRUE(std::isnan(nan.item<float>()));
  EXPECT_EQ(number(nan_at), 2 * third + 5);
}

TEST_P(Reduce, CountsPositionsInTheSequence) {
  const ri::Array x = on(device(), Ints{4, -7, 2, -1, 9, 3});
  const auto positive = x | ri::filter([](auto v) { return v > 0; });
  EXPECT_EQ(number(ri::argmax(x.with_origin({-2}))), 2);
  EXPECT_EQ(number(ri::argmax(x.reshape({2, 3}).transpose())), 3);
  EXPECT_EQ(number(ri::argmax(positive)), 2);
  EXPECT_EQ(number(ri::find_first(positive, [](auto v) { return v == 3; })), 3);
  EXPECT_EQ(number(ri::find_first(x.with_origin({-2}), [](auto v) { return v > 50; })), -3);
  EXPECT_EQ(longs(ri::find_all(positive, [](auto v) { return v < 4; })), (Longs{1, 3}));
}

TEST_P(Reduce, SearchesAgreeWithSequentialCode) {
  const std::int64_t count = device() == ri::reference() ? 70'001 : many(device());
  const Ints data = integers(count, 0, static_cast<int>(count / 2));
  const ri::Array x = on(device(), data);
  for (const int wanted : {data.front(), data[data.size() / 2], data.back(), -5}) {
    const auto matches = [wanted](auto v) { return v == wanted; };
    Longs expected;
    for (std::size_t k = 0; k < data.size(); ++k) {
      if (matches(data[k])) expected.push_back(static_cast<std::int64_t>(k));
    }
    EXPECT_EQ(longs(ri::find_all(x, matches)), expected);
    EXPECT_EQ(number(ri::find_first(x, matches)), expected.empty() ? -1 : expected.front());
    EXPECT_EQ(number(ri::find_last(x, matches)), expected.empty() ? -1 : expected.back());
    EXPECT_EQ(ri::any(x, matches).item<bool>(), !expected.empty());
  }
}

TEST_P(Reduce, TellsWhetherASourceIsSorted) {
  Ints data = integers(many(device()), 0, 1000);
  std::sort(data.begin(), data.end());
  EXPECT_TRUE(ri::is_sorted(on(device(), data)));
  EXPECT_FALSE(ri::is_sorted(on(device(), data), std::greater<>()));
  data.back() = 5;
  EXPECT_FALSE(ri::is_sorted(on(device(), data)));
}

TEST_P(Reduce, SearchesStopEarly) {
  const ri::Options options{.device = device()};
  const auto endless = ri::iota(std::int64_t{1} << 60);
  EXPECT_EQ(number(ri::find_first(endless, [](auto i) { return i * i > 1'000'000; }, options)), 1001);
  EXPECT_EQ(number(ri::find_last(
                endless, [](auto i) { return i % 1000 == 0; }, options)),
            (std::int64_t{1} << 60) / 1000 * 1000);
  EXPECT_FALSE(ri::all(endless, [](auto i) { return i < 99; }, options));
  EXPECT_EQ(longs(ri::collect(endless | ri::filter([](auto i) { return i % 7 == 3; }) | ri::take(3), options)),
            (Longs{3, 10, 17}));
}

TEST_P(Reduce, IndexesPastThirtyTwoBits) {
  if (device() == ri::reference()) GTEST_SKIP() << "too long for the interpreter";
  const std::int64_t count = (std::int64_t{1} << 32) + 5;
  const auto [total, last] = ri::reduce(ri::iota(count) | ri::map([](auto i) { return i >> 30; }),
                                        ri::tee(ri::plus, ri::bit_or), {.device = device()});
  EXPECT_EQ(number(total), (std::int64_t{6} << 30) + std::int64_t{4} * 5);
  EXPECT_EQ(number(last), 7);
  EXPECT_EQ(longs(ri::find_all(ri::iota(count), [=](auto i) { return i >= count - 2; }, {.device = device()})),
            (Longs{count - 2, count - 1}));
}

}  // namespace
