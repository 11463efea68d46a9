// The functions that are short compositions of others. Include <ricci/math.hpp>.
#pragma once

#include <ricci/detail/math_compositions.hpp>

namespace ricci {

// Choices.
RICCI_MATH_TEMPLATE(min, Composed, numbers)
RICCI_MATH_TEMPLATE(max, Composed, numbers)
RICCI_MATH_TERNARY(clamp, Composed, numbers)
RICCI_MATH_UNARY(saturate, Composed, numbers)
RICCI_MATH_BINARY(fmin, Composed, floats)
RICCI_MATH_BINARY(fmax, Composed, floats)
RICCI_MATH_BINARY(fdim, Composed, floats)

// Sizes and directions of real and complex numbers.
RICCI_MATH_UNARY(sign, Composed, numbers)
RICCI_MATH_UNARY(abs2, Composed, numbers)
RICCI_MATH_UNARY(angle, Composed, floats)
RICCI_MATH_UNARY(fabs, Composed, floats)

// Division.
RICCI_MATH_BINARY(divide, Composed, floats)
RICCI_MATH_TEMPLATE(div, Composed, numbers)
RICCI_MATH_TEMPLATE(rem, Composed, numbers)
RICCI_MATH_TEMPLATE(fld, Composed, numbers)
RICCI_MATH_TEMPLATE(mod, Composed, numbers)

// Integers.
RICCI_MATH_BINARY(gcd, Composed, numbers)
RICCI_MATH_BINARY(lcm, Composed, numbers)
RICCI_MATH_TEMPLATE(popcount, Composed, numbers)
RICCI_MATH_TEMPLATE(countl_zero, Composed, numbers)
RICCI_MATH_TEMPLATE(countr_zero, Composed, numbers)
RICCI_MATH_UNARY(countl_one, Composed, numbers)
RICCI_MATH_UNARY(countr_one, Composed, numbers)
RICCI_MATH_UNARY(bit_width, Composed, numbers)

// Tests.
RICCI_MATH_UNARY(isnan, Composed, values)
RICCI_MATH_UNARY(isinf, Composed, values)
RICCI_MATH_UNARY(isfinite, Composed, values)
RICCI_MATH_UNARY(isnormal, Composed, values)
RICCI_MATH_UNARY(signbit, Composed, values)
RICCI_MATH_UNARY(fpclassify, Composed, values)
RICCI_MATH_BINARY(isgreater, Composed, values)
RICCI_MATH_BINARY(isgreaterequal, Composed, values)
RICCI_MATH_BINARY(isless, Composed, values)
RICCI_MATH_BINARY(islessequal, Composed, values)
RICCI_MATH_BINARY(islessgreater, Composed, values)
RICCI_MATH_BINARY(isunordered, Composed, values)

// Rounding to int64.
RICCI_MATH_UNARY(lround, Composed, values)
RICCI_MATH_UNARY(lrint, Composed, values)

RICCI_MATH_UNARY(trigamma, Composed, floats)

// Second names that the standard library has.
#define RICCI_MATH_ALIAS(alias, name)  \
  template <detail::math::Number... A> \
  auto alias(const A&... arguments) {  \
    return ricci::name(arguments...);  \
  }
RICCI_MATH_ALIAS(norm, abs2)
RICCI_MATH_ALIAS(arg, angle)
RICCI_MATH_ALIAS(nearbyint, rint)
RICCI_MATH_ALIAS(llround, lround)
RICCI_MATH_ALIAS(llrint, lrint)
RICCI_MATH_ALIAS(scalbn, ldexp)
RICCI_MATH_ALIAS(scalbln, ldexp)
RICCI_MATH_ALIAS(nexttoward, nextafter)
#undef RICCI_MATH_ALIAS

// std::gcd and std::lcm accept any types, so these must be more specialised.
#define RICCI_MATH_MIXED(name)      \
  template <detail::Arithmetic T>   \
  Value name(const Value& a, T b) { \
    return name(a, Value(b));       \
  }                                 \
  template <detail::Arithmetic T>   \
  Value name(T a, const Value& b) { \
    return name(Value(a), b);       \
  }
RICCI_MATH_MIXED(gcd)
RICCI_MATH_MIXED(lcm)
#undef RICCI_MATH_MIXED

namespace detail::math::fn {
struct pow {
  static constexpr const char* label = "pow";
  static constexpr Takes takes = Takes::floats;
  template <Arithmetic T>
  static T real_body(T base, T exponent) {
    return std::pow(base, exponent);
  }
  template <class T>
  static Parts<T> complex_body(const Parts<T>& base, const Parts<T>& exponent) {
    return Complex<T>::pow(base, exponent);
  }
  static Value traced(const Value& base, const Value& exponent) { return ricci::pow(base, exponent); }
};
}  // namespace detail::math::fn

/// Integers give an integer, and a small integer exponent becomes multiplications.
template <class... A>
  requires detail::math::Typed<A...>
auto pow(const A&... arguments) {
  return detail::math::power<detail::math::fn::pow>(arguments...);
}

/// (sin x, cos x).
template <detail::math::Number T>
auto sincos(const T& x) {
  return std::pair{ricci::sin(x), ricci::cos(x)};
}

/// (fraction, exponent), with |fraction| in [1/2, 1) and x = fraction * 2^exponent.
template <detail::math::Number T>
auto frexp(const T& x) {
  const auto exponent = where(detail::math::both(ricci::isfinite(x), x != 0), ricci::ilogb(x), -1) + 1;
  return std::pair{ricci::ldexp(x, -exponent), exponent};
}

/// (fractional part, integral part), each with the sign of `x`.
template <detail::math::Number T>
auto modf(const T& x) {
  const auto whole = ricci::trunc(x);
  const auto fraction = where(ricci::isinf(x), 0, x - whole);
  return std::pair{where(detail::math::both(fraction == 0, ricci::signbit(x)), -(0 - fraction), fraction), whole};
}

/// (remainder(x, y), the quotient's sign and lowest three bits).
template <detail::math::Number X, detail::math::Number Y>
auto remquo(const X& x, const Y& y) {
  const auto a = ricci::fabs(detail::math::innermost(x));
  const auto b = ricci::fabs(detail::math::innermost(y));
  const auto bits = cast<int>(ricci::rint(ricci::fmod(a, 8 * b) / b - ricci::remainder(a, b) / b)) & 7;
  return std::pair{ricci::remainder(x, y), where(ricci::signbit(x) != ricci::signbit(y), -bits, bits)};
}

// The forms of <cmath>, which give the second result through a pointer.
template <detail::math::Number T, class Out>
auto frexp(const T& x, Out* out) {
  return detail::math::store_second(ricci::frexp(x), out);
}
template <detail::math::Number T, class Out>
auto modf(const T& x, Out* out) {
  return detail::math::store_second(ricci::modf(x), out);
}
template <detail::math::Number X, detail::math::Number Y, class Out>
auto remquo(const X& x, const Y& y, Out* out) {
  return detail::math::store_second(ricci::remquo(x, y), out);
}

}  // namespace ricci
