// Complex elementary functions. The sign of a zero picks the side of a branch cut, and no step overflows or underflows
// unless the result does.
#include "frontend/math/numerics.hpp"

namespace ricci::detail::math {
namespace {

template <class T>
Parts<T> times_i(Parts<T> z) {
  return {-z.im, z.re};
}

template <class T>
Parts<T> over_i(Parts<T> z) {
  return {z.im, -z.re};
}

template <class T>
Parts<T> scaled(Parts<T> z, T factor) {
  return {z.re * factor, z.im * factor};
}

template <class T>
auto is_infinite(Parts<T> z) {
  return either(abs(z.re) == infinity, abs(z.im) == infinity);
}

template <class T>
T larger_part(Parts<T> z) {
  return max(abs(z.re), abs(z.im));
}

/// a * b, but a zero `b` stands even against infinity or NaN, which keeps results on an axis.
template <class T>
T times_or_zero(T a, T b) {
  return where(both(b == 0, !isfinite(a)), where(a < 0, -b, b), a * b);
}

/// a * b + c * d, accurate even where they cancel.
template <class T>
T sum_of_products(T a, T b, T c, T d) {
  const T product = c * d;
  return fma(a, b, product) + fma(c, d, -product);
}

/// A power of four that takes a number to where products of two such neither overflow nor underflow.
template <class T>
struct Scale {
  explicit Scale(Parts<T> z) : size(larger_part(z)), bits(is_single(size) ? 100 : 600) {}

  /// factor() to a power.
  T power(double exponent) const { return choose(std::exp2(-bits * exponent), std::exp2(bits * exponent), 1); }
  T factor() const { return power(1); }
  T log_factor() const { return choose(-bits * ricci::logtwo, bits * ricci::logtwo, 0); }

  T choose(double large, double small, double neither) const {
    const double limit = is_single(size) ? 0x1p50 : 0x1p480;
    return where(size > T(limit), like(size, large), where(size < T(1 / limit), like(size, small), T(neither)));
  }

