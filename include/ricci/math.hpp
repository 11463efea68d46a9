// The math library: see docs/math.md.
#pragma once

#include <ricci/detail/derivatives.hpp>
#include <ricci/math/composite.hpp>
#include <ricci/math/dual.hpp>
#include <ricci/math/elementary.hpp>
#include <ricci/math/irrational.hpp>

#undef RICCI_MATH_TEMPLATE
#undef RICCI_MATH_UNARY
#undef RICCI_MATH_BINARY
#undef RICCI_MATH_TERNARY
