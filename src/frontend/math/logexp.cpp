// The log-exp family. Vector lanes pay for both arms of a branch, so each function selects the arguments of as few
// transcendental calls as it can; a native `if` guards only what is rare.
#include "frontend/math/numerics.hpp"

namespace ricci::detail::math {
namespace {

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// 1 - exp(x), given exp(x). Near 0, where that cancels, a series is cheaper than a call of expm1.
template <class T>
T one_minus_exp(T x, T exp_x) {
  const T series = power_series(x, is_single(x) ? 9 : 16, [](int k) { return 1 / factorial(k + 1); });
  return where(x < ricci::loghalf, 1 - exp_x, -x * series);
}

/// log(1 + x) - x for x in [-0.45, 1], from the series of 2 atanh(x / (2 + x)).
template <class T>
T log1pmx_near_zero(T x) {
  const T ratio = x / (2 + x), square = ratio * ratio;
  const T series = power_series(square, is_single(x) ? 8 : 17, [](int k) { return 2.0 / (2 * k + 3); });
  return ratio * fma(square, series, -x);
}

/// log(exp(x) - 1) at x + x_error. It has a zero at log 2, so that is subtracted first.
template <class T>
T logexpm1_at(T x, T x_error) {
  const auto near_zero = x > T(0.4);
  const T growth = expm1(where(near_zero, minus(x, ricci::logtwo) + x_error, x));
  return where(x > 40, x, log1p_or_log(near_zero, 2 * growth, growth));
}

/// The larger of two numbers, and the smaller less the larger with what its rounding lost.
template <class T>
struct Gap {
  Gap(T a, T b) : larger(max(a, b)) {
    const T smaller = where(a < b, a, b);
    gap = where(a == b, T(0), smaller - larger);
    const T lost = sum_error(smaller, -larger, gap);
    error = where(abs(lost) < 1, lost, T(0));
  }
  T larger, gap, error;
};

/// What the rounding of `product` = a * b lost, where that matters to its exponential.
template <class T>
T product_error(T a, T b, T product) {
  return where(abs(product) < 2000, fma(a, b, -product), T(0));
}

}  // namespace

template <class T>
T LogExp<T>::xlogx(T x) {
  return where(x == 0, T(0), x * log(x));
}

template <class T>
T LogExp<T>::xlogy(T x, T y) {
  return where(both(x == 0, is_number(y)), T(0), x * log(y));
}

template <class T>
T LogExp<T>::xlog1py(T x, T y) {
  return where(both(x == 0, is_number(y)), T(0), x * log1p(y));
}

template <class T>
T LogExp<T>::xexpx(T x) {
  return xexpy(x, x);
}

template <class T>
T LogExp<T>::xexpy(T x, T y) {
  if (abs(y) > exp_limit(y)) {
    // exp(y) is out of range, but the product may not be: take a power of two out of it.
    const T held = min(max(y, T(-2000)), T(2000));
    const T twos = rint(held * T(1 / ricci::logtwo));
    const auto [high, low] = split(y, ricci::logtwo);
    const T rest = fma(-twos, low, fma(-twos, high, held));
    const auto [fraction, exponent] = frexp(x);
    const T product = ldexp(fraction * exp(rest), exponent + twos);
    return where(y == infinity, x * y, where(both(y == -infinity, is_number(x)), T(0), product));
  }
  return x * exp(y);
}

template <class T>
T LogExp<T>::logistic(T x) {
  const T small = exp(-abs(x));
  return where(x >= 0, T(1), small) / (1 + small);
}

template <class T>
T LogExp<T>::logit(T x) {
  const auto central = abs(x - T(0.5)) < T(0.25);
  const T ratio = where(central, 2 * x - 1, x) / (1 - x);
  return log1p_or_log(central, ratio, ratio);
}

template <class T>
T LogExp<T>::log1psq(T x) {
  if (abs(x) > T(0x1p30)) return 2 * log(abs(x));
  return log1p(x * x);
}

template <class T>
T LogExp<T>::log1pexp(T x) {
  return where(x > 0, x, T(0)) + log1p(exp(-abs(x)));
}

template <class T>
T LogExp<T>::log1mexp(T x) {
  const T exp_x = exp(x), rest = one_minus_exp(x, exp_x);
  // What rounding `rest` lost. Where that shows, `rest` is so near 1 that it need not be divided by it.
  const T lost = where(x < ricci::loghalf, (1 - rest) - exp_x, T(0));
  return log(rest) + lost;
}

template <class T>
T LogExp<T>::log2mexp(T x) {
  const auto near_zero = x < T(0.4);
  const T decay = -expm1(where(near_zero, x, minus(x, ricci::logtwo)));
  return log1p_or_log(near_zero, decay, 2 * decay);
}

template <class T>
T LogExp<T>::logexpm1(T x) {
  return logexpm1_at(x, T(0));
}

template <class T>
T LogExp<T>::softplus(T x) {
  return log1pexp(x);
}

template <class T>
T LogExp<T>::softplus(T x, T sharpness) {
  const T product = sharpness * x, lost = product_error(sharpness, x, product);
  if (product < -exp_limit(x)) return xexpy((1 + lost) / sharpness, product);
  const T tail = log1p(exp(-abs(product)));
  return where(product > 0, x, T(0)) + fma(tail, where(product > 0, -lost, lost), tail) / sharpness;
}

template <class T>
T LogExp<T>::invsoftplus(T y) {
  return logexpm1(y);
}

template <class T>
T LogExp<T>::invsoftplus(T y, T sharpness) {
  const T product = sharpness * y;
  if (abs(product) < std::numeric_limits<T>::min())
    return (log(where(sharpness < 0, -y, y)) + log(abs(sharpness))) / sharpness;
  return where(product > 40, y, logexpm1_at(product, product_error(sharpness, y, product)) / sharpness);
}

template <class T>
T LogExp<T>::log1pmx(T x) {
  if (either(x < T(-0.7), x > 1)) return where(x == infinity, -x, log1p(x) - x);
  // 1 + x is half of 1 + (2x + 1), which brings the left end into the range of the series.
  const auto doubled = x < T(-0.4);
  return log1pmx_near_zero(where(doubled, 2 * x + 1, x)) + where(doubled, minus(x + 1, ricci::logtwo), T(0));
}

template <class T>
T LogExp<T>::logmxp1(T x) {
  if (either(x < T(0.3), x > 2)) return where(x == infinity, -x, log(x) + (1 - x));
  const auto doubled = x < T(0.6);
  return log1pmx_near_zero(where(doubled, 2 * x, x) - 1) + where(doubled, minus(x, ricci::logtwo), T(0));
}

template <class T>
T LogExp<T>::logaddexp(T x, T y) {
  const Gap<T> pair(x, y);
  const T tail = log1p(exp(pair.gap));
  return pair.larger + fma(tail, pair.error, tail);
}

template <class T>
T LogExp<T>::logsubexp(T x, T y) {
  const Gap<T> pair(x, y);
  const T tail = log1mexp(pair.gap);
  return pair.larger + where(pair.error == 0, tail, fma(tail, pair.error, tail));
}

template <class T>
T LogExp<T>::logcosh(T x) {
  const T size = abs(x), growth = expm1(size);
  return where(size > 20, minus(size, ricci::logtwo), log1p(growth * (growth / fma(T(2), growth, T(2)))));
}

template <class T>
T LogExp<T>::logabssinh(T x) {
  // Around the zero, at asinh 1, sinh x - 1 is expanded in the distance from there.
  constexpr Irrational zero("0.881373587019543025232609324979792309");
  const T size = abs(x);
  const auto near_zero = size > T(0.5);
  const T growth = expm1(where(near_zero, minus(size, zero), size));
  const T factor = where(near_zero, fma(T(1 + ricci::sqrt2), growth, T(2 * ricci::sqrt2)), growth + 2);
  const T argument = growth * (factor / fma(T(2), growth, T(2)));
  return where(size > 20, minus(size, ricci::logtwo), log1p_or_log(near_zero, argument, argument));
}

template <class T>
T LogExp<T>::logabstanh(T x) {
  if (abs(x) < T(0x1p-30)) return log(abs(x));
  const T twice = -2 * abs(x), small = exp(twice);
  return -log1p(2 * small / one_minus_exp(twice, small));
}

template <class T>
T LogExp<T>::cloglog(T x) {
  // Around the zero, at 1 - 1/e, both logarithms are taken near 1.
  constexpr Irrational zero("0.632120558828557678404476229838539133");
  const auto near_zero = both(x > T(0.4), x < T(0.82));
  const T inner = -log1p(where(near_zero, -minus(x, zero) * ricci::e, -x));
  return log1p_or_log(near_zero, inner, inner);
}

template <class T>
T LogExp<T>::cexpexp(T x) {
  return -expm1(-exp(x));
}

template <class T>
T LogExp<T>::loglogistic(T x) {
  return -log1pexp(-x);
}

template <class T>
T LogExp<T>::logitexp(T x) {
  return -logexpm1(-x);
}

template <class T>
T LogExp<T>::log1mlogistic(T x) {
  return -log1pexp(x);
}

template <class T>
T LogExp<T>::logit1mexp(T x) {
  return logexpm1(-x);
}

template struct LogExp<float>;
template struct LogExp<double>;
template struct LogExp<Value>;

}  // namespace ricci::detail::math
