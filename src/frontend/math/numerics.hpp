// Small tools for algorithms that are written once for float, double and Value.
#pragma once

#include <ricci/math.hpp>

namespace ricci::detail::math {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// A Value without the partials that it has when a body is being differentiated.
inline Value without_partials(Value x) {
  while (is_dual(x)) x = x[0];
  return x;
}

/// Whether `x` is computed as a float rather than a double.
template <class T>
bool is_single(const T& x) {
  if constexpr (std::is_same_v<T, Value>) {
    return without_partials(x).dtype() != float64;
  } else {
    return std::is_same_v<T, float>;
  }
}

/// A constant that has the type of `model` even where it meets no other number.
template <class T>
T like(const T& model, double constant) {
  if constexpr (std::is_same_v<T, Value>) {
    return cast(constant, is_single(model) ? float32 : float64);
  } else {
    return static_cast<T>(constant);
  }
}

template <class T>
auto is_number(const T& x) {
  return x == x;
}

/// Up to this size, exp(x) is a normal number.
template <class T>
T exp_limit(const T& model) {
  return is_single(model) ? 87 : 708;
}

/// A constant as the sum of two numbers in the precision of `model`.
template <class T>
std::pair<T, T> split(const T& model, Irrational constant) {
  const auto [high, low] = constant.detail_parts();
  const double rounded = is_single(model) ? static_cast<float>(constant) : high;
  return {like(model, rounded), like(model, (high - rounded) + low)};
}

/// x - constant, accurate even where they cancel.
template <class T>
T minus(const T& x, Irrational constant) {
  const auto [high, low] = split(x, constant);
  return (x - high) - low;
}

/// What the rounding of `sum` = a + b lost.
template <class T>
T sum_error(const T& a, const T& b, const T& sum) {
  const T b_part = sum - a;
  return (a - (sum - b_part)) + (b - b_part);
}

/// The sum of coefficient(k) x^k for k below `count`.
template <class T, class Coefficient>
T power_series(const T& x, int count, Coefficient coefficient) {
  T sum = T(coefficient(count - 1));
  for (int k = count - 2; k >= 0; --k) sum = fma(sum, x, T(coefficient(k)));
  return sum;
}

/// `near_one ? log1p(excess) : log(whole)`, with one logarithm.
template <class Condition, class T>
T log1p_or_log(const Condition& near_one, const T& excess, const T& whole) {
  const T argument = where(near_one, 1 + excess, whole), lost = excess - (argument - 1);
  return log(argument) + where(both(near_one, abs(lost) > 0), lost / argument, T(0));
}

}  // namespace ricci::detail::math
