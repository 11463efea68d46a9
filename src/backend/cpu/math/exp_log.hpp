// The commonest elementary functions, written out so that they are inlined: a call would spill every vector register.
#pragma once

#include <ricci/value.hpp>

namespace ricci::backend::cpu {

/// For float32 and float64, each within 2 ulp over its whole range.
Value inline_exp(const Value& x);
Value inline_expm1(const Value& x);
Value inline_log(const Value& x);
Value inline_log1p(const Value& x);

/// For float32 only.
Value inline_erf(const Value& x);

}  // namespace ricci::backend::cpu
