// Real functions that neither <cmath> nor the log-exp family has.
#include "frontend/math/numerics.hpp"

namespace ricci::detail::math {
namespace {

// erfinv(x) / x, interpolated at Chebyshev nodes. With w = -log(1 - x²), the centre is a polynomial in w - 3 for w up
// to 6, the shoulder in sqrt(w) - 3.25 for w up to 16, and the tail in sqrt(w) - 5. Highest powers come first.
constexpr double centre_single[] = {7.07942e-10,    -5.4366587e-09, -2.0165098e-08, 4.476903e-07,
                                    -1.7616682e-06, -1.2704025e-05, 0.0001950831,   -0.0008362043,
                                    -0.005738145,   0.24163042,     1.623542};
constexpr double shoulder_single[] = {-4.0013092e-05, -0.00024086893, 0.0009838014, -0.0017461863, 0.0024859635,
                                      -0.0037405319,  0.0053711827,   1.0052584,    3.0838857};
constexpr double centre_double[] = {
    4.3365108728076584e-21,  -1.0208579184069643e-20, -3.916147418354864e-19,  2.0411289874716924e-18,
    1.2874404438465058e-17,  -1.62547328079684e-16,   2.7405937576493665e-16,  6.339002394406591e-15,
    -5.292972044721015e-14,  6.190781479406349e-15,   2.6989652309090837e-12,  -1.7328538731928835e-11,
    -3.1425551279949383e-11, 1.1107974232037305e-09,  -5.4671789842189004e-09, -2.368872626492295e-08,
    4.4998542545718333e-07,  -1.7480020967030342e-06, -1.2716422638720585e-05, 0.00019506132441372799,
    -0.0008361817769093166,  -0.005738135221005968,   0.24163040416615827,     1.6235420064648298};
constexpr double shoulder_double[] = {7.371018942291857e-09,  -1.5862062732867898e-08, -2.0067172253674548e-08,
                                      1.3311388984492593e-07, -2.4647460603871114e-07, -2.9380347878716913e-08,
                                      1.48221192982331e-06,   -3.9845937480913005e-06, 2.932349452351902e-06,
                                      1.2464611813716471e-05, -4.732062921506277e-05,  6.828721146576237e-05,
                                      2.4031506102188753e-05, -0.00035503782624254985, 0.000953289342058643,
                                      -0.001688275534557757,  0.0024914420979416227,   -0.0037512085082536074,
                                      0.005370914553555176,   1.0052589676941657,      3.0838856104922208};
constexpr double tail_double[] = {
    -2.028383552284302e-11,  4.3226605575147495e-11,  6.900490762189421e-11,  -4.3890984881788926e-10,
    1.3172192088850062e-09,  -3.4692886509105953e-09, 7.82000668150728e-09,   -1.5256664603926515e-08,
    2.9019607671313006e-08,  -6.755550124411287e-08,  2.2905244635308723e-07, -9.930295549990664e-07,
    4.526052605449631e-06,   -1.968177067758724e-05,  7.599527808842156e-05,  -0.00021503011982928756,
    -0.00013871931837981195, 1.0103004648645453,      4.849906401408584};

template <class T, std::size_t count>
T polynomial(T x, const double (&coefficients)[count]) {
  return power_series(x, count, [&](int k) { return coefficients[count - 1 - k]; });
}

/// The coefficient of z^-k in the asymptotic series of log z - digamma z.
double digamma_series(int k) { return k == 1 ? 0.5 : k % 2 == 1 ? 0 : even_bernoulli[k / 2 - 1] / k; }

/// digamma x - digamma root, for the positive root. Every term has the factor x - root, so nothing cancels.
template <class T>
T positive_digamma(T x) {
  constexpr Irrational root("1.46163214496836234126265954232572133");
  const int shift = is_single(x) ? 4 : 10, degree = is_single(x) ? 8 : 16;
  const T distance = minus(x, root), inverse = 1 / (x + shift);
  const double root_inverse = 1 / (root + shift);

  // Horner's rule at both ends at once gives the divided difference of the asymptotic series.
  T slope = T(digamma_series(degree));
  double at_root = digamma_series(degree);
  for (int k = degree - 1; k > 0; --k) {
    at_root = at_root * root_inverse + digamma_series(k);
    slope = fma(slope, inverse, T(at_root));
  }
  const T step = distance * T(root_inverse);
  T sum = step * inverse * slope;
  for (int k = shift - 1; k >= 0; --k) sum = sum + distance * T(1 / (root + k)) / (x + k);
  return sum + log1p(step);
}

/// sin(pi x) for |x| <= 1/2.
template <class T>
T sinpi_reduced(T x) {
  const auto [high, low] = split(x, ricci::pi);
  const auto central = abs(x) <= T(0.25);
  const T turn = where(central, x, T(0.5) - abs(x));
  const T angle = fma(turn, high, turn * low);
  return copysign(where(central, sin(angle), cos(angle)), x);
}

}  // namespace

template <class T>
T Special<T>::sinpi(T x) {
  const T turn = x - 2 * rint(x / 2);
  const T sine = sinpi_reduced(where(abs(turn) > T(0.5), copysign(T(1), turn) - turn, turn));
  return where(sine == 0, x * 0, sine);
}

template <class T>
T Special<T>::cospi(T x) {
  const T turn = abs(x - 2 * rint(x / 2));
  return where(turn < T(0.25), cos(turn * ricci::pi), sinpi_reduced(T(0.5) - turn));
}

template <class T>
T Special<T>::rsqrt(T x) {
  return 1 / sqrt(x);
}

template <class T>
T Special<T>::erfinv(T x) {
  const T w = -log(fma(-x, x, T(1)));
  if (w < 6) return x * (is_single(x) ? polynomial(w - 3, centre_single) : polynomial(w - 3, centre_double));
  const T root = sqrt(w), offset = root - T(3.25);
  const T ratio = is_single(x) ? polynomial(offset, shoulder_single)
                               : where(w < 16, polynomial(offset, shoulder_double), polynomial(root - 5, tail_double));
  return x * where(w == infinity, w, ratio);
}

template <class T>
T Special<T>::digamma(T x) {
  const T positive = positive_digamma(where(x < 0, 1 - x, x));
  if (x < 0) return where(x == floor(x), T(not_a_number), positive - ricci::pi * ricci::cospi(x) / ricci::sinpi(x));
  return where(x == infinity, x, where(x == 0, -1 / x, positive));
}

template <class T>
T Special<T>::lerp(T a, T b, T t) {
  // Exact at both ends and monotonic in t, as std::lerp is.
  const T estimate = fma(t, b - a, a);
  const T held = where((t > 1) == (b > a), max(estimate, b), min(estimate, b));
  return where(either(both(a <= 0, b >= 0), both(a >= 0, b <= 0)), fma(t, b, (1 - t) * a), where(t == 1, b, held));
}

template struct Special<float>;
template struct Special<double>;
template struct Special<Value>;

}  // namespace ricci::detail::math
