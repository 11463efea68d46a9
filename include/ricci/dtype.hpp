#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <type_traits>

namespace ricci {

/// An array's element type.
enum class DType : std::uint8_t {
  bool_,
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
  complex64,
  complex128,
  record
};

inline constexpr DType bool_ = DType::bool_, int8 = DType::int8, int16 = DType::int16, int32 = DType::int32,
                       int64 = DType::int64, uint8 = DType::uint8, uint16 = DType::uint16, uint32 = DType::uint32,
                       uint64 = DType::uint64, float16 = DType::float16, bfloat16 = DType::bfloat16,
                       float32 = DType::float32, float64 = DType::float64, complex64 = DType::complex64,
                       complex128 = DType::complex128;

constexpr bool is_signed_integer(DType type) { return type >= int8 && type <= int64; }
constexpr bool is_unsigned_integer(DType type) { return type >= uint8 && type <= uint64; }
constexpr bool is_integer(DType type) { return type >= int8 && type <= uint64; }
constexpr bool is_float(DType type) { return type >= float16 && type <= float64; }
constexpr bool is_complex(DType type) { return type == complex64 || type == complex128; }

/// Bytes in one element. A record's size belongs to its array: see `Array::item_size`.
constexpr std::size_t size_of(DType type) {
  constexpr std::size_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 0};
  return sizes[static_cast<std::size_t>(type)];
}

/// NumPy's name for the type, such as "float32" or "bool".
std::string_view to_string(DType type);
std::optional<DType> parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType type);

/// An element of a `float16` array. It converts to and from `float`, and has no arithmetic of its own.
struct Float16 {
  std::uint16_t bits = 0;
  Float16() = default;
  Float16(double value);
  operator float() const;
};

/// An element of a `bfloat16` array.
struct BFloat16 {
  std::uint16_t bits = 0;
  BFloat16() = default;
  BFloat16(double value);
  operator float() const;
};

namespace detail {

// Matches std::complex without the cost of its header.
template <class T>
concept ComplexLike = requires(const T& z) {
  typename T::value_type;
  z.real();
  z.imag();
} && std::is_floating_point_v<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
    constexpr int step = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + step);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bfloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return float64;
  } else if constexpr (ComplexLike<T> && sizeof(T) <= 16) {
    return sizeof(T) == 8 ? complex64 : complex128;
  } else {
    static_assert(std::is_class_v<T>, "no element type of Ricci's matches this type");
    return DType::record;
  }
}

}  // namespace detail

/// The element type of the C++ type `T`; any other class is a record.
template <class T>
inline constexpr DType dtype_of = detail::dtype_of<std::remove_cv_t<T>>();

}  // namespace ricci
