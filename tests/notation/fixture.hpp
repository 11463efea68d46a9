#pragma once

#include <ricci/kernel.hpp>

#include "support/arrays.hpp"
#include "support/devices.hpp"

using Numbers = std::vector<long double>;
using support::numbers_of;

inline std::string repeated(const std::string& piece, int count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

/// Makes arrays on the device under test, and runs programs there.
class Notation : public support::OnEveryDevice {
 protected:
  static ri::Array make(ri::DType type, const ri::Shape& shape, const Numbers& numbers) {
    return support::array_of(type, shape, numbers).to(device());
  }
  static ri::Array vec(ri::DType type, const Numbers& numbers) { return make(type, {numbers.size()}, numbers); }
  static ri::Array ints(const Numbers& numbers) { return vec(ri::int64, numbers); }
  static ri::Array reals(const Numbers& numbers) { return vec(ri::float64, numbers); }
  /// 0, 1, 2, … in row-major order.
  static ri::Array counting(const ri::Shape& shape, ri::DType type = ri::int64) {
    Numbers numbers(static_cast<std::size_t>(ri::empty(shape, type).size()));
    for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = static_cast<long double>(k);
    return make(type, shape, numbers);
  }
  static ri::Array eval(std::string_view text, const ri::Arguments& arguments = {}) {
    return ri::eval(text, arguments, {.device = device()});
  }
  static Numbers values(std::string_view text, const ri::Arguments& arguments = {}) {
    return numbers_of(eval(text, arguments));
  }
};

#define EXPECT_ARRAY(got, want) \
  EXPECT_TRUE(support::arrays_match(got, want, support::default_tolerance((want).dtype())))
