// The symbolic scalar that functions are recorded with, its operators, and the functions that are one instruction.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <string_view>
#include <type_traits>

#include <ricci/detail/value_data.hpp>
#include <ricci/dtype.hpp>

namespace ricci {

template <class T>
class ValueOf;

/// A number, dual number or record inside a function that is being recorded. Like an array's, its type is known only at
/// run time. One made from a host number is weak: it takes the precision of what it meets.
class Value {
 public:
  constexpr Value() = default;
  constexpr Value(const Value& other) : data_(other.data_) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Value(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      data_ = detail::host_floats(detail::Form::real, static_cast<double>(number));
    } else {
      const auto bits = static_cast<std::int64_t>(number);
      data_ = detail::host_integer(bits, std::is_same_v<T, bool>             ? bool_
                                         : std::is_unsigned_v<T> && bits < 0 ? uint64
                                                                             : int64);
      if (sizeof(T) >= 8) data_.promoted = detail::Promoted::to_long;
      data_.may_be_unsigned = std::is_unsigned_v<T> && sizeof(T) >= sizeof(int);
    }
  }
  template <detail::ComplexLike T>
  constexpr Value(const T& number) : data_(detail::host_floats(detail::Form::complex, number.real(), number.imag())) {}
  constexpr explicit Value(const detail::ValueData& data) : data_(data) {}

  /// A variable is rebound. An element, as in `a(i) = v` or a reference parameter of `for_each`, is stored to.
  constexpr Value& operator=(const Value& value) & {
    if (is_reference_ || home_.is_outer()) return assign_elsewhere(value);
    data_ = value.data_;
    return *this;
  }
  Value operator=(const Value& value) &&;

  Value& operator++() &;
  Value& operator--() &;
  Value operator++() &&;
  Value operator--() &&;
  Value operator++(int) &;
  Value operator--(int) &;
  Value operator++(int) &&;
  Value operator--(int) &&;

  /// A native branch. The function is run again for the other outcome, and the device chooses between the two.
  explicit operator bool() const;
  /// So is an implicit conversion. As a template it leads to no other type, as `double d = v` would have it.
  template <std::same_as<bool> Bool>
  operator Bool() const {
    return static_cast<bool>(*this);
  }

  /// `DType::record` for a dual number, record or tuple.
  constexpr DType dtype() const { return data_.dtype; }
  constexpr bool is_weak() const { return data_.weak; }

  /// A field of a record; a dual number has "value" and "partial".
  Value field(std::string_view name) const&;
  Value field(std::string_view name) &&;
  /// An element of a field that is a fixed array, or a part of a tuple.
  Value operator[](const Value& index) const&;
  Value operator[](const Value& index) &&;
  /// How many fields, elements or parts it has; 0 for a number.
  std::size_t size() const;
  Value real() const;
  Value imag() const;

  constexpr const detail::ValueData& detail_data() const { return data_; }
  /// Makes this very object, but not its copies, refer to the element that it was loaded from.
  void detail_bind();
  void detail_rebind(const detail::ValueData& data) { data_ = data; }
  static Value& detail_owner(detail::Watch& watch);

 private:
  Value& assign_elsewhere(const Value& value);

  detail::ValueData data_;
  detail::Home home_;
  bool is_reference_ = false;
  detail::Watch watch_;
};

