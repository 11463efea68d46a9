#include "backend/cpu/math/exp_log.hpp"

#include <cmath>
#include <numbers>
#include <span>

#include "backend/cpu/native/isa.hpp"

namespace ricci::backend::cpu {
namespace {

// Minimax fits, highest power first. Of (exp(r) - 1 - r) / r², for |r| ≤ log(2) / 2:
constexpr double exp_32[] = {0.0013814629, 0.00836878, 0.041668393, 0.1666652, 0.49999994};
constexpr double exp_64[] = {
    2.500064772066613e-08, 2.7630379643012085e-07, 2.7557585119210644e-06, 2.480149275651867e-05, 0.0001984126950737045,
    0.0013888888943932546, 0.008333333333494335,   0.041666666666529135,   0.16666666666666413,   0.5000000000000011};
// Of the same, weighted for the relative error of exp(r) - 1:
constexpr double expm1_32[] = {0.0013946639, 0.0083666425, 0.04166628, 0.16666542, 0.5};
constexpr double expm1_64[] = {2.092425455057002e-09,
                               2.5109126000858938e-08,
                               2.7557243391003887e-07,
                               2.7557243970698544e-06,
                               2.4801587359794528e-05,
                               0.00019841269886346178,
                               0.001388888888886724,
                               0.008333333333321551,
                               0.0416666666666667,
                               0.16666666666666677,
                               0.5};
// Of (log(1 + f) - f) / f², for √½ ≤ 1 + f ≤ √2:
constexpr double log_32[] = {-0.078571565, 0.12880024, -0.13128994, 0.14181463, -0.1662455,
                             0.20002271,   -0.2500081, 0.33333316,  -0.5};
// Of (2 atanh(s) / s - 2) / s², in s², for s = f / (2 + f):
constexpr double log_64[] = {0.14795873030613751, 0.1531405723922344, 0.18183564115253653, 0.22222198575950436,
                             0.28571428742377236, 0.3999999999941463, 0.6666666666666734};

// Of erf(x) / x - 1, in x², for |x| ≤ 0.9; and of log(erfc(x)) / x + 1, from there to 4:
constexpr double erf_near[] = {-0.00061112706, 0.005016222, -0.02678195, 0.112822294, -0.37612534, 0.12837915};
constexpr double erf_far[] = {-1.0769368e-05, 0.00031811633, -0.003623129, 0.023720592,
                              -0.106188044,   -0.63518125,   -0.12864102};

struct Format {
  DType real, bits;
  int mantissa, bias;
  /// log(2) in two parts; the first times any exponent is exact.
  double log2_high, log2_low;
  /// Beyond these, exp is 0 or overflows.
  double least, greatest;
  std::uint64_t root_half_bits;
};

constexpr Format single{float32, uint32, 23, 127, 0x1.62e4p-1, 1.4286068203094173e-06, -104, 89, 0x3f3504f3};
constexpr Format wide{float64,           uint64, 52, 1023, 0x1.62e42fefa2p-1, 7.371002565167799e-13, -746, 710,
                      0x3fe6a09e667f3bcd};
constexpr double infinity = std::numeric_limits<double>::infinity();

const Format& format_of(const Value& x) { return x.dtype() == float32 ? single : wide; }

Value multiply_add(const Value& a, const Value& b, const Value& c) {
  return host_isa().level == Isa::Level::sse2 ? a * b + c : fma(a, b, c);
}

Value polynomial(const Value& x, std::span<const double> coefficients) {
  Value result = coefficients[0];
  for (const double coefficient : coefficients.subspan(1)) result = multiply_add(result, x, coefficient);
  return result;
}

// x = n log(2) + high + low.
struct Reduced {
  Value n, high;
  /// Its low bits hold n plus the offset that was asked for.
  Value bits;
};

Reduced reduce(const Value& held, const Format& format, int offset) {
  // Adding this leaves no place for a fraction.
  const double shifter = std::ldexp(1.5, format.mantissa) + offset;
  const Value shifted = multiply_add(held, std::numbers::log2e, shifter), n = shifted - shifter;
  return {n, multiply_add(n, -format.log2_high, held), bit_cast(shifted, format.bits)};
}

// exp(x) / 2^n.
Value exp_of_rest(const Reduced& x, const Format& format) {
  const Value r = multiply_add(x.n, -format.log2_low, x.high);
  const Value curve = polynomial(r, format.real == float32 ? std::span<const double>(exp_32) : exp_64);
  return multiply_add(multiply_add(curve, r, 1), r, 1);
}

// For a result that is a normal number.
Value exp_in_range(const Value& x) {
  const Format& format = format_of(x);
  const Reduced reduced = reduce(x, format, format.bias);
  return exp_of_rest(reduced, format) * bit_cast(reduced.bits << format.mantissa, format.real);
}

// log(x) - shift log(2) + correction, for a normal positive x and a tiny correction, if there is one.
Value log_of_normal(const Value& x, const Format& format, const Value& shift, const Value* correction) {
  // x = 2^k (1 + f), with √½ ≤ 1 + f < √2.
  const std::uint64_t one = static_cast<std::uint64_t>(format.bias) << format.mantissa;
  const Value raised = bit_cast(x, format.bits) + (one - format.root_half_bits);
  const Value fraction = raised & ((std::uint64_t{1} << format.mantissa) - 1);
  const Value f = bit_cast(fraction + format.root_half_bits, format.real) - 1;
  const std::uint64_t whole_numbers = static_cast<std::uint64_t>(format.bias + format.mantissa) << format.mantissa;
  const Value k = bit_cast((raised >> format.mantissa) | whole_numbers, format.real) -
                  (shift + (std::ldexp(1, format.mantissa) + format.bias));

  const Value small = correction != nullptr ? multiply_add(k, format.log2_low, *correction) : k * format.log2_low;
  if (format.real == float32) {
    return multiply_add(k, format.log2_high, f + multiply_add(f * f, polynomial(f, log_32), small));
  }
  const Value s = f / (f + 2), square = s * s, half_f_squared = 0.5 * f * f;
  const Value tail = multiply_add(s, multiply_add(square, polynomial(square, log_64), half_f_squared), small);
  return multiply_add(k, format.log2_high, f - (half_f_squared - tail));
}

Value unless_nonpositive(const Value& x, const Value& result) {
  const Value pole = cast(-infinity, x.dtype());
  return where(x <= 0, where(x == 0, pole, std::numeric_limits<double>::quiet_NaN()), result);
}

}  // namespace

Value inline_exp(const Value& x) {
  const Format& format = format_of(x);
  const Reduced reduced = reduce(min(max(x, format.least), format.greatest), format, 2 * format.bias);
  // 2^n is applied in two halves, as it may be out of range itself.
  const Value first = (reduced.bits >> 1) << format.mantissa, second = (reduced.bits << format.mantissa) - first;
  return exp_of_rest(reduced, format) * bit_cast(first, format.real) * bit_cast(second, format.real);
}

Value inline_expm1(const Value& x) {
  const Format& format = format_of(x);
  const auto [n, high, bits] = reduce(min(max(x, -40), format.greatest), format, format.bias - 1);
  const Value low = n * -format.log2_low, r = high + low;
  const Value curve = polynomial(r, format.real == float32 ? std::span<const double>(expm1_32) : expm1_64);
  // Half of 2^n cannot overflow.
  const Value scale = bit_cast(bits << format.mantissa, format.real);
  const Value half = multiply_add(scale, multiply_add(r * r, curve, low), multiply_add(scale, high, scale - 0.5));
  return where(abs(x) < 0x1p-60, x, half + half);
}

Value inline_log(const Value& x) {
  const Format& format = format_of(x);
  const Value subnormal = x < std::ldexp(1, 1 - format.bias);
  const Value normal = x * where(subnormal, cast(0x1p64, format.real), 1);
  const Value result = log_of_normal(normal, format, where(subnormal, cast(64, format.real), 0), nullptr);
  return unless_nonpositive(x, where(x < infinity, result, x));
}

Value inline_log1p(const Value& x) {
  const Value sum = x + 1, lost = (x - (sum - 1)) / sum;
  const Value result = log_of_normal(sum, format_of(x), 0, &lost);
  return unless_nonpositive(sum, where((x < infinity) & (x != 0), result, x));
}

Value inline_erf(const Value& x) {
  const Value size = min(abs(x), 4);
  const Value far = 1 - exp_in_range(multiply_add(polynomial(size, erf_far), size, -size));
  return where(size < 0.9, multiply_add(polynomial(x * x, erf_near), x, x), copysign(far, x));
}

}  // namespace ricci::backend::cpu
