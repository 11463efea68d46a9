// Sources, transducers, and the folds that give arrays.
#include <algorithm>
#include <complex>
#include <numeric>

#include <ricci/math.hpp>

#include "fold/samples.hpp"

namespace {

using namespace samples;
using ri::Value;
using Words = std::vector<std::uint32_t>;

constexpr auto is_even = [](auto v) { return v % 2 == 0; };

Ints evens_of(Ints data) {
  std::erase_if(data, [](int v) { return !is_even(v); });
  return data;
}

DEVICE_SUITE(Collect);

TEST_P(Collect, FiltersInOrderAndMapsOnlyWhatIsKept) {
  const auto inverses = ri::filter([](auto v) { return v != 0; }) | ri::map([](auto v) { return 1000 / v; });
  for (const std::int64_t count : lengths(device())) {
    const Ints data = integers(count, -3, 4);
    Ints expected;
    for (const int v : data) {
      if (v != 0) expected.push_back(1000 / v);
    }
    EXPECT_TRUE(ints(ri::collect(on(device(), data) | inverses)) == expected) << count;
  }
}

TEST_P(Collect, KeepsShapeOriginAndDevice) {
  const ri::Array x = ri::array<int>({2, 3}, {1, 2, 3, 4, 5, 6}, device()).transpose().with_origin({1, -1});
  const ri::Array y = ri::collect(x | ri::map([](auto v) { return v > 2 ? v * 10 : v; }));
  EXPECT_EQ(y.shape(), x.shape());
  EXPECT_EQ(y.origin(), x.origin());
  EXPECT_EQ(y.device(), device());
  EXPECT_EQ(ints(y), (Ints{1, 40, 2, 50, 30, 60}));
  EXPECT_EQ(ri::collect(x | ri::take(4)).shape(), ri::Shape{4});
  EXPECT_EQ(ints(ri::collect(x | ri::drop(1) | ri::take(3))), (Ints{4, 2, 5}));
  EXPECT_EQ(ri::collect(ri::array<int>({}, {3}, device())).rank(), 0U);
}

TEST_P(Collect, JoinsSources) {
  const ri::Array x = on(device(), Ints{5, 6, 7, 8});
  const auto [i, j] = ri::collect(ri::cartesian_product(ri::iota(9, 0, -5), x | ri::filter(is_even)));
  EXPECT_EQ(longs(i), (Longs{9, 9, 4, 4}));
  EXPECT_EQ(ints(j), (Ints{6, 8, 6, 8}));
  const auto [count, element] = ri::collect(ri::enumerate(x | ri::filter(is_even)));
  EXPECT_EQ(longs(count), (Longs{0, 1}));
  EXPECT_EQ(ints(element), (Ints{6, 8}));
  EXPECT_EQ(ints(ri::collect(ri::zip(x, x.reshape({2, 2}).transpose()) | ri::map(ri::multiplies))),
            (Ints{25, 42, 42, 64}));
  // The filter touches no array, so only the zip shows where the work is.
  EXPECT_EQ(ints(ri::collect(ri::zip(ri::iota(8) | ri::filter(is_even), x) | ri::map(ri::plus))), (Ints{5, 8, 11, 14}));
}

TEST_P(Collect, TakesAndDropsAfterAFilter) {
  Ints data = integers(many(device()), 0, 1000);
  const std::int64_t stop = many(device()) * 2 / 3, fifth = many(device()) / 5;
  data[static_cast<std::size_t>(stop)] = 5000;
  const Ints kept = evens_of(data);
  const auto evens = on(device(), data) | ri::filter(is_even);
  EXPECT_TRUE(ints(ri::collect(evens | ri::drop(fifth) | ri::take(fifth))) ==
              Ints(kept.begin() + fifth, kept.begin() + 2 * fifth));
  EXPECT_TRUE(ints(ri::collect(evens | ri::take_while([](auto v) { return v < 1000; }))) ==
              Ints(kept.begin(), std::find(kept.begin(), kept.end(), 5000)));
  EXPECT_EQ(number(ri::count(evens | ri::take(2 * stop))), std::ssize(kept));
  EXPECT_EQ(number(ri::count(evens | ri::drop(2 * stop))), 0);
}

TEST_P(Collect, ComparesNeighbours) {
  const Ints data = integers(many(device()), 0, 5);
  Ints kept = evens_of(data), steps(kept.size());
  std::adjacent_difference(kept.begin(), kept.end(), steps.begin());
  steps.erase(steps.begin());
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  const auto evens = on(device(), data) | ri::filter(is_even);
  EXPECT_TRUE(ints(ri::collect(evens | ri::adjacent() | ri::map([](auto a, auto b) { return b - a; }))) == steps);
  EXPECT_TRUE(ints(ri::collect(evens | ri::dedupe)) == kept);
}

TEST_P(Collect, FlattensInnerSources) {
  const Ints data = integers(many(device()) / 4, -1, 6);
  Longs ragged, even;
  for (const int v : data) {
    for (int k = 0; k < v; ++k) ragged.push_back(10 * v + k);
    for (const int k : {0, 2}) even.push_back(10 * v + k);
  }
  const ri::Array x = on(device(), data);
  const auto after = [](Value v) { return ri::map([v](auto k) { return ri::cast<std::int64_t>(10 * v + k); }); };
  EXPECT_TRUE(longs(ri::collect(x | ri::flat_map([&](auto v) { return ri::iota(v) | after(v); }))) == ragged);
  EXPECT_TRUE(longs(ri::collect(
                  x | ri::flat_map([&](auto v) { return ri::iota(3) | ri::filter(is_even) | after(v); }))) == even);
  const ri::Array matrix = ri::array<int>({2, 2}, {1, 2, 3, 4}, device());
  EXPECT_EQ(ints(ri::collect(ri::slices(matrix, ri::axis(1)) | ri::flat_map([](auto column) { return column; }))),
            (Ints{1, 3, 2, 4}));
}

TEST_P(Collect, MapsComplexAndDualNumbers) {
  using Complex = std::complex<double>;
  const std::vector<Complex> z{{0.5, 1}, {-2, 0.25}, {3, -1}};
  const auto [sines, cosines] = ri::collect(on(device(), z) | ri::map([](auto v) { return ri::sincos(v); }));
  const std::vector<ri::Dual<double>> duals{{0.5, 2}, {-1, 3}, {2, 0}};
  const ri::Array grown = ri::collect(on(device(), duals) | ri::map([](auto v) { return ri::exp(v); }));
  for (std::size_t k = 0; k < z.size(); ++k) {
    EXPECT_LT(std::abs(sines.to_vector<Complex>()[k] - std::sin(z[k])), 1e-14);
    EXPECT_LT(std::abs(cosines.to_vector<Complex>()[k] - std::cos(z[k])), 1e-14);
    EXPECT_NEAR(grown.field("value").to_vector<double>()[k], std::exp(duals[k].value), 1e-14);
    EXPECT_NEAR(grown.to_vector<ri::Dual<double>>()[k].partial, duals[k].partial * std::exp(duals[k].value), 1e-14);
  }
}

struct Body {
  float mass;
  int cell[2];
};

TEST_P(Collect, FiltersRecords) {
  const std::vector<Body> bodies{{1, {2, 3}}, {-1, {4, 5}}, {6, {7, 8}}};
  const auto type = ri::record<Body>(ri::field("mass", &Body::mass), ri::field("cell", &Body::cell));
  const ri::Array heavy =
      ri::collect(ri::view(bodies, type).to(device()) | ri::filter([](auto body) { return body.field("mass") > 0; }));
  EXPECT_EQ(heavy.field("mass").to_vector<float>(), (std::vector<float>{1, 6}));
  EXPECT_EQ(ints(heavy.field("cell")), (Ints{2, 3, 7, 8}));
}

TEST_P(Collect, GivesNothingForNothing) {
  const ri::Array none = ri::zeros<int>({0}, device());
  EXPECT_EQ(ri::collect(none | ri::filter(is_even)).size(), 0);
  EXPECT_EQ(ri::collect(none | ri::dedupe | ri::flat_map([](auto v) { return ri::iota(v); })).size(), 0);
  EXPECT_EQ(ri::scan(none, ri::maximum).size(), 0);
  EXPECT_EQ(ri::exclusive_scan(none.reshape({3, 0}), ri::plus, 1, ri::axis(0)).shape(), (ri::Shape{3, 0}));
  EXPECT_EQ(std::get<1>(ri::reduce_by_key(none, none, ri::plus)).size(), 0);
  EXPECT_EQ(longs(ri::histogram(none, 2)), (Longs{0, 0}));
}

TEST_P(Collect, RejectsBadInput) {
  const ri::Array x = ri::zeros<int>({3, 4}, device());
  EXPECT_ERROR(shape, ri::collect(ri::zip(x, ri::iota(13))), "zip", "12", "13");
  EXPECT_ERROR(shape, ri::scan(x, ri::plus, ri::axis(2)), "[3, 4]", "axis 2");
  EXPECT_ERROR(shape, ri::slices(x, 2), "[3, 4]", "axis 2");
  EXPECT_ERROR(shape, x | ri::take(-2), "take", "-2");
  EXPECT_ERROR(shape, ri::iota(0, 5, 0), "step");
  EXPECT_ERROR(type, ri::iota(2.5), "integer");
  EXPECT_ERROR(type, ri::sum(ri::slices(x)), "slices");
  EXPECT_ERROR(limit, ri::count(ri::cartesian_product(ri::iota(1LL << 40), ri::iota(1LL << 40))), "1099511627776");
  EXPECT_ERROR(trace, ri::sum(ri::iota(3) | ri::filter([&](Value i) { return x(i, 0) = 1; })), "must not store");
  EXPECT_ERROR(trace, ri::for_each(ri::iota(3), [&](Value i) { ri::collect(x.row(i)); }), "collect");
}

TEST_P(Collect, ASmallResultDoesNotHoldItsBlock) {
  constexpr std::size_t length = 100'000;
  std::vector<std::weak_ptr<void>> blocks;
  const auto watch = [&](const ri::Allocation& wanted) {
    const auto block = std::make_shared<ri::Array>(ri::empty(wanted.shape, wanted.dtype, wanted.device));
    const std::shared_ptr<void> bytes(block, block->data());
    if (block->size() >= std::int64_t{length}) blocks.push_back(bytes);
    return bytes;
  };
  ri::Options options{.device = device()};
  options.allocator = watch;
  const auto few = ri::iota(length) | ri::filter([](Value i) { return i < 2; });
  const ri::Array kept = ri::collect(few, options), totals = ri::scan(few, ri::plus, 5, options);
  const auto [keys, sums] = ri::reduce_by_key(ri::iota(length) | ri::map([](Value i) { return i > 0; }),
                                              ri::iota(length), ri::maximum, options);
  EXPECT_EQ(kept.to_vector<std::int64_t>(), (std::vector<std::int64_t>{0, 1}));
  EXPECT_EQ(totals.to_vector<std::int64_t>(), (std::vector<std::int64_t>{5, 6}));
  EXPECT_EQ(sums.to_vector<std::int64_t>(), (std::vector<std::int64_t>{0, length - 1}));
  ri::synchronize(device());
  EXPECT_GE(blocks.size(), 4U);
  for (const auto& block : blocks) EXPECT_TRUE(block.expired());
}

DEVICE_SUITE(Scan);

TEST_P(Scan, KeepsTheOrderOfOperands) {
  const auto [x, g] = ri::scan(ri::zip(on(device(), Words{1, 3, 5}), on(device(), Words{2, 4, 6})), append);
  EXPECT_EQ(x.to_vector<std::uint32_t>(), (Words{1, 7, 47}));
  EXPECT_EQ(g.to_vector<std::uint32_t>(), (Words{2, 8, 48}));

  for (const std::int64_t count : lengths(device())) {
    const Digits digits(count);
    Words expected;
    Digits::Pair total{0, 1};
    for (std::size_t k = 0; k < digits.x.size(); ++k) expected.push_back(std::get<0>(total = append(total, digits[k])));
    EXPECT_TRUE(std::get<0>(ri::scan(digits.source(device()), append)).to_vector<std::uint32_t>() == expected) << count;
  }
}

TEST_P(Scan, LosesNoCarry) {
  for (const std::int64_t count : lengths(device())) {
    const Ints data = integers(count, -50, 100);
    Ints inclusive(data.size()), exclusive(data.size());
    std::inclusive_scan(data.begin(), data.end(), inclusive.begin());
    std::exclusive_scan(data.begin(), data.end(), exclusive.begin(), 100);
    EXPECT_TRUE(ints(ri::scan(on(device(), data), ri::plus)) == inclusive) << count;
    EXPECT_TRUE(ints(ri::exclusive_scan(on(device(), data), ri::plus, 100)) == exclusive) << count;
  }
}

TEST_P(Scan, RunsAlongEitherAxis) {
  const std::size_t columns = 301, rows = static_cast<std::size_t>(many(device())) / columns;
  const Ints data = integers(static_cast<std::int64_t>(rows * columns), -50, 50);
  Ints across = data, down(data.size(), 7), whole(data.size());
  for (std::size_t k = 0; k < data.size(); ++k) {
    if (k % columns != 0) across[k] = std::max(across[k - 1], data[k]);
    if (k >= columns) down[k] = down[k - columns] + data[k - columns];
  }
  std::inclusive_scan(data.begin(), data.end(), whole.begin());
  const ri::Array x = on(device(), data).reshape({rows, columns});
  EXPECT_TRUE(ints(ri::scan(x, ri::maximum, ri::axis(1))) == across);
  EXPECT_TRUE(ints(ri::exclusive_scan(x, ri::plus, 7, ri::axis(0))) == down);
  EXPECT_TRUE(ints(ri::scan(x, ri::plus)) == whole);
}

TEST_P(Scan, SkipsWhatAFilterDrops) {
  const Ints data = integers(many(device()), -50, 100);
  Ints expected = evens_of(data);
  std::inclusive_scan(expected.begin(), expected.end(), expected.begin());
  EXPECT_TRUE(ints(ri::scan(on(device(), data) | ri::filter(is_even), ri::plus)) == expected);
}

TEST_P(Scan, ReducesRunsOfKeys) {
  const Digits digits(many(device()));
  Ints keys = integers(many(device()), 0, 2), expected_keys;
  std::fill_n(keys.begin() + 100, keys.size() / 2, 9);
  Words expected;
  Digits::Pair total;
  for (std::size_t k = 0; k < keys.size(); ++k) {
    total = k > 0 && keys[k] == keys[k - 1] ? append(total, digits[k]) : digits[k];
    if (k + 1 < keys.size() && keys[k + 1] == keys[k]) continue;
    expected_keys.push_back(keys[k]);
    expected.push_back(std::get<0>(total));
  }
  const auto [runs, totals] = ri::reduce_by_key(on(device(), keys), digits.source(device()), append);
  EXPECT_TRUE(ints(runs) == expected_keys);
  EXPECT_TRUE(std::get<0>(totals).to_vector<std::uint32_t>() == expected);
  EXPECT_EQ(longs(std::get<1>(ri::reduce_by_key(on(device(), Ints{4, 4, 1, 4}), ri::iota(4), ri::plus, 10))),
            (Longs{11, 12, 13}));
}

DEVICE_SUITE(Group);

TEST_P(Group, FoldsEachGroupInOrder) {
  const Digits digits(many(device()) / 8);
  const Ints keys = integers(many(device()) / 8, 0, 9);
  std::vector<Digits::Pair> expected(10, {5, 1});
  for (std::size_t k = 0; k < keys.size(); ++k) {
    Digits::Pair& total = expected[static_cast<std::size_t>(keys[k])];
    total = append(total, digits[k]);
  }
  const auto [x, g] = ri::group_by(on(device(), keys), digits.source(device()), 10, append, std::tuple{5, 1});
  for (std::size_t k = 0; k < expected.size(); ++k) {
    EXPECT_EQ(Digits::Pair(x.to_vector<std::uint32_t>()[k], g.to_vector<std::uint32_t>()[k]), expected[k]);
  }
}

TEST_P(Group, NeedsAStartValueOnlyForAnEmptyGroup) {
  const ri::Array keys = on(device(), Ints{1, 0, 1, 0}), values = on(device(), Ints{-4, -7, -2, -9});
  EXPECT_EQ(ints(ri::group_by(keys, values, 2, ri::maximum)), (Ints{-7, -2}));
  EXPECT_EQ(ri::group_by(keys, values, 2, ri::reducer("mean")).to_vector<double>(), (std::vector<double>{-8, -3}));
  EXPECT_ERROR(shape, ri::group_by(keys, values, 3, ri::maximum), "start value");
}

TEST_P(Group, CountsIntoBins) {
  const Ints data = integers(many(device()), 0, 101);
  Longs each(101), tens(8);
  for (const int v : data) {
    ++each[static_cast<std::size_t>(v)];
    if (v >= 10 && v <= 90) ++tens[static_cast<std::size_t>(std::min(v / 10 - 1, 7))];
  }
  const ri::Array x = on(device(), data);
  EXPECT_EQ(longs(ri::histogram(x, 101)), each);
  EXPECT_EQ(longs(ri::histogram(x, 8, 10, 90)), tens);
  EXPECT_ERROR(bounds, ri::histogram(x, 100), "index 100", "0:100");
  EXPECT_ERROR(shape, ri::histogram(x, 4, 2, 2), "4 bins from 2 to 2");
}

}  // namespace