namespace detail {

template <class T>
inline constexpr bool is_value_of = false;
template <class T>
inline constexpr bool is_value_of<ValueOf<T>> = true;

template <class T>
struct PlainType {
  using type = std::conditional_t<std::is_same_v<T, long double>, double, T>;
};
template <class T>
struct PlainType<ValueOf<T>> : PlainType<T> {};
/// The C++ type that a ValueOf stands for; any other type itself.
template <class T>
using Plain = typename PlainType<T>::type;

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;
/// A Value, or the result of a fold inside a body.
template <class T>
concept Assignable =
    std::is_convertible_v<T, Value> && std::is_assignable_v<T, const Value&> && !is_value_of<std::remove_cvref_t<T>>;

Value apply(Operator op, const Value& a, const Value& b);
Value negate(const Value& a);

constexpr Value arithmetic(Operator op, const Value& a, const Value& b) {
  return std::is_constant_evaluated() ? Value(host_arithmetic(op, a.detail_data(), b.detail_data())) : apply(op, a, b);
}

Value narrow_like(const Value& target, const Value& result);
/// What a compound assignment gives `target`. C++ narrows it to the target's type, so a wrap is then in no doubt.
constexpr Value assigned(const Value& target, const Value& result) {
  const ValueData& data = result.detail_data();
  return data.weak || (data.promoted == Promoted::no && !data.may_be_unsigned) ? result : narrow_like(target, result);
}

constexpr Value bare(const Value& operand) {
  ValueData data = operand.detail_data();
  data.bare = true;
  return Value(data);
}
template <class T>
concept IntegerOrValue = std::is_integral_v<T> || std::is_same_v<T, Value>;
/// Tells a C++ integer, which keeps its value on the host, from `T(n)`, which may not.
template <class T>
constexpr Value as_written(const T& number) {
  if constexpr (std::is_integral_v<T>) {
    return bare(number);
  } else {
    return number;
  }
}
/// What `ri::cast<T>` gives. An integer is const, since nothing else tells `cast<int>(v) / 2` from `T(cast<int>(v)) /
/// 2`.
template <class T>
using CastResult = std::conditional_t<std::is_integral_v<T>, const Value, Value>;

/// For a binding whose language wraps narrow integers and keeps its own exceptions. Call it as its function starts.
void trace_as_other_language();
/// Says that the running function is a generic lambda, which may also run on the host with numbers for its Values.
void trace_as_template();
/// Has the running function traced once more, until `*seen_to_repeat` is set, and refuses it if it then differs.
void require_repeatable(bool* seen_to_repeat);
template <class F>
inline bool repeats = false;

/// A host number that is compiled into kernels: for a library's own constants.
constexpr Value literal(const Value& number) {
  ValueData data = number.detail_data();
  data.literal = true;
  return Value(data);
}

/// A weak constant that compares exactly. Each side is the sign of its true value less that nearest number.
constexpr Value irrational(double nearest64, int side64, float nearest32, int side32) {
  ValueData data = host_floats(Form::irrational, nearest64, nearest32);
  data.side64 = static_cast<std::int8_t>(side64);
  data.side32 = static_cast<std::int8_t>(side32);
  return literal(Value(data));
}

/// A weak constant that differs with the precision that it meets, as does whatever is computed from it.
constexpr Value by_precision(double as_double, float as_float, int integer_bound = 0) {
  ValueData data = host_floats(Form::by_precision, as_double, as_float);
  data.bound = static_cast<std::int8_t>(integer_bound);
  return literal(Value(data));
}

/// Records a call of the math library's function of this name. Several results come as a tuple: take `result[k]`.
Value call_library(std::string_view name, std::initializer_list<Value> arguments);

Value make_complex(const Value& real, const Value& imag);
Value make_dual(const Value& value, const Value& partial);
constexpr bool is_dual(const Value& value) { return value.detail_data().form == Form::dual; }
/// The upper half of the full product of two uint32 or uint64.
Value multiply_high(const Value& a, const Value& b);

}  // namespace detail

constexpr Value operator+(const Value& a) { return a; }
constexpr Value operator-(const Value& a) {
  return std::is_constant_evaluated() ? Value(detail::host_negation(a.detail_data())) : detail::negate(a);
}
constexpr Value operator+(const Value& a, const Value& b) { return detail::arithmetic(detail::Operator::add, a, b); }
constexpr Value operator-(const Value& a, const Value& b) {
  return detail::arithmetic(detail::Operator::subtract, a, b);
}
constexpr Value operator*(const Value& a, const Value& b) {
  return detail::arithmetic(detail::Operator::multiply, a, b);
}
/// Truncates between integers, unless both are host numbers.
constexpr Value operator/(const Value& a, const Value& b) { return detail::arithmetic(detail::Operator::divide, a, b); }
template <class T>
  requires std::is_integral_v<T>
constexpr Value operator/(const Value& a, T b) {
  return a / detail::bare(b);
}
template <std::same_as<const Value> Cast, class T>
  requires std::is_integral_v<std::remove_cvref_t<T>> || std::is_same_v<T, const Value>
constexpr Value operator/(Cast&& a, T&& b) {
  return detail::arithmetic(detail::Operator::divide, detail::bare(a), detail::bare(b));
}
Value operator%(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);
Value operator~(const Value& a);
Value operator!(const Value& a);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);

template <class Char, class Traits, class Number>
  requires std::is_same_v<Number, Value> || detail::is_value_of<Number>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out, const Number&) {
  static_assert(sizeof(Number) == 0,
                "a traced value has no number until the kernel runs: write ri::print(\"v={}\", v)");
  return out;
}

// Like `=`, these rebind a variable and store to an element.
#define RICCI_COMPOUND_ASSIGNMENT(op)                                                       \
  template <detail::Assignable Target, class Operand>                                       \
    requires std::is_convertible_v<const Operand&, Value>                                   \
  constexpr decltype(auto) operator op##=(Target&& target, const Operand& operand) {        \
    const Value old = target;                                                               \
    const std::conditional_t<std::is_integral_v<Operand>, Operand, Value>& other = operand; \
    return static_cast<Target&&>(target) = detail::assigned(old, old op other);             \
  }
