#include "frontend/math/floats.hpp"

#include "frontend/math/numerics.hpp"

namespace ricci::detail::math::floats {
namespace {

struct Format {
  explicit Format(const Value& x) : single(is_single(x)) {}

  bool single;
  DType real = single ? float32 : float64, integer = single ? int32 : int64;
  int fraction_bits = single ? 23 : 52, bias = single ? 127 : 1023;
};

/// The exponent of a finite number other than 0, subnormals included.
Value exponent_of(const Value& number) {
  const Value size = abs(without_partials(number));
  const Format format(size);
  const Value subnormal = size < std::numeric_limits<Value>::min();
  const Value field = bit_cast(where(subnormal, size * 0x1p64, size), format.integer) >> format.fraction_bits;
  return cast<int>(field) - where(subnormal, format.bias + 64, format.bias);
}

}  // namespace

Value round(const Value& number) {
  const Value x = without_partials(number), whole = trunc(x);
  return where(abs(x - whole) >= 0.5, whole + copysign(1, x), whole);
}

Value ilogb(const Value& x) {
  return where(x == 0, FP_ILOGB0,
               where(x != x, FP_ILOGBNAN, where(abs(x) == infinity, std::numeric_limits<int>::max(), exponent_of(x))));
}

Value logb(const Value& number) {
  const Value size = abs(without_partials(number));
  return where(size == 0, -infinity, where(size < infinity, cast(exponent_of(size), Format(size).real), size));
}

Value ldexp(const Value& x, const Value& n) {
  const Format format(x);
  // Up to two steps bring the exponent into range. A step down stops a whole fraction short of the subnormals, so that
  // only the last product can round.
  const int up = format.bias, least = 1 - format.bias, down = least + format.fraction_bits + 1;
  const auto power_of_two = [&](const Value& exponent) {
    return bit_cast((exponent + format.bias) << format.fraction_bits, format.real);
  };
  Value result = x, rest = cast(min(max(n, least + 2 * down), 3 * up), format.integer);
  for (int count = 0; count < 2; ++count) {
    const Value step = cast(where(rest > up, up, where(rest < least, down, 0)), format.integer);
    result = result * power_of_two(step);
    rest = rest - step;
  }
  return result * power_of_two(rest);
}

}  // namespace ricci::detail::math::floats
