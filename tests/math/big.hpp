// MPFR numbers with operators, real and complex: the oracle.
#pragma once

#include <mpfr.h>

namespace oracle {

/// Each has the precision that `mpfr_set_default_prec` last gave.
class Big {
 public:
  Big(long double number = 0) { mpfr_init_set_ld(value_, number, MPFR_RNDN); }
  Big(const Big& other) { mpfr_init_set(value_, other.value_, MPFR_RNDN); }
  Big& operator=(const Big& other) {
    mpfr_set(value_, other.value_, MPFR_RNDN);
    return *this;
  }
  ~Big() { mpfr_clear(value_); }

  template <class Function, class... Operands>
  static Big of(Function function, const Operands&... operands) {
    Big result;
    function(result.value_, operands.value_..., MPFR_RNDN);
    return result;
  }
  static Big parse(const char* text) {
    Big result;
    mpfr_set_str(result.value_, text, 10, MPFR_RNDN);
    return result;
  }
  long double rounded() const { return mpfr_get_ld(value_, MPFR_RNDN); }
  template <class T>
  T as() const {
    return sizeof(T) == sizeof(float) ? mpfr_get_flt(value_, MPFR_RNDN) : mpfr_get_d(value_, MPFR_RNDN);
  }

  friend bool operator<(const Big& a, const Big& b) { return mpfr_less_p(a.value_, b.value_) != 0; }
  friend bool operator==(const Big& a, const Big& b) { return mpfr_equal_p(a.value_, b.value_) != 0; }

 private:
  mpfr_t value_;
};

#define UNARY(name, function) \
  inline Big name(const Big& x) { return Big::of(mpfr_##function, x); }
#define BINARY(name, function) \
  inline Big name(const Big& x, const Big& y) { return Big::of(mpfr_##function, x, y); }
UNARY(operator-, neg)
UNARY(abs, abs)
UNARY(sqrt, sqrt)
UNARY(cbrt, cbrt)
UNARY(exp, exp)
UNARY(exp2, exp2)
UNARY(exp10, exp10)
UNARY(expm1, expm1)
UNARY(log, log)
UNARY(log2, log2)
UNARY(log10, log10)
UNARY(log1p, log1p)
UNARY(sin, sin)
UNARY(cos, cos)
UNARY(tan, tan)
UNARY(asin, asin)
UNARY(acos, acos)
UNARY(atan, atan)
UNARY(sinh, sinh)
UNARY(cosh, cosh)
UNARY(tanh, tanh)
UNARY(asinh, asinh)
UNARY(acosh, acosh)
UNARY(atanh, atanh)
UNARY(sinpi, sinpi)
UNARY(cospi, cospi)
UNARY(erf, erf)
UNARY(erfc, erfc)
UNARY(digamma, digamma)
UNARY(tgamma, gamma)
BINARY(operator+, add)
BINARY(operator-, sub)
BINARY(operator*, mul)
BINARY(operator/, div)
BINARY(pow, pow)
BINARY(hypot, hypot)
BINARY(atan2, atan2)
BINARY(min, min)
BINARY(max, max)
#undef UNARY
#undef BINARY

inline Big big_pi() { return Big::of(mpfr_const_pi); }
inline Big lgamma(const Big& x) {
  int sign = 0;
  return Big::of([&](auto out, auto in, auto rounding) { mpfr_lgamma(out, &sign, in, rounding); }, x);
}

/// The textbook formulas, which are right with enough bits.
struct BigComplex {
  BigComplex(const Big& real, const Big& imag) : re(real), im(imag) {}
  Big re, im;
};
using Z = const BigComplex&;

inline BigComplex operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
inline BigComplex operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
inline BigComplex operator*(Z a, Z b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
inline BigComplex operator+(Z z, const Big& x) { return {z.re + x, z.im}; }
inline BigComplex operator-(const Big& x, Z z) { return {x - z.re, -z.im}; }
inline BigComplex operator/(Z z, const Big& x) { return {z.re / x, z.im / x}; }
inline BigComplex operator/(Z a, Z b) { return a * BigComplex(b.re, -b.im) / (b.re * b.re + b.im * b.im); }
inline BigComplex times_i(Z z) { return {-z.im, z.re}; }
inline BigComplex over_i(Z z) { return {z.im, -z.re}; }
inline BigComplex exp(Z z) { return {exp(z.re) * cos(z.im), exp(z.re) * sin(z.im)}; }
inline BigComplex log(Z z) { return {log(hypot(z.re, z.im)), atan2(z.im, z.re)}; }
inline BigComplex sqrt(Z z) { return exp(log(z) / 2); }
inline BigComplex sinh(Z z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
inline BigComplex cosh(Z z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
inline BigComplex tanh(Z z) {
  const BigComplex held(min(max(z.re, -1000), 1000), z.im);
  return sinh(held) / cosh(held);
}
inline BigComplex asinh(Z z) { return log(z + sqrt(z * z + 1)); }
inline BigComplex asin(Z z) { return over_i(asinh(times_i(z))); }
inline BigComplex atanh(Z z) { return (log(z + 1) - log(1 - z)) / 2; }

}  // namespace oracle
