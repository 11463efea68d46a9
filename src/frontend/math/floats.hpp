// The exact functions of <cmath> on a float's representation, for Values. The host has the standard library's.
#pragma once

#include <ricci/value.hpp>

namespace ricci::detail::math::floats {

Value round(const Value& x);
Value ilogb(const Value& x);
Value logb(const Value& x);
/// `n` is a whole number with the type of `x`.
Value ldexp(const Value& x, const Value& n);

}  // namespace ricci::detail::math::floats
