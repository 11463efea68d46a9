// The functions whose algorithms are in the library, the standard library or a back end. Include <ricci/math.hpp>.
#pragma once

#include <ricci/detail/math_call.hpp>

namespace ricci {

// One instruction on a device.
RICCI_MATH_TEMPLATE(abs, Host, numbers)
RICCI_MATH_TEMPLATE(real, Host, numbers)
RICCI_MATH_TEMPLATE(imag, Host, numbers)
RICCI_MATH_TEMPLATE(conj, Host, numbers)
RICCI_MATH_TEMPLATE(sqrt, std, floats)
RICCI_MATH_TEMPLATE(fma, std, floats)
RICCI_MATH_TEMPLATE(floor, std, floats)
RICCI_MATH_TEMPLATE(ceil, std, floats)
RICCI_MATH_TEMPLATE(trunc, std, floats)
RICCI_MATH_TEMPLATE(rint, std, floats)
RICCI_MATH_TEMPLATE(copysign, std, floats)

// Powers and logarithms; `pow` is in composite.hpp.
RICCI_MATH_UNARY(exp, std, floats)
RICCI_MATH_UNARY(exp2, std, floats)
RICCI_MATH_UNARY(exp10, Host, floats)
RICCI_MATH_UNARY(expm1, std, floats)
RICCI_MATH_UNARY(log, std, floats)
RICCI_MATH_UNARY(log2, std, floats)
RICCI_MATH_UNARY(log10, std, floats)
RICCI_MATH_UNARY(log1p, std, floats)
RICCI_MATH_UNARY(cbrt, std, floats)
RICCI_MATH_UNARY(rsqrt, Special<T>, floats)
inline Value hypot(const Value& x, const Value& y) { return detail::call_library("hypot", {x, y}); }
RICCI_MATH_TERNARY(hypot, Host, floats)

// Circular and hyperbolic functions.
RICCI_MATH_UNARY(sin, std, floats)
RICCI_MATH_UNARY(cos, std, floats)
RICCI_MATH_UNARY(tan, std, floats)
RICCI_MATH_UNARY(asin, std, floats)
RICCI_MATH_UNARY(acos, std, floats)
RICCI_MATH_UNARY(atan, std, floats)
RICCI_MATH_UNARY(sinh, std, floats)
RICCI_MATH_UNARY(cosh, std, floats)
RICCI_MATH_UNARY(tanh, std, floats)
RICCI_MATH_UNARY(asinh, std, floats)
RICCI_MATH_UNARY(acosh, std, floats)
RICCI_MATH_UNARY(atanh, std, floats)
RICCI_MATH_BINARY(atan2, std, floats)
RICCI_MATH_UNARY(sinpi, Special<T>, floats)
RICCI_MATH_UNARY(cospi, Special<T>, floats)

// Error and gamma functions.
RICCI_MATH_UNARY(erf, std, floats)
RICCI_MATH_UNARY(erfc, std, floats)
RICCI_MATH_UNARY(erfinv, Special<T>, floats)
RICCI_MATH_UNARY(tgamma, std, floats)
RICCI_MATH_UNARY(lgamma, Host, floats)
RICCI_MATH_UNARY(digamma, Special<T>, floats)

// Rounding, remainders and the parts of a float.
RICCI_MATH_UNARY(round, std, floats)
RICCI_MATH_UNARY(logb, std, floats)
RICCI_MATH_UNARY(ilogb, std, values)
RICCI_MATH_BINARY(ldexp, Host, floats)
RICCI_MATH_BINARY(fmod, std, floats)
RICCI_MATH_BINARY(remainder, std, floats)
RICCI_MATH_BINARY(nextafter, std, floats)
RICCI_MATH_TERNARY(lerp, Special<T>, floats)

// The log-exp family.
RICCI_MATH_UNARY(xlogx, LogExp<T>, floats)
RICCI_MATH_UNARY(xexpx, LogExp<T>, floats)
RICCI_MATH_UNARY(logistic, LogExp<T>, floats)
RICCI_MATH_UNARY(logit, LogExp<T>, floats)
RICCI_MATH_UNARY(loglogistic, LogExp<T>, floats)
RICCI_MATH_UNARY(logitexp, LogExp<T>, floats)
RICCI_MATH_UNARY(log1mlogistic, LogExp<T>, floats)
RICCI_MATH_UNARY(logit1mexp, LogExp<T>, floats)
RICCI_MATH_UNARY(log1psq, LogExp<T>, floats)
RICCI_MATH_UNARY(log1pexp, LogExp<T>, floats)
RICCI_MATH_UNARY(log1mexp, LogExp<T>, floats)
RICCI_MATH_UNARY(log2mexp, LogExp<T>, floats)
RICCI_MATH_UNARY(logexpm1, LogExp<T>, floats)
RICCI_MATH_UNARY(log1pmx, LogExp<T>, floats)
RICCI_MATH_UNARY(logmxp1, LogExp<T>, floats)
RICCI_MATH_UNARY(logcosh, LogExp<T>, floats)
RICCI_MATH_UNARY(logabssinh, LogExp<T>, floats)
RICCI_MATH_UNARY(logabstanh, LogExp<T>, floats)
RICCI_MATH_UNARY(cloglog, LogExp<T>, floats)
RICCI_MATH_UNARY(cexpexp, LogExp<T>, floats)
RICCI_MATH_BINARY(xlogy, LogExp<T>, floats)
RICCI_MATH_BINARY(xlog1py, LogExp<T>, floats)
RICCI_MATH_BINARY(xexpy, LogExp<T>, floats)
RICCI_MATH_BINARY(logaddexp, LogExp<T>, floats)
RICCI_MATH_BINARY(logsubexp, LogExp<T>, floats)
inline Value softplus(const Value& x) { return detail::call_library("softplus", {x}); }
inline Value invsoftplus(const Value& y) { return detail::call_library("invsoftplus", {y}); }
RICCI_MATH_BINARY(softplus, LogExp<T>, floats)
RICCI_MATH_BINARY(invsoftplus, LogExp<T>, floats)

}  // namespace ricci
