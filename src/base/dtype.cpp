#include <ricci/dtype.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <ostream>

namespace ricci {
namespace {

constexpr std::string_view names[] = {"bool",    "int8",      "int16",      "int32",   "int64",    "uint8",
                                      "uint16",  "uint32",    "uint64",     "float16", "bfloat16", "float32",
                                      "float64", "complex64", "complex128", "record"};

// Straight from the double, since going through float would round twice.
std::uint16_t round_to_16_bits(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return static_cast<std::uint16_t>(sign | infinity | 1 << (fraction_bits - 1));
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  if (exponent > bias) return static_cast<std::uint16_t>(sign | infinity);
  // The leading bit carries into the exponent field, as does a significand that rounds up to the next power of two.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
  return static_cast<std::uint16_t>(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

}  // namespace

std::string_view to_string(DType type) { return names[static_cast<std::size_t>(type)]; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* const numeric_end = std::end(names) - 1;
  const auto* const found = std::find(std::begin(names), numeric_end, name);
  if (found == numeric_end) return std::nullopt;
  return static_cast<DType>(found - std::begin(names));
}

std::ostream& operator<<(std::ostream& out, DType type) { return out << to_string(type); }

Float16::Float16(double value) : bits(round_to_16_bits(value, 10)) {}

Float16::operator float() const {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float magnitude = fraction == 0 ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
  if (exponent != 31) {
    magnitude = std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 1024), std::max(exponent, 1) - 25);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

BFloat16::BFloat16(double value) : bits(round_to_16_bits(value, 7)) {}

BFloat16::operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }

}  // namespace ricci
