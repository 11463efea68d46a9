#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include <ricci/dtype.hpp>

#include "base/digest.hpp"

namespace ricci::ir {

/// The IR holds real scalars only: front ends take complex numbers and records apart. `float16` and `bfloat16` are
/// moved, chosen between and cast, never computed with. A tuple is flat: its parts are scalars or tokens.
enum class Type : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  token,
  tuple
};

/// The type of a real element, or of each half of a complex one.
constexpr Type type_of(DType type) {
  return type == complex64 ? Type::float32 : type == complex128 ? Type::float64 : static_cast<Type>(type);
}
constexpr DType dtype_of(Type type) { return static_cast<DType>(type); }

constexpr bool is_signed(Type type) { return type >= Type::int8 && type <= Type::int64; }
constexpr bool is_integer(Type type) { return type >= Type::int8 && type <= Type::uint64; }
constexpr bool is_float(Type type) { return type >= Type::float16 && type <= Type::float64; }
constexpr bool is_half(Type type) { return type == Type::float16 || type == Type::bfloat16; }
constexpr std::int64_t size_of(Type type) { return static_cast<std::int64_t>(ricci::size_of(dtype_of(type))); }
std::string_view to_string(Type type);

/// A scalar of any type. Integers are sign- or zero-extended; a float's bits fill the low end.
using Bits = std::uint64_t;

/// The values that an integer or boolean node can take, both ends included.
struct Range {
  Int128 low = 0, high = 0;
  bool within(Int128 least, Int128 greatest) const { return low >= least && high <= greatest; }
};
Range full_range(Type type);

}  // namespace ricci::ir
