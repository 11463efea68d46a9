// The algorithms behind the math functions. The library compiles each class template for float, double and Value, so
// a host result does not depend on the flags of the program that asks for it.
#pragma once

#include <cmath>
#include <type_traits>

#include <ricci/value.hpp>

namespace ricci::detail::math {

template <class T>
struct LogExp {
  static T xlogx(T x), xexpx(T x), xlogy(T x, T y), xlog1py(T x, T y), xexpy(T x, T y);
  static T logistic(T x), logit(T x), loglogistic(T x), logitexp(T x), log1mlogistic(T x), logit1mexp(T x);
  static T log1psq(T x), log1pexp(T x), log1mexp(T x), log2mexp(T x), logexpm1(T x), log1pmx(T x), logmxp1(T x);
  static T softplus(T x), softplus(T x, T sharpness), invsoftplus(T y), invsoftplus(T y, T sharpness);
  static T logaddexp(T x, T y), logsubexp(T x, T y);
  static T logcosh(T x), logabssinh(T x), logabstanh(T x), cloglog(T x), cexpexp(T x);
};

template <class T>
struct Special {
  static T sinpi(T x), cospi(T x), rsqrt(T x), erfinv(T x), digamma(T x), lerp(T a, T b, T t);
};

/// The Bernoulli numbers B2, B4, … B16.
inline constexpr double even_bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                            5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/// A complex number, over host numbers or Values.
template <class T>
struct Parts {
  T re, im;
};

template <class T>
struct Complex {
  using Z = Parts<T>;
  static T real(Z z) { return z.re; }
  static T imag(Z z) { return z.im; }
  static Z conj(Z z) { return {z.re, -z.im}; }
  static T abs(Z z), abs2(Z z), angle(Z z);
  static Z sign(Z z), divide(Z a, Z b), sqrt(Z z), rsqrt(Z z), pow(Z base, Z exponent);
  static Z exp(Z z), exp2(Z z), exp10(Z z), expm1(Z z), log(Z z), log2(Z z), log10(Z z), log1p(Z z);
  static Z xlogx(Z z), xlogy(Z x, Z y), xlog1py(Z x, Z y);
  static Z sin(Z z), cos(Z z), tan(Z z), sinh(Z z), cosh(Z z), tanh(Z z);
  static Z asin(Z z), acos(Z z), atan(Z z), asinh(Z z), acosh(Z z), atanh(Z z);
};

/// Compiled for int64, uint64 and Value. Results wrap.
template <class T>
struct Integers {
  static T gcd(T a, T b), lcm(T a, T b);
};
template <class T>
using Widened =
    std::conditional_t<std::is_signed_v<T>, std::int64_t, std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>>;

/// An `arithmetic` error if `exponent` is negative.
std::uint64_t wrapping_power(std::uint64_t base, std::uint64_t exponent, bool negative);
[[noreturn]] void reject_zero_divisor();

/// Host versions of what a back end supplies for Values, where the standard library's will not do.
struct Host {
  static float exp10(float x), lgamma(float x), ldexp(float x, float n);
  static double exp10(double x), lgamma(double x), ldexp(double x, double n);

  template <Arithmetic T>
  static T abs(T x) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::abs(x);
    } else {
      return static_cast<T>(x > 0 ? x : 0 - static_cast<std::uint64_t>(x));
    }
  }
  template <Arithmetic T>
  static T real(T x) {
    return x;
  }
  template <Arithmetic T>
  static T imag(T) {
    return 0;
  }
  template <Arithmetic T>
  static T conj(T x) {
    return x;
  }
  template <Arithmetic T>
  static T hypot(T x, T y) {
    return std::hypot(x, y);
  }
  // std::hypot of three gives NaN for an infinity.
  template <Arithmetic T>
  static T hypot(T x, T y, T z) {
    return std::hypot(std::hypot(x, y), z);
  }
};

}  // namespace ricci::detail::math