RICCI_COMPOUND_ASSIGNMENT(+)
RICCI_COMPOUND_ASSIGNMENT(-)
RICCI_COMPOUND_ASSIGNMENT(*)
RICCI_COMPOUND_ASSIGNMENT(/)
RICCI_COMPOUND_ASSIGNMENT(%)
RICCI_COMPOUND_ASSIGNMENT(&)
RICCI_COMPOUND_ASSIGNMENT(|)
RICCI_COMPOUND_ASSIGNMENT(^)
RICCI_COMPOUND_ASSIGNMENT(<<)
RICCI_COMPOUND_ASSIGNMENT(>>)
#undef RICCI_COMPOUND_ASSIGNMENT

/// Chooses with no native branch, so it adds no path. The value not chosen raises no error.
Value where(const Value& condition, const Value& a, const Value& b);
template <detail::IntegerOrValue A, detail::IntegerOrValue B>
  requires std::is_integral_v<A> || std::is_integral_v<B>
Value where(const Value& condition, const A& a, const B& b) {
  return where(condition, detail::as_written(a), detail::as_written(b));
}
/// Both pass NaN on.
Value min(const Value& a, const Value& b);
Value max(const Value& a, const Value& b);
/// Floats saturate into integers, with 0 for NaN; integers wrap; a complex number gives its real part.
Value cast(const Value& value, DType type);
template <class T>
  requires(!detail::is_value_of<T>)
detail::CastResult<T> cast(const Value& value) {  // NOLINT(readability-const-return-type)
  return cast(value, dtype_of<T>);
}
/// The same bits as another type of the same size.
Value bit_cast(const Value& value, DType type);
template <class T>
Value bit_cast(const Value& value) {
  return bit_cast(value, dtype_of<T>);
}

template <detail::Arithmetic C, detail::Arithmetic A, detail::Arithmetic B>
constexpr std::common_type_t<A, B> where(C condition, A a, B b) {
  using T = std::common_type_t<A, B>;
  return condition != C{} ? static_cast<T>(a) : static_cast<T>(b);
}
template <detail::Arithmetic A, detail::Arithmetic B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  using T = std::common_type_t<A, B>;
  return where(static_cast<T>(b) < static_cast<T>(a) || b != b, b, a);
}
template <detail::Arithmetic A, detail::Arithmetic B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  using T = std::common_type_t<A, B>;
  return where(static_cast<T>(b) > static_cast<T>(a) || b != b, b, a);
}
template <detail::Arithmetic T, detail::Arithmetic From>
constexpr T cast(From number) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    if (number != number) return 0;
    if (number <= static_cast<From>(std::numeric_limits<T>::min())) return std::numeric_limits<T>::min();
    if (number >= static_cast<From>(std::numeric_limits<T>::max())) return std::numeric_limits<T>::max();
  }
  return static_cast<T>(number);
}

// The math library has these for host numbers, and all the other functions for both.
Value abs(const Value& x);
Value sqrt(const Value& x);
Value fma(const Value& a, const Value& b, const Value& c);
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);
Value rint(const Value& x);
Value copysign(const Value& magnitude, const Value& sign);
/// Integers give an integer. A small integer exponent that is a host number becomes multiplications.
Value pow(const Value& base, const Value& exponent);
Value popcount(const Value& x);
Value countl_zero(const Value& x);
Value countr_zero(const Value& x);
Value real(const Value& z);
Value imag(const Value& z);
Value conj(const Value& z);
/// The quotient rounded toward zero, and the remainder that goes with it.
Value div(const Value& a, const Value& b);
Value rem(const Value& a, const Value& b);
/// The quotient rounded down, and the remainder that goes with it.
Value fld(const Value& a, const Value& b);
Value mod(const Value& a, const Value& b);

}  // namespace ricci

/// Each limit is that of the type that it meets.
template <>
class std::numeric_limits<ricci::Value> {
  using Double = numeric_limits<double>;
  using Float = numeric_limits<float>;
  using Value = ricci::Value;

 public:
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false,
                        is_bounded = true, is_iec559 = true, has_infinity = true, has_quiet_NaN = true;
  static constexpr int radix = 2;

  static constexpr Value min() { return ricci::detail::by_precision(Double::min(), Float::min(), -1); }
  static constexpr Value max() { return ricci::detail::by_precision(Double::max(), Float::max(), 1); }
  static constexpr Value lowest() { return -max(); }
  static constexpr Value epsilon() { return ricci::detail::by_precision(Double::epsilon(), Float::epsilon()); }
  static constexpr Value denorm_min() { return ricci::detail::by_precision(Double::denorm_min(), Float::denorm_min()); }
  static constexpr Value round_error() { return 0.5; }
  static constexpr Value infinity() { return ricci::detail::literal(Double::infinity()); }
  static constexpr Value quiet_NaN() { return ricci::detail::literal(Double::quiet_NaN()); }
};
