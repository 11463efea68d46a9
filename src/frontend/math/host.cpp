// What only host numbers need.
#include <math.h>

#include "base/fail.hpp"
#include "frontend/math/numerics.hpp"

namespace ricci::detail {

void reject_decimal(ErrorKind kind, std::string_view text) {
  const std::string_view shown = text.substr(0, 60);
  if (kind == ErrorKind::syntax) fail(kind, "\"{}\" is not a decimal number such as -1.25e-3", shown);
  fail(kind, "the constant \"{}\" must have at most 200 significant digits and a magnitude from 1e-280 to 1e308",
       shown);
}

namespace math {
namespace {

/// An exponent beyond this takes every double out of range.
int held_exponent(double n) { return cast<int>(clamp(n, -4000, 4000)); }

}  // namespace

float Host::exp10(float x) { return ::exp10f(x); }
double Host::exp10(double x) { return ::exp10(x); }
float Host::ldexp(float x, float n) { return std::ldexp(x, held_exponent(n)); }
double Host::ldexp(double x, double n) { return std::ldexp(x, held_exponent(n)); }

// std::lgamma writes the sign to a global variable.
float Host::lgamma(float x) {
  int sign = 0;
  return ::lgammaf_r(x, &sign);
}
double Host::lgamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

void reject_zero_divisor() { fail(ErrorKind::arithmetic, "integer division by zero"); }

}  // namespace math
}  // namespace ricci::detail
