// The folds of ricci/order.hpp, beside the standard library's algorithms.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include <ricci/ricci.hpp>

#include "fold/samples.hpp"
#include "support/dice.hpp"

namespace {

using namespace samples;

template <class T, class Less>
Longs stable_order(const std::vector<T>& data, std::int64_t row_length, Less less) {
  Longs order(data.size());
  for (std::int64_t first = 0; first < std::ssize(data); first += row_length) {
    const auto row = order.begin() + first;
    std::iota(row, row + row_length, 0);
    std::stable_sort(row, row + row_length, [&](auto a, auto b) { return less(data[first + a], data[first + b]); });
  }
  return order;
}

DEVICE_SUITE(Order);

TEST_P(Order, AgreesWithStableSortOnRandomShapesAndRanks) {
  support::Dice dice(20);
  const auto nan_last = [](float a, float b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  for (int round = 0; round < 12; ++round) {
    const std::int64_t points = many(device()) / 4;
    const std::int64_t length = 1 + dice.between(points / 2, points - 1) / (std::int64_t{1} << 3 * round / 2);
    const std::int64_t rows = points / length, count = dice.chance(50) ? length : 1 + dice.between(0, length / 50);
    const std::int64_t first = dice.chance(50) ? length - count : dice.between(0, length - count);
    std::vector<float> data;
    for (const int whole : integers(rows * length, -9, dice.chance(50) ? 9 : 1 << 20, round))
      data.push_back(whole == -9 ? NAN : whole == -8 ? -0.0F : static_cast<float>(whole));
    const Longs order = stable_order(data, length, nan_last);
    Longs expected;
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(order.begin() + row * length + first, count, std::back_inserter(expected));
    const ri::Array found =
        ri::eval("p[i,r] := argsort[j](x[i,j])[r + $first] (r in 0:count)",
                 {{"x", on(device(), data).reshape({rows, length})}, {"first", first}, {"count", count}});
    EXPECT_TRUE(longs(found) == expected) << rows << " rows of " << length << ", ranks from " << first;
  }
}

TEST_P(Order, TakesComparatorsAndKeys) {
  const Ints data = integers(2049, -500, 500);
  const ri::Array x = on(device(), data);
  const auto by_parity = [](auto a, auto b) { return (a & 1) != (b & 1) ? (a & 1) > (b & 1) : a >> 2 < b >> 2; };
  EXPECT_TRUE(longs(ri::argsort(x, by_parity)) == stable_order(data, 2049, by_parity));
  EXPECT_TRUE(longs(ri::argsort(x, std::greater<>())) == stable_order(data, 2049, std::greater<>()));
  EXPECT_TRUE(longs(ri::argsort(x, ri::by_key([](auto v) { return v * v; }))) ==
              stable_order(data, 2049, [](int a, int b) { return a * a < b * b; }));
}

struct Atom {
  std::int32_t kind;
  std::int32_t pos[2];
};

TEST_P(Order, MovesTuplesAndRecordsWhole) {
  const auto [a, b] = ri::sort(ri::zip(on(device(), Ints{2, 1, 2, 1}), on(device(), Longs{7, 9, -1, 3})));
  EXPECT_EQ(ints(a), (Ints{1, 1, 2, 2}));
  EXPECT_EQ(longs(b), (Longs{3, 9, -1, 7}));

  const std::vector<Atom> atoms{{5, {1, 2}}, {3, {3, 4}}, {5, {0, 6}}};
  const auto layout = ri::record<Atom>(ri::field("kind", &Atom::kind), ri::field("pos", &Atom::pos));
  const ri::Array records = ri::view(atoms, layout).to(device());
  EXPECT_EQ(ints(ri::sort(records).field("pos")), (Ints{3, 4, 0, 6, 1, 2}));
  EXPECT_EQ(ints(ri::sort(records, ri::by_key([](auto atom) { return atom.field("kind"); })).field("pos")),
            (Ints{3, 4, 1, 2, 0, 6}));
  const auto [distinct, counts] = ri::unique_counts(records);
  EXPECT_EQ(ints(distinct.field("pos")), (Ints{3, 4, 0, 6, 1, 2}));
  EXPECT_EQ(longs(counts), (Longs{1, 1, 1}));
}

TEST_P(Order, CountsPositionsFromTheOrigin) {
  const ri::Array x = ri::array<int>({2, 3}, {4, 9, 9, 7, 1, 8}, device()).with_origin({10, -1});
  EXPECT_EQ(longs(ri::argsort(x, ri::axis(0))), (Longs{10, 11, 11, 11, 10, 10}));
  const auto [values, positions] = ri::top_k(x, 2, ri::axis(1));
  EXPECT_EQ(ints(values), (Ints{9, 9, 8, 7}));
  EXPECT_EQ(longs(positions), (Longs{0, 1, 1, -1}));
  EXPECT_EQ(values.origin(), (ri::Shape{10, 0}));
  EXPECT_ERROR(bounds, ri::top_k(x, 7), "7", "6");
}

TEST_P(Order, GroupsKeepTheOrderOfTheirValues) {
  const std::int64_t count = many(device()) / 8;
  const Digits digits(count);
  for (const int distinct : {5, 1 << 20}) {
    const Ints keys = integers(count, -2, distinct - 2);
    std::map<int, Digits::Pair> groups;
    for (std::size_t k = 0; k < keys.size(); ++k) {
      const auto [group, is_new] = groups.emplace(keys[k], digits[k]);
      if (!is_new) group->second = append(group->second, digits[k]);
    }
    Ints expected_keys;
    std::vector<std::uint32_t> expected;
    for (const auto& [key, total] : groups) {
      expected_keys.push_back(key);
      expected.push_back(std::get<0>(total));
    }
    const auto [found, totals] = ri::group_by(on(device(), keys), digits.source(device()), append);
    EXPECT_TRUE(ints(found) == expected_keys);
    EXPECT_TRUE(std::get<0>(totals).to_vector<std::uint32_t>() == expected);
  }
}

TEST_P(Order, SearchesMergesAndScansRuns) {
  const ri::Array a = on(device(), Ints{1, 3, 3, 8}), b = on(device(), Ints{0, 3, 9});
  EXPECT_EQ(longs(ri::searchsorted(a, b)), (Longs{0, 1, 4}));
  EXPECT_EQ(ints(ri::merge(a, b)), (Ints{0, 1, 3, 3, 3, 8, 9}));
  const auto negated = ri::map([](auto v) { return -v; });
  EXPECT_EQ(ints(ri::merge(a | negated, b | negated, std::greater<>())), (Ints{0, -1, -3, -3, -3, -8, -9}));
  EXPECT_EQ(ints(ri::scan_by_key(a, a, ri::plus)), (Ints{1, 3, 6, 8}));
  EXPECT_EQ(longs(std::get<1>(ri::unique_inverse(a))), (Longs{0, 1, 1, 2}));
  EXPECT_EQ(ints(std::get<1>(ri::group_by(a, a, ri::maximum, 2))), (Ints{2, 3, 8}));
  EXPECT_EQ(longs(ri::group_by(b, b, 10, ri::plus)), (Longs{0, 0, 0, 3, 0, 0, 0, 0, 0, 9}));
}

}  // namespace
