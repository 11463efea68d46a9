// Folds along an axis, Cartesian indices, strides and windows, and other orders of arguments.
#include "fold/samples.hpp"

namespace {

using namespace samples;

DEVICE_SUITE(Axes);

TEST_P(Axes, FoldsRunAlongOne) {
  const ri::Array a = on<int>(device(), {3, -1, 4, 1, 5, -9}).reshape({2, 3}).with_origin({10, -1});
  EXPECT_EQ(longs(ri::sum(a, ri::axis(0))), (Longs{4, 4, -5}));
  EXPECT_EQ(ri::sum(a, ri::axis(0)).origin(), ri::Shape{-1});
  EXPECT_EQ(ints(ri::reduce(a, ri::minimum, 0, ri::axis(-1))), (Ints{-1, -9}));
  const auto [greatest, at] = ri::findmax(a, ri::axis(1));
  EXPECT_EQ(ints(greatest), (Ints{4, 5}));
  EXPECT_EQ(longs(at), (Longs{1, 0}));
  EXPECT_EQ(longs(ri::count(a, [](auto v) { return v > 0; }, ri::axis(0))), (Longs{2, 1, 1}));
  EXPECT_ERROR(shape, ri::sum(a, ri::axis(2)), "[2, 3]", "axis 2");
}

TEST_P(Axes, FindmaxOverIndicesGivesACartesianIndex) {
  const ri::Array flags = on<int>(device(), {0, 0, 0, 0, 1, 1}).astype(ri::bool_).reshape({2, 3}).with_origin({-5, 7});
  const auto [found, at] = ri::findmax(ri::indices(flags), [&](auto i, auto j) { return flags(i, j); });
  EXPECT_TRUE(found.item<bool>());
  EXPECT_EQ(longs(at), (Longs{-4, 8}));
  EXPECT_EQ(longs(ri::argmax(ri::zip(ri::indices(flags), flags))), (Longs{-4, 8}));
  EXPECT_EQ(longs(ri::collect(ri::indices(flags) | ri::filter([&](auto index) { return flags(index); }))),
            (Longs{-4, 8, -4, 9}));
}

TEST_P(Axes, StridesAndWindows) {
  const ri::Array x = on<int>(device(), {1, 2, 3, 4, 5, 1, 7});
  EXPECT_EQ(ints(ri::collect(x | ri::drop_while([](auto v) { return v < 3; }) | ri::stride(3))), (Ints{3, 1}));
  EXPECT_EQ(ints(ri::collect(x | ri::windows<3>(2) | ri::map([](auto w) { return w[0] * w[1] + w[2]; }))),
            (Ints{5, 17, 12}));
  EXPECT_EQ(number(ri::count(x | ri::windows<8>())), 0);
  EXPECT_ERROR(shape, x | ri::stride(0), "step");
}

TEST_P(Axes, TheStandardLibrarysOrderOfArgumentsWorks) {
  const ri::Array x = on<float>(device(), {2, 3});
  EXPECT_EQ(ri::reduce(x, 1.F, ri::plus).item<float>(), 6);
  EXPECT_EQ(ri::reduce(x, 2.F, std::multiplies<>()).item<float>(), 12);
  EXPECT_EQ(ri::reduce(x, 1.F).item<float>(), 6);
  EXPECT_EQ(ri::exclusive_scan(x, 1.F, ri::plus).to_vector<float>(), (std::vector<float>{1, 3}));
}

}  // namespace
