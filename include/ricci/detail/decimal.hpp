// Reads a decimal number exactly, at compile time if need be.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include <ricci/error.hpp>

namespace ricci::detail {

/// The double nearest a number, and the rest. The rest is 0 only if the first is exact.
struct DoubleDouble {
  double high, low;
};

[[noreturn]] void reject_decimal(ErrorKind kind, std::string_view text);

/// An unsigned integer wide enough for 200 digits times 10^310.
class WideInteger {
 public:
  constexpr void multiply_add(std::uint32_t factor, std::uint64_t carry = 0) {
    for (int k = 0; k < size_; ++k, carry >>= 32) {
      carry += std::uint64_t{limbs_[k]} * factor;
      limbs_[k] = static_cast<std::uint32_t>(carry);
    }
    if (carry != 0) limbs_[size_++] = static_cast<std::uint32_t>(carry);
  }
  constexpr void subtract(const WideInteger& smaller) {
    std::int64_t borrow = 0;
    for (int k = 0; k < size_; ++k, borrow >>= 32) {
      borrow += std::int64_t{limbs_[k]} - smaller.limbs_[k];
      limbs_[k] = static_cast<std::uint32_t>(borrow);
    }
    while (size_ > 0 && limbs_[size_ - 1] == 0) --size_;
  }
  constexpr bool is_zero() const { return size_ == 0; }
  constexpr bool operator<(const WideInteger& other) const {
    int k = size_ > other.size_ ? size_ : other.size_;
    while (k > 0 && limbs_[k] == other.limbs_[k]) --k;
    return limbs_[k] < other.limbs_[k];
  }

 private:
  std::uint32_t limbs_[56]{};
  int size_ = 0;
};

/// A positive ratio, by long division to 106 bits. The last bit also says whether anything was left.
constexpr DoubleDouble round_ratio(WideInteger top, WideInteger bottom) {
  double unit = 0.5;
  for (; !(top < bottom); unit *= 2) bottom.multiply_add(2);
  for (top.multiply_add(2); top < bottom; unit /= 2) top.multiply_add(2);
  const auto next_bits = [&] {
    std::int64_t bits = 0;
    for (int k = 0; k < 53; ++k, top.multiply_add(2)) {
      bits *= 2;
      if (top < bottom) continue;
      top.subtract(bottom);
      ++bits;
    }
    return bits;
  };
  std::int64_t high = next_bits(), low = next_bits();
  if (!top.is_zero()) low |= 1;
  constexpr std::int64_t half = std::int64_t{1} << 52;
  if (low > half || (low == half && high % 2 == 1)) {
    ++high;
    low -= 2 * half;
  }
  return {static_cast<double>(high) * 0x1p-52 * unit, static_cast<double>(low) * 0x1p-105 * unit};
}

constexpr DoubleDouble parse_decimal(std::string_view text) {
  std::size_t at = 0;
  const auto take = [&](char wanted) { return at < text.size() && text[at] == wanted && ++at > 0; };
  const auto at_digit = [&] { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  const auto take_sign = [&] { return !take('+') && take('-') ? -1 : 1; };

  const int sign = take_sign();
  WideInteger top, bottom;
  std::int64_t digits = 0, significant = 0, exponent = 0;
  const auto take_digits = [&](int step) {
    for (; at_digit(); ++digits, exponent += step) {
      top.multiply_add(10, static_cast<std::uint64_t>(text[at++] - '0'));
      if (!top.is_zero() && ++significant > 200) reject_decimal(ErrorKind::limit, text);
    }
  };
  take_digits(0);
  if (take('.')) take_digits(-1);
  if (take('e') || take('E')) {
    const int direction = take_sign();
    if (!at_digit()) reject_decimal(ErrorKind::syntax, text);
    std::int64_t written = 0;
    for (; at_digit(); ++at) written = written < 1'000'000'000 ? written * 10 + (text[at] - '0') : written;
    exponent += direction * written;
  }
  if (digits == 0 || at != text.size()) reject_decimal(ErrorKind::syntax, text);
  if (top.is_zero()) return {0, 0};
  if (significant + exponent > 308 || significant + exponent <= -280) reject_decimal(ErrorKind::limit, text);

  bottom.multiply_add(1, 1);
  for (; exponent > 0; --exponent) top.multiply_add(10);
  for (; exponent < 0; ++exponent) bottom.multiply_add(10);
  const DoubleDouble size = round_ratio(top, bottom);
  return {sign * size.high, sign * size.low};
}

}  // namespace ricci::detail
