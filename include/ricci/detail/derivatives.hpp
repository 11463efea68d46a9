// The derivative of each math function, for dual numbers and gradients alike.
//
// `slope(tag, y, x...)` gives the partial derivatives at the arguments `x...`, where the function's value is `y`.
// `tangent(tag, x, dx)` serves functions that have no complex derivative. Rules use only functions that have
// derivatives themselves, so they nest. Calls are qualified, to keep std::complex's own functions out.
#pragma once

#include <ricci/math/composite.hpp>

namespace ricci::detail::math::fn {

namespace ri = ricci;

/// A real number in the precision of `T`. Unlike a complex one, it keeps the sign of a zero imaginary part.
template <class T>
constexpr auto number(double value) {
  if constexpr (ComplexLike<Scalar<T>>) {
    return static_cast<typename Scalar<T>::value_type>(value);
  } else {
    return static_cast<Scalar<T>>(value);
  }
}
template <class T>
inline constexpr auto one = number<T>(1);

template <class T>
T square(const T& x) {
  return x * x;
}

/// x or -x, whichever is in the right half plane. Unlike abs it is smooth, for use in even functions.
template <class T>
T rightward(const T& x) {
  return where(ri::real(x) < 0, -x, x);
}

/// Whether 1 + x² is x² after rounding. It may overflow.
template <class T>
auto is_huge(const T& x) {
  return ri::abs(innermost(x)) > 0x1p30;
}

/// 1 - exp(x), and +0 at either zero.
template <class T>
T complement_of_exp(const T& x) {
  return 0 - ri::expm1(x);
}

#define RICCI_SLOPE(name, formula)                                          \
  template <class T>                                                        \
  T slope(name, [[maybe_unused]] const T& y, [[maybe_unused]] const T& x) { \
    return formula;                                                         \
  }
RICCI_SLOPE(sqrt, number<T>(0.5) / y)
RICCI_SLOPE(rsqrt, number<T>(-0.5) * y / x)
RICCI_SLOPE(cbrt, 1 / (3 * y * y))
RICCI_SLOPE(exp, y)
RICCI_SLOPE(exp2, y* logtwo)
RICCI_SLOPE(exp10, y* logten)
RICCI_SLOPE(expm1, ri::exp(x))
RICCI_SLOPE(log, one<T> / x)
RICCI_SLOPE(log2, number<T>(1 / logtwo) / x)
RICCI_SLOPE(log10, number<T>(1 / logten) / x)
RICCI_SLOPE(log1p, one<T> / (one<T> + x))
RICCI_SLOPE(sin, ri::cos(x))
RICCI_SLOPE(cos, -ri::sin(x))
RICCI_SLOPE(tan, square(one<T> / ri::cos(x)))
RICCI_SLOPE(sinpi, pi* ri::cospi(x))
RICCI_SLOPE(cospi, -pi* ri::sinpi(x))
RICCI_SLOPE(asin, one<T> / (ri::sqrt(one<T> - x) * ri::sqrt(one<T> + x)))
RICCI_SLOPE(acos, -slope(asin{}, y, x))
RICCI_SLOPE(atan, one<T> / (one<T> + x * x))
RICCI_SLOPE(sinh, ri::cosh(x))
RICCI_SLOPE(cosh, ri::sinh(x))
RICCI_SLOPE(asinh, one<T> / where(is_huge(x), rightward(x), ri::sqrt(one<T> + x * x)))
RICCI_SLOPE(acosh, one<T> / ri::sqrt(x - one<T>) / ri::sqrt(x + one<T>))
RICCI_SLOPE(atanh, one<T> / ((one<T> - x) * (one<T> + x)))
RICCI_SLOPE(erf, T(2 * invsqrtpi) * ri::exp(-x * x))
RICCI_SLOPE(erfc, -slope(erf{}, y, x))
RICCI_SLOPE(erfinv, T(sqrtpi / 2) * ri::exp(y * y))
RICCI_SLOPE(tgamma, y* ri::digamma(x))
RICCI_SLOPE(lgamma, ri::digamma(x))
RICCI_SLOPE(digamma, ri::trigamma(x))
RICCI_SLOPE(xlogx, one<T> + ri::log(x))
RICCI_SLOPE(xexpx, ri::xexpy(1 + x, x))
RICCI_SLOPE(logistic, y* ri::logistic(-x))
RICCI_SLOPE(logit, 1 / (x * (1 - x)))
RICCI_SLOPE(loglogistic, ri::logistic(-x))
RICCI_SLOPE(log1mlogistic, -ri::logistic(x))
RICCI_SLOPE(logitexp, 1 / complement_of_exp(x))
RICCI_SLOPE(logit1mexp, -1 / complement_of_exp(x))
RICCI_SLOPE(log1psq, where(is_huge(x), 2 / x, 2 * x / (1 + x * x)))
RICCI_SLOPE(log1pexp, ri::logistic(x))
RICCI_SLOPE(softplus, ri::logistic(x))
RICCI_SLOPE(log1mexp, -ri::exp(x) / complement_of_exp(x))
RICCI_SLOPE(log2mexp, -ri::exp(x) * ri::exp(-y))
RICCI_SLOPE(logexpm1, 1 / complement_of_exp(-x))
RICCI_SLOPE(invsoftplus, 1 / complement_of_exp(-x))
RICCI_SLOPE(log1pmx, where(x == infinity, T(-1), -x / (1 + x)))
RICCI_SLOPE(logmxp1, where(x == infinity, T(-1), (1 - x) / x))
RICCI_SLOPE(logcosh, ri::tanh(x))
RICCI_SLOPE(logabssinh, 1 / ri::tanh(x))
RICCI_SLOPE(logabstanh, 2 / ri::sinh(2 * x))
RICCI_SLOPE(cloglog, 1 / (0 - ri::xlog1py(1 - x, -x)))
RICCI_SLOPE(cexpexp, where(x > 10, T(0), ri::exp(x) * ri::exp(-ri::exp(x))))
#undef RICCI_SLOPE

// 1 - y² would cancel, and 1 / cosh² overflow.
template <class T>
T slope(tanh, const T&, const T& x) {
  const T small = ri::exp(number<T>(-2) * rightward(x));
  return number<T>(4) * small / square(one<T> + small);
}

template <class T>
std::array<T, 2> slope(pow, const T& y, const T& base, const T& exponent) {
  const auto at_origin = both(base == T(0), exponent == T(0));
  return {where(at_origin, T(0), exponent * ri::pow(base, exponent - one<T>)),
          where(either(at_origin, y == T(0)), T(0), y * ri::log(base))};
}
template <class T>
std::array<T, 2> slope(divide, const T& y, const T&, const T& b) {
  return {ri::divide(one<T>, b), -ri::divide(y, b)};
}
template <class T>
std::array<T, 3> slope(fma, const T&, const T& a, const T& b, const T&) {
  return {b, a, T(1)};
}
template <class T>
std::array<T, 3> slope(lerp, const T&, const T& a, const T& b, const T& t) {
  return {1 - t, t, b - a};
}
template <class T>
std::array<T, 2> slope(copysign, const T&, const T& a, const T& b) {
  return {ri::copysign(one<T>, innermost(a)) * ri::copysign(one<T>, innermost(b)), T(0)};
}
template <class T>
std::array<T, 2> slope(ldexp, const T&, const T&, const T& n) {
  return {ri::ldexp(one<T>, innermost(n)), T(0)};
}
template <class T>
std::array<T, 2> slope(nextafter, const T&, const T&, const T&) {
  return {T(1), T(0)};
}
template <class T>
std::array<T, 2> slope(fmod, const T& y, const T& a, const T& b) {
  return {T(1), ri::rint((y - a) / b)};
}
template <class T>
std::array<T, 2> slope(remainder, const T& y, const T& a, const T& b) {
  return slope(fmod{}, y, a, b);
}

/// A side's share of a length: 0 at the origin, and ±1 if it is infinite.
template <class T>
T share(const T& side, const T& length) {
  return where(length == 0, T(0), where(ri::isinf(side), ri::sign(side), side / length));
}
template <class T>
std::array<T, 2> slope(hypot, const T& y, const T& a, const T& b) {
  return {share(a, y), share(b, y)};
}
template <class T>
std::array<T, 3> slope(hypot, const T& y, const T& a, const T& b, const T& c) {
  return {share(a, y), share(b, y), share(c, y)};
}
template <class T>
std::array<T, 2> slope(atan2, const T&, const T& a, const T& b) {
  const T length = ri::hypot(a, b), divisor = where(length == 0, T(1), length);
  return {share(b, length) / divisor, -share(a, length) / divisor};
}

template <class T>
std::array<T, 2> slope(xlogy, const T&, const T& a, const T& b) {
  const auto at_origin = both(a == T(0), b == T(0));
  return {where(at_origin, T(0), ri::log(b)), where(at_origin, T(0), a / b)};
}
template <class T>
std::array<T, 2> slope(xlog1py, const T&, const T& a, const T& b) {
  const auto at_origin = both(a == T(0), b == T(-1));
  return {where(at_origin, T(0), ri::log1p(b)), where(at_origin, T(0), a / (one<T> + b))};
}
template <class T>
std::array<T, 2> slope(xexpy, const T& y, const T&, const T& b) {
  return {ri::exp(b), y};
}
template <class T>
std::array<T, 2> slope(logaddexp, const T&, const T& a, const T& b) {
  const T gap = where(both(a == b, ri::isinf(a)), T(0), a - b);
  const auto is_empty = both(a == -infinity, b == -infinity);
  return {where(is_empty, T(0), ri::logistic(gap)), where(is_empty, T(0), ri::logistic(-gap))};
}
template <class T>
std::array<T, 2> slope(logsubexp, const T&, const T& a, const T& b) {
  const auto is_empty = both(a == -infinity, b == -infinity);
  return {where(is_empty, T(0), -1 / ri::expm1(b - a)), where(is_empty, T(0), 1 / complement_of_exp(a - b))};
}
template <class T>
std::array<T, 2> slope(softplus, const T&, const T& x, const T& sharpness) {
  const T size = rightward(sharpness * x), tail = ri::xexpy(size, -size) * ri::logistic(size) + ri::log1pexp(-size);
  return {ri::logistic(sharpness * x), -tail / sharpness / sharpness};
}
template <class T>
std::array<T, 2> slope(invsoftplus, const T&, const T& x, const T& sharpness) {
  const T product = sharpness * x, rest = complement_of_exp(-product);
  return {1 / rest, (ri::xexpy(product, -product) / rest - ri::log1mexp(-product)) / sharpness / sharpness};
}

#define RICCI_TANGENT(name, formula)                                              \
  template <class T>                                                              \
  auto tangent(name, [[maybe_unused]] const T& x, [[maybe_unused]] const T& dx) { \
    return formula;                                                               \
  }
RICCI_TANGENT(real, ri::real(dx))
RICCI_TANGENT(imag, ri::imag(dx))
RICCI_TANGENT(conj, ri::conj(dx))
RICCI_TANGENT(abs, ri::real(ri::conj(ri::sign(x)) * dx))
RICCI_TANGENT(abs2, 2 * ri::real(ri::conj(x) * dx))
RICCI_TANGENT(angle, where(x == T(0), 0, ri::imag(ri::divide(dx, x))))
RICCI_TANGENT(sign, where(x == T(0), T(0), (dx - ri::sign(x) * tangent(abs{}, x, dx)) / T(ri::abs(x))))
RICCI_TANGENT(floor, T(0))
RICCI_TANGENT(ceil, T(0))
RICCI_TANGENT(trunc, T(0))
RICCI_TANGENT(rint, T(0))
RICCI_TANGENT(round, T(0))
RICCI_TANGENT(logb, T(0))
#undef RICCI_TANGENT

}  // namespace ricci::detail::math::fn