  T size;
  int bits;
};

template <class T>
T log_abs(Parts<T> z) {
  const Scale<T> scale(z);
  const T a = scale.size * scale.factor(), b = min(abs(z.re), abs(z.im)) * scale.factor();
  const T aa = a * a, bb = b * b;
  // Near the unit circle |z|² - 1 cancels, so the squares' rounding errors are kept.
  const T excess = ((aa - 1) + bb) + (fma(a, a, -aa) + fma(b, b, -bb));
  const T logarithm = log1p_or_log(abs(excess) < T(0.5), excess, fma(a, a, bb)) / 2 - scale.log_factor();
  return where(is_infinite(z), T(infinity), logarithm);
}

/// The number with this angle whose size, which may be out of range though a part is not, is root⁴.
template <class T>
Parts<T> from_root_of_size(T root, T angle) {
  return {cos(angle) * root * root * root * root, where(angle == 0, angle, sin(angle) * root * root * root * root)};
}

/// (a cosh x, b sinh x).
template <class T>
Parts<T> times_cosh_and_sinh(T a, T b, T x) {
  if (abs(x) > exp_limit(x)) {
    const auto grown = [&](T factor) { return where(factor == 0, factor, LogExp<T>::xexpy(factor / 2, abs(x))); };
    return {grown(a), grown(where(x < 0, -b, b))};
  }
  return {times_or_zero(cosh(x), a), where(x == 0, times_or_zero(b, x), times_or_zero(sinh(x), b))};
}

/// `x` times a logarithm of `y`, and 0 where `x` is, unless `y` is NaN.
template <class T>
Parts<T> times_logarithm(Parts<T> x, Parts<T> y, Parts<T> logarithm) {
  const auto vanishes = both(both(x.re == 0, x.im == 0), both(is_number(y.re), is_number(y.im)));
  const auto [a, b] = logarithm;
  return {where(vanishes, T(0), times_or_zero(a, x.re) - times_or_zero(x.im, b)),
          where(vanishes, T(0), times_or_zero(a, x.im) + times_or_zero(x.re, b))};
}

/// The parts of asin z and acos z, from Kahan's products of sqrt(1 - z) and sqrt(1 + z).
template <class T>
struct InverseSine {
  T asin_re, acos_re, asin_im;
};

template <class T>
InverseSine<T> inverse_sine(Parts<T> z) {
  const auto [x, y] = z;
  const Parts<T> below = Complex<T>::sqrt({1 - x, -y}), above = Complex<T>::sqrt({1 + x, y});
  const auto far = either(larger_part(z) > T(0x1p30), is_infinite(z));
  return {atan2(x, where(far, abs(y), fma(below.re, above.re, -below.im * above.im))),
          atan2(where(far, abs(y), below.re), where(far, x, above.re)) * where(far, like(x, 1), T(2)),
          where(far, copysign(log_abs(z) + ricci::logtwo, y), asinh(fma(below.re, above.im, -below.im * above.re)))};
}

}  // namespace

template <class T>
T Complex<T>::abs(Parts<T> z) {
  return hypot(z.re, z.im);
}

template <class T>
T Complex<T>::abs2(Parts<T> z) {
  return fma(z.re, z.re, z.im * z.im);
}

template <class T>
T Complex<T>::angle(Parts<T> z) {
  return atan2(z.im, z.re);
}

template <class T>
Parts<T> Complex<T>::sign(Parts<T> z) {
  const Parts<T> near = scaled(z, Scale<T>(z).factor());
  const auto is_zero = larger_part(z) == 0;
  const T size = where(is_zero, T(1), abs(near));
  // The product keeps the signs of zeros, and has the slope 0.
  return {where(is_zero, z.re * T(0), near.re / size), where(is_zero, z.im * T(0), near.im / size)};
}

template <class T>
Parts<T> Complex<T>::divide(Parts<T> a, Parts<T> b) {
  const Scale<T> top(a), bottom(b);
  if (!both(both(isfinite(top.size), isfinite(bottom.size)), bottom.size != 0)) {
    // Only directions matter: an infinite part counts as 1 against the other's 0, and a zero divisor as real.
    const auto direction = [](Parts<T> z) -> Parts<T> {
      const auto unit = [&](T part) { return copysign(where(isinf(part), like(part, 1), T(0)), part); };
      return {where(is_infinite(z), unit(z.re), z.re / 2), where(is_infinite(z), unit(z.im), z.im / 2)};
    };
    const Parts<T> u = direction(a), v = direction(b);
    const T size = where(is_infinite(a), like(a.re, infinity), T(1)) * where(is_infinite(b), like(a.re, 0), T(1));
    return {where(bottom.size == 0, a.re / b.re, size * (u.re * v.re + u.im * v.im)),
            where(bottom.size == 0, a.im / b.re, size * (u.im * v.re - u.re * v.im))};
  }
  const Parts<T> u = scaled(a, top.factor()), v = scaled(b, bottom.factor());
  const T norm = sum_of_products(v.re, v.re, v.im, v.im);
  const Parts<T> quotient = {sum_of_products(u.re, v.re, u.im, v.im) / norm,
                             sum_of_products(u.im, v.re, -u.re, v.im) / norm};
  const T root = top.power(-0.5) * bottom.power(0.5);
  return scaled(scaled(quotient, root), root);
}

template <class T>
Parts<T> Complex<T>::sqrt(Parts<T> z) {
  const auto [x, y] = z;
  const Scale<T> scale(z);
  const Parts<T> near = scaled(z, scale.factor());
  const T root = ricci::sqrt((ricci::abs(near.re) + abs(near)) / 2) * scale.power(-0.5);
  const T large = where(is_infinite(z), T(infinity), root);
  const T small = where(either(large == 0, isinf(y)), large, ricci::abs(y) / (2 * large));
  return {where(x < 0, small, large), copysign(where(x < 0, large, small), y)};
}

template <class T>
Parts<T> Complex<T>::rsqrt(Parts<T> z) {
  return divide({like(z.re, 1), like(z.re, 0)}, sqrt(z));
}

template <class T>
Parts<T> Complex<T>::exp(Parts<T> z) {
  const auto [x, y] = z;
  const T cosine = ricci::cos(y), sine = ricci::sin(y);
  if (x > exp_limit(x)) {
    return {where(both(x == infinity, !isfinite(y)), x, LogExp<T>::xexpy(cosine, x)),
            where(y == 0, y, LogExp<T>::xexpy(sine, x))};
  }
  const T size = ricci::exp(x);
  return {times_or_zero(cosine, size), where(y == 0, y, times_or_zero(sine, size))};
}

template <class T>
Parts<T> Complex<T>::exp2(Parts<T> z) {
  return from_root_of_size(ricci::exp2(z.re / 4), z.im * ricci::logtwo);
}

template <class T>
Parts<T> Complex<T>::exp10(Parts<T> z) {
  return from_root_of_size(ricci::exp10(z.re / 4), z.im * ricci::logten);
}

template <class T>
Parts<T> Complex<T>::expm1(Parts<T> z) {
  const Parts<T> whole = exp(z);
  const T half_sine = ricci::sin(z.im / 2);
  const T near_zero = fma(ricci::expm1(z.re), ricci::cos(z.im), -2 * half_sine * half_sine);
  return {where(ricci::abs(z.re) < 1, near_zero, whole.re - 1), whole.im};
}

template <class T>
Parts<T> Complex<T>::log(Parts<T> z) {
  return {log_abs(z), angle(z)};
}

template <class T>
Parts<T> Complex<T>::log2(Parts<T> z) {
  return scaled(log(z), T(1 / ricci::logtwo));
}

template <class T>
Parts<T> Complex<T>::log10(Parts<T> z) {
  return scaled(log(z), T(1 / ricci::logten));
}

template <class T>
Parts<T> Complex<T>::log1p(Parts<T> z) {
  const auto [x, y] = z;
  const Parts<T> whole = log({1 + x, y});
  return {where(larger_part(z) < T(0.5), ricci::log1p(fma(y, y, fma(x, x, 2 * x))) / 2, whole.re), whole.im};
}

template <class T>
Parts<T> Complex<T>::pow(Parts<T> base, Parts<T> exponent) {
  const Parts<T> logarithm = log(base);
  // A real exponent must not meet an infinite logarithm in its zero part.
  const Parts<T> power = exp({fma(exponent.re, logarithm.re, -exponent.im * logarithm.im),
                              fma(exponent.re, logarithm.im, times_or_zero(logarithm.re, exponent.im))});
  const auto is_one = larger_part(exponent) == 0;
  return {where(is_one, T(1), power.re), where(is_one, T(0), power.im)};
}

template <class T>
Parts<T> Complex<T>::sinh(Parts<T> z) {
  const auto [im, re] = times_cosh_and_sinh(ricci::sin(z.im), ricci::cos(z.im), z.re);
  return {re, im};
}

template <class T>
Parts<T> Complex<T>::cosh(Parts<T> z) {
  return times_cosh_and_sinh(ricci::cos(z.im), ricci::sin(z.im), z.re);
}

template <class T>
Parts<T> Complex<T>::tanh(Parts<T> z) {
  const auto [x, y] = z;
  const T cosine = ricci::cos(y), sine = ricci::sin(y);
  if (ricci::abs(x) > 20) {
    return {copysign(T(1), x), times_or_zero(4 * sine * cosine, ricci::exp(-2 * ricci::abs(x)))};
  }
  const T growth = ricci::sinh(x), denominator = fma(growth, growth, cosine * cosine);
  return {where(x == 0, x, growth * ricci::sqrt(fma(growth, growth, T(1))) / denominator),
          where(y == 0, y, sine * cosine / denominator)};
}

template <class T>
Parts<T> Complex<T>::sin(Parts<T> z) {
  return over_i(sinh(times_i(z)));
}

template <class T>
Parts<T> Complex<T>::cos(Parts<T> z) {
  return cosh(times_i(z));
}

template <class T>
Parts<T> Complex<T>::tan(Parts<T> z) {
  return over_i(tanh(times_i(z)));
}

template <class T>
Parts<T> Complex<T>::asin(Parts<T> z) {
  const InverseSine<T> parts = inverse_sine(z);
  return {parts.asin_re, parts.asin_im};
}

template <class T>
Parts<T> Complex<T>::acos(Parts<T> z) {
  const InverseSine<T> parts = inverse_sine(z);
  return {parts.acos_re, -parts.asin_im};
}

template <class T>
Parts<T> Complex<T>::atan(Parts<T> z) {
  return over_i(atanh(times_i(z)));
}

template <class T>
Parts<T> Complex<T>::asinh(Parts<T> z) {
  return over_i(asin(times_i(z)));
}

template <class T>
Parts<T> Complex<T>::acosh(Parts<T> z) {
  const InverseSine<T> parts = inverse_sine(z);
  return {ricci::abs(parts.asin_im), copysign(parts.acos_re, z.im)};
}

template <class T>
Parts<T> Complex<T>::atanh(Parts<T> z) {
  const auto [x, y] = z;
  if (either(larger_part(z) > T(0x1p30), is_infinite(z))) {
    const Parts<T> inverse = divide({like(x, 1), like(x, 0)}, z);
    return {copysign(inverse.re, x), where(is_number(y), copysign(like(y, ricci::halfpi), y) + inverse.im, y)};
  }
  const T a = ricci::abs(x), gap = 1 - a;
  // Beside the pole at 1, y² would underflow.
  const auto at_pole = both(gap == 0, ricci::abs(y) < T(0x1p-30));
  const T logarithm = log1p_or_log(!at_pole, 4 * a / fma(gap, gap, y * y), ricci::abs(y));
  return {copysign(where(at_pole, (ricci::logtwo - logarithm) / 2, logarithm / 4), x),
          atan2(2 * y, fma(gap, 1 + a, -y * y)) / 2};
}

template <class T>
Parts<T> Complex<T>::xlogx(Z z) {
  return xlogy(z, z);
}

template <class T>
Parts<T> Complex<T>::xlogy(Z x, Z y) {
  return times_logarithm(x, y, log(y));
}

template <class T>
Parts<T> Complex<T>::xlog1py(Z x, Z y) {
  return times_logarithm(x, y, log1p(y));
}

template struct Complex<float>;
template struct Complex<double>;
template struct Complex<Value>;

}  // namespace ricci::detail::math
