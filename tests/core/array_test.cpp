#include <complex>
#include <numeric>

#include <ricci/create.hpp>

#include "array/access.hpp"
#include "support/devices.hpp"

namespace {

using Ints = std::vector<int>;

ri::Array counting(const ri::Shape& shape, ri::Device device) {
  const ri::Array array = ri::empty(shape, ri::int32);
  const std::span<int> elements = array.span<int>();
  std::iota(elements.begin(), elements.end(), 0);
  return array.to(device);
}

DEVICE_SUITE(Arrays);

TEST_P(Arrays, ViewsSeeTheRightElements) {
  const ri::Array a = counting({2, 3}, device());
  EXPECT_EQ(a.transpose().to_vector<int>(), (Ints{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(a.row(1).to_vector<int>(), (Ints{3, 4, 5}));
  EXPECT_EQ(a.col(2).to_vector<int>(), (Ints{2, 5}));
  EXPECT_EQ(a.slice(1, 2, -1, -2).to_vector<int>(), (Ints{2, 0, 5, 3}));
  EXPECT_EQ(a.slice(1, 1, 1).size(), 0);
  EXPECT_EQ(a.reshape({3, -1}).col(1).to_vector<int>(), (Ints{1, 3, 5}));
}

TEST_P(Arrays, OriginsAndNamesFollowTheirAxes) {
  const ri::Array a = counting({2, 3}, device()).with_origin({-1, 5}).with_axes({"y", "x"});
  EXPECT_EQ(a.transpose().origin(), (ri::Shape{5, -1}));
  EXPECT_EQ(a.transpose().copy().axes(), (std::vector<std::string>{"x", "y"}));
  EXPECT_EQ(a.row(0).to_vector<int>(), (Ints{3, 4, 5}));
  EXPECT_EQ(a.slice(1, 6, 8).origin(), (ri::Shape{-1, 0}));
  EXPECT_EQ(a.slice(1, 6, 8).to_vector<int>(), (Ints{1, 2, 4, 5}));
  EXPECT_ERROR(bounds, a.col(0), "5:8");
}

TEST_P(Arrays, ReshapeSplitsStridedAxesButNeverCopies) {
  const ri::Array a = counting({4, 6}, device()).slice(1, 0, 4);
  EXPECT_EQ(a.reshape({2, 2, 2, 2}).strides(), (ri::Shape{12, 6, 2, 1}));
  EXPECT_ERROR(shape, a.reshape({16}), "copy()");
  EXPECT_ERROR(shape, a.reshape({5, 3}), "16", "[5, 3]");
}

TEST_P(Arrays, CopyFromReadsItsSourceBeforeWriting) {
  const ri::Array a = counting({3, 3}, device());
  a.copy_from(a.transpose());
  EXPECT_EQ(a.to_vector<int>(), (Ints{0, 3, 6, 1, 4, 7, 2, 5, 8}));
  a.col(1).copy_from(ri::array<int>({3}, {-1, -2, -3}));
  EXPECT_EQ(a.to_vector<int>(), (Ints{0, -1, 6, 1, -2, 7, 2, -3, 8}));
  EXPECT_ERROR(type, a.row(0).copy_from(ri::array<float>({3}, {1, 2, 3})), "astype");
}

TEST_P(Arrays, ConversionsSaturateAndRoundOnce) {
  const ri::Array x = ri::array<double>({4}, {-1e30, 2.9, std::nan(""), 300}).to(device());
  EXPECT_EQ(x.astype(ri::int8).to_vector<std::int8_t>(), (std::vector<std::int8_t>{-128, 2, 0, 127}));
  EXPECT_EQ(x.slice(0, 3, 4).astype(ri::complex64).item<std::complex<float>>(), std::complex<float>(300, 0));
  // Just above a tie of float16's; through float32 it would land on the tie and round down.
  const ri::Array near_tie = ri::array<double>({}, {1 + 0x1p-11 + 0x1p-40}).to(device());
  EXPECT_EQ(near_tie.astype(ri::float16).item<double>(), 1 + 0x1p-10);
}

TEST_P(Arrays, ItemRefusesToLoseAValue) {
  const ri::Array n = ri::array<std::int64_t>({}, {300}).to(device());
  EXPECT_EQ(n.item<int>(), 300);
  EXPECT_ERROR(type, n.item<std::int8_t>(), "300");
  EXPECT_ERROR(shape, counting({2}, device()).item<int>(), "[2]");
}

TEST_P(Arrays, TooLargeIsRefusedAndHarmless) {
  EXPECT_ERROR(limit, ri::empty({1LL << 45}, ri::uint8, device()), "35184372088832");
  EXPECT_ERROR(limit, ri::empty({1LL << 40, 1LL << 40}, ri::uint8, device()));
  EXPECT_EQ(counting({2}, device()).to_vector<int>(), (Ints{0, 1}));
}

TEST(Overlap, InterleavedViewsAreApart) {
  const ri::Array a = counting({8, 4}, ri::cpu());
  EXPECT_FALSE(ri::detail::may_overlap(a.col(0), a.col(1)));
  EXPECT_FALSE(ri::detail::may_overlap(a.slice(1, 0, 2), a.slice(1, 2, 4)));
  EXPECT_TRUE(ri::detail::may_overlap(a.slice(1, 0, 3), a.slice(1, 2, 4)));
  EXPECT_TRUE(ri::detail::may_overlap(a.col(1), a.row(5)));
}

TEST(HalfTypes, EveryValueSurvivesARoundTrip) {
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    ri::Float16 half;
    ri::BFloat16 brain;
    half.bits = brain.bits = static_cast<std::uint16_t>(bits);
    ASSERT_TRUE(std::isnan(half) || ri::Float16(static_cast<float>(half)).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) || ri::BFloat16(static_cast<float>(brain)).bits == bits) << bits;
  }
  EXPECT_TRUE(std::isinf(ri::Float16(65520.0)));
  EXPECT_EQ(static_cast<float>(ri::Float16(65519.0)), 65504.0F);
}

TEST(Devices, NamesAreParsed) {
  EXPECT_EQ(ri::parse_device("cuda:3"), ri::cuda(3));
  EXPECT_EQ(ri::parse_device("reference"), ri::reference());
  EXPECT_ERROR(device, ri::parse_device("cuda:"), "cuda:N");
  EXPECT_ERROR(device, ri::parse_device("gpu"), "'gpu'");
}

}  // namespace
