#include "math/catalogue.hpp"

namespace oracle {
namespace {

template <class Exact, class... Hosts, class Host>
std::tuple<Hosts (*)(Hosts, Hosts)...> instantiate(const Entry<Exact, Hosts...>*, Host) {
  return {+[](Hosts a, Hosts b) { return Hosts(Host{}(a, b)); }...};
}

Big log1pexp(const Big& x) { return max(x, 0) + log1p(exp(-abs(x))); }
Big log1mexp(const Big& x) { return x < -1 ? log1p(-exp(x)) : log(-expm1(x)); }
Big logexpm1(const Big& x) { return x + log1mexp(-x); }

/// Newton's method, which finds the root from any close start.
Big erfinv(const Big& x) {
  if (!(abs(x) < 1)) return atanh(x);
  Big root = ricci::erfinv(x.as<double>());
  for (int step = 0; step < 4; ++step) root = root - (erf(root) - x) * exp(root * root) * sqrt(big_pi()) / 2;
  return root;
}

Big trigamma(const Big& x) {
  if (x < 0) return pow(big_pi() / sinpi(x), 2) - trigamma(1 - x);
  const Big step = x * 0x1p-60;
  return (digamma(x + step) - digamma(x - step)) / (2 * step);
}

}  // namespace

#define FORMULA(formula) []([[maybe_unused]] const Exact& x, [[maybe_unused]] const Exact& y) { return formula; }
#define SCALE(formula) FORMULA(Big(formula))
#define ENTRY(name, arity, call, bound, formula, ...)                                                      \
  {#name,      arity, bound, instantiate(kind, [](auto a, [[maybe_unused]] auto b) { return call; }), FORMULA(formula), \
   __VA_ARGS__}
#define UNARY(name, ...) ENTRY(name, 1, ricci::name(a), __VA_ARGS__)
#define BINARY(name, ...) ENTRY(name, 2, ricci::name(a, b), __VA_ARGS__)

// The bounds are those of tests/data/math.jsonl, for the functions that it has.
const std::vector<RealEntry>& real_functions() {
  using Exact = Big;
  constexpr const RealEntry* kind = nullptr;
  static const std::vector<RealEntry> entries = {
      UNARY(sqrt, 0.5, sqrt(x)),
      UNARY(cbrt, 4, cbrt(x)),
      UNARY(exp, 2, exp(x)),
      UNARY(exp2, 2, exp2(x)),
      UNARY(exp10, 2, exp10(x)),
      UNARY(expm1, 2, expm1(x)),
      UNARY(log, 2, log(x)),
      UNARY(log2, 2, log2(x)),
      UNARY(log10, 2, log10(x)),
      UNARY(log1p, 2, log1p(x)),
      UNARY(sin, 2, sin(x)),
      UNARY(cos, 2, cos(x)),
      UNARY(tan, 4, tan(x)),
      UNARY(asin, 4, asin(x)),
      UNARY(acos, 4, acos(x)),
      UNARY(atan, 4, atan(x)),
      UNARY(sinh, 4, sinh(x)),
      UNARY(cosh, 4, cosh(x)),
      UNARY(tanh, 4, tanh(x)),
      UNARY(asinh, 4, asinh(x)),
      UNARY(acosh, 4, acosh(x)),
      UNARY(atanh, 4, atanh(x)),
      UNARY(sinpi, 2, sinpi(x)),
      UNARY(cospi, 2, cospi(x)),
      UNARY(erf, 4, erf(x)),
      UNARY(erfc, 5, erfc(x)),
      UNARY(erfinv, 6, erfinv(x)),
      UNARY(tgamma, 10, tgamma(x)),
      UNARY(lgamma, 8, lgamma(x), SCALE(x < 0 ? 1 + abs(lgamma(1 - x)) : 0)),
      UNARY(digamma, 8, digamma(x), SCALE(x < 0 ? 1 + abs(digamma(1 - x)) : 0)),
      UNARY(trigamma, 12, trigamma(x)),
      UNARY(rsqrt, 2, 1 / sqrt(x)),
      BINARY(pow, 4, pow(x, y)),
      BINARY(hypot, 4, hypot(x, y)),
      BINARY(atan2, 4, atan2(x, y)),
      UNARY(xlogx, 6, x * log(x)),
      UNARY(xexpx, 10, x * exp(x)),
      UNARY(logistic, 6, 1 / (1 + exp(-x))),
      UNARY(logit, 6, log(x / (1 - x))),
      UNARY(log1psq, 4, log1p(x * x)),
      UNARY(log1pexp, 8, log1pexp(x)),
      UNARY(log1mexp, 8, log1mexp(x)),
      UNARY(log2mexp, 8, log1p(-expm1(x))),
      UNARY(logexpm1, 8, logexpm1(x)),
      UNARY(softplus, 8, log1pexp(x)),
      UNARY(invsoftplus, 8, logexpm1(x)),
      UNARY(log1pmx, 8, log1p(x) - x),
      UNARY(logmxp1, 8, log(x) - x + 1),
      UNARY(logcosh, 8, abs(x) + log1p(expm1(-2 * abs(x)) / 2)),
      UNARY(logabssinh, 8, abs(x) + log1mexp(-2 * abs(x)) - log(Big(2))),
      UNARY(logabstanh, 8, -log1p(2 / expm1(2 * abs(x)))),
      UNARY(cloglog, 8, log(-log1p(-x))),
      UNARY(cexpexp, 8, -expm1(-exp(x))),
      UNARY(loglogistic, 8, -log1pexp(-x)),
      UNARY(logitexp, 8, -logexpm1(-x)),
      UNARY(log1mlogistic, 8, -log1pexp(x)),
      UNARY(logit1mexp, 8, logexpm1(-x)),
      BINARY(xlogy, 6, x * log(y)),
      BINARY(xlog1py, 6, x * log1p(y)),
      BINARY(xexpy, 10, x * exp(y)),
      BINARY(logaddexp, 8, max(x, y) + log1pexp(-abs(x - y)), SCALE(max(x, y))),
      BINARY(logsubexp, 8, max(x, y) + log1mexp(-abs(x - y)), SCALE(max(x, y))),
      BINARY(softplus, 12, log1pexp(x * y) / y),
      BINARY(invsoftplus, 12, logexpm1(x * y) / y),
  };
  return entries;
}

const std::vector<ComplexEntry>& complex_functions() {
  using Exact = BigComplex;
  constexpr const ComplexEntry* kind = nullptr;
  static const std::vector<ComplexEntry> entries = {
      UNARY(abs, 4, Exact(hypot(x.re, x.im), 0)),
      UNARY(angle, 4, Exact(atan2(x.im, x.re), 0)),
      UNARY(sign, 6, x / hypot(x.re, x.im)),
      UNARY(sqrt, 4, sqrt(x)),
      UNARY(rsqrt, 8, Exact(1, 0) / sqrt(x)),
      UNARY(exp, 16, exp(x)),
      UNARY(expm1, 16, exp(x) + -1),
      UNARY(log, 8, log(x)),
      UNARY(log2, 8, log(x) / log(Big(2))),
      UNARY(log10, 8, log(x) / log(Big(10))),
      UNARY(log1p, 8, log(x + 1)),
      UNARY(sin, 16, over_i(sinh(times_i(x)))),
      UNARY(cos, 16, cosh(times_i(x))),
      UNARY(tan, 16, over_i(tanh(times_i(x)))),
      UNARY(sinh, 16, sinh(x)),
      UNARY(cosh, 16, cosh(x)),
      UNARY(tanh, 16, tanh(x)),
      UNARY(asin, 16, asin(x)),
      UNARY(acos, 16, big_pi() / 2 - asin(x)),
      UNARY(atan, 16, over_i(atanh(times_i(x)))),
      UNARY(asinh, 16, asinh(x)),
      UNARY(acosh, 16, log(x + sqrt(x + 1) * sqrt(x + -1))),
      UNARY(atanh, 16, atanh(x)),
      BINARY(divide, 8, x / y),
      // These magnify the rounding of their exponent, so past a size of 8 the bound grows with it.
      UNARY(exp2, 64, exp(x / (1 / log(Big(2)))), SCALE(exp2(x.re) * abs(x.im) / 8)),
      UNARY(exp10, 64, exp(x / (1 / log(Big(10)))), SCALE(exp10(x.re) * abs(x.im) / 3)),
      BINARY(pow, 64, exp(y * log(x)), SCALE(exp((y * log(x)).re) * hypot((y * log(x)).re, (y * log(x)).im) / 8)),
  };
  return entries;
}

}  // namespace oracle
