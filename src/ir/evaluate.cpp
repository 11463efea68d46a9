#include "ir/evaluate.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.hpp"

namespace ricci::ir {
namespace {

Bits bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
Bits bits_of(double value) { return std::bit_cast<Bits>(value); }
float as_float(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
Int128 as_integer(Bits bits, Type type) { return is_signed(type) ? Int128{static_cast<std::int64_t>(bits)} : bits; }

template <class Half>
float widen(Bits bits) {
  Half half;
  half.bits = static_cast<std::uint16_t>(bits);
  return half;
}

template <class T>
Bits compare(Prim prim, T a, T b) {
  return prim == Prim::lt ? a < b : prim == Prim::le ? a <= b : prim == Prim::eq ? a == b : a != b;
}

template <class T>
T evaluate_float(Prim prim, T a, T b, T c) {
  switch (prim) {
    case Prim::add: return a + b;
    case Prim::sub: return a - b;
    case Prim::mul:
    case Prim::mul_rounded: return a * b;
    case Prim::div: return a / b;
    case Prim::neg: return -a;
    case Prim::abs: return std::fabs(a);
    case Prim::min: return std::isnan(b) || b < a ? b : a;
    case Prim::max: return std::isnan(b) || b > a ? b : a;
    case Prim::sqrt: return std::sqrt(a);
    case Prim::fma: return std::fma(a, b, c);
    case Prim::floor: return std::floor(a);
    case Prim::ceil: return std::ceil(a);
    case Prim::trunc: return std::trunc(a);
    case Prim::rint: return std::nearbyint(a);
    case Prim::copysign: return std::copysign(a, b);
    default: internal_error(fmt::format("{} of floats", to_string(prim)));
  }
}

template <class T>
Bits float_result(Prim prim, T a, T b, T c) {
  return is_comparison(prim) ? compare(prim, a, b) : bits_of(evaluate_float(prim, a, b, c));
}

// The result is not yet cut to the type's width.
Bits evaluate_integer(Prim prim, Type type, Bits a, Bits b) {
  const int width = static_cast<int>(size_of(type)) * 8;
  const Int128 x = as_integer(a, type), y = as_integer(b, type);
  const Bits low_bits = a & (~Bits{0} >> (64 - width));
  const bool shifts_out = y < 0 || y >= width;
  switch (prim) {
    case Prim::add: return a + b;
    case Prim::sub: return a - b;
    case Prim::mul: return a * b;
    case Prim::div: return y == 0 ? 0 : static_cast<Bits>(x / y);
    case Prim::rem: return y == 0 ? 0 : static_cast<Bits>(x % y);
    case Prim::mul_high: return __extension__ static_cast<Bits>(static_cast<unsigned __int128>(a) * b >> width);
    case Prim::neg: return 0 - a;
    case Prim::abs: return x < 0 ? 0 - a : a;
    case Prim::min: return y < x ? b : a;
    case Prim::max: return y > x ? b : a;
    case Prim::bit_and: return a & b;
    case Prim::bit_or: return a | b;
    case Prim::bit_xor: return a ^ b;
    case Prim::bit_not: return ~a;
    case Prim::shl: return shifts_out ? 0 : a << b;
    case Prim::shr: return static_cast<Bits>(x >> (shifts_out ? 64 : b));
    case Prim::popcount: return std::popcount(low_bits);
    case Prim::leading_zeros: return std::countl_zero(low_bits) - (64 - width);
    case Prim::trailing_zeros: return std::min(std::countr_zero(low_bits), width);
    default: internal_error(fmt::format("{} of integers", to_string(prim)));
  }
}

double float_value(Bits value, Type type) {
  switch (type) {
    case Type::float16: return widen<Float16>(value);
    case Type::bfloat16: return widen<BFloat16>(value);
    case Type::float32: return as_float(value);
    default: return std::bit_cast<double>(value);
  }
}

Bits from_float(double value, Type to) {
  switch (to) {
    case Type::boolean: return value != 0;
    case Type::float16: return Float16(value).bits;
    case Type::bfloat16: return BFloat16(value).bits;
    case Type::float32: return bits_of(static_cast<float>(value));
    case Type::float64: return bits_of(value);
    default: break;
  }
  if (std::isnan(value)) return 0;
  const Range limits = full_range(to);
  return static_cast<Bits>(std::clamp(static_cast<Int128>(std::clamp(value, -1e20, 1e20)), limits.low, limits.high));
}

}  // namespace

Range full_range(Type type) {
  if (!is_integer(type)) return {0, 1};
  const Int128 count = Int128{1} << (8 * size_of(type));
  return is_signed(type) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Bits normalise(Bits raw, Type type) {
  if (type == Type::boolean) return raw & 1;
  const auto spare = 64 - 8 * size_of(type);
  return is_signed(type) ? static_cast<Bits>(static_cast<std::int64_t>(raw << spare) >> spare) : raw << spare >> spare;
}

Bits evaluate(Prim prim, Type type, Bits a, Bits b, Bits c) {
  if (type == Type::float32) return float_result(prim, as_float(a), as_float(b), as_float(c));
  if (is_float(type)) return float_result(prim, float_value(a, type), float_value(b, type), float_value(c, type));
  if (is_comparison(prim)) return compare(prim, as_integer(a, type), as_integer(b, type));
  return normalise(evaluate_integer(prim, type, a, b), type);
}

Bits convert(Bits value, Type from, Type to) {
  if (from == to) return value;
  if (is_float(from)) return from_float(float_value(value, from), to);
  if (to == Type::boolean) return value != 0;
  if (is_integer(to)) return normalise(value, to);
  const Int128 number = as_integer(value, from);
  return to == Type::float32 ? bits_of(static_cast<float>(number)) : from_float(static_cast<double>(number), to);
}

Bits read_scalar(const void* address, Type type) {
  Bits raw = 0;
  std::memcpy(&raw, address, static_cast<std::size_t>(size_of(type)));
  return type == Type::boolean ? Bits{raw != 0} : normalise(raw, type);
}

void write_scalar(void* address, Type type, Bits value) {
  std::memcpy(address, &value, static_cast<std::size_t>(size_of(type)));
}

int arity(Prim prim) {
  switch (prim) {
    case Prim::neg:
    case Prim::abs:
    case Prim::sqrt:
    case Prim::floor:
    case Prim::ceil:
    case Prim::trunc:
    case Prim::rint:
    case Prim::bit_not:
    case Prim::popcount:
    case Prim::leading_zeros:
    case Prim::trailing_zeros: return 1;
    case Prim::fma: return 3;
    default: return 2;
  }
}

}  // namespace ricci::ir
