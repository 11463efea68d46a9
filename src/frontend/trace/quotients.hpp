// Divisions of integers that may have been meant as divisions of floats.
//
// In a template that is traced with Values, `T(1)` and `T(i)` stay integers, though on the host they are floats
// whenever `T` is. So `T(i) / T(4)` looks like `i / 4`. Such a quotient is refused if floats are about, so that `T` may
// be one, unless the function goes on to use it as only an integer can be used. The same holds for `T(k) / 2`, where
// `k` is an integer with a type of its own, in a generic lambda that is given floats.
#pragma once

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// Call it for each number that a function is given or loads; with -1, for an element that it only stores to.
void note_input(const Value& value, int count = 1);
/// `a / b` of host integers. It is a fraction, which is refused in a function whose inputs are all integers.
Value host_quotient(const Value& a, const Value& b);
/// Call it for any other `a / b` of integers that a user wrote.
void note_quotient(const Value& quotient, const Value& a, const Value& b);
/// Call it for each `a % b` of integers.
void note_remainder(const Value& a, const Value& b);
/// A subscript, a bound, an operand of a bitwise operator: whatever it is computed from is meant as an integer.
void note_integer_use(const Value& number);
/// Call it where two numbers meet in arithmetic.
void note_meeting(const Value& a, const Value& b);
/// A loop's state, as its body sees it and as its step gives it.
void note_loop_state(ir::ExprSpan parameters, ir::ExprSpan next);

// For the same reason, a factorial or a power that starts from `T(1)` may outgrow int64 where the host's float does
// not.

/// A `type` error if `a op b`, of two host numbers, does.
void require_no_overflow(detail::Operator op, const Value& a, const Value& b);
/// Adds that check to each weak integer in a loop's state that its step multiplies.
void check_products_in_state(const ValueType& type, ir::ExprSpan parameters, std::span<ir::Expr> next);

/// At the end of the outermost function: a `type` error for any quotient that is still in doubt.
void require_clear_quotients(Context& context);

}  // namespace ricci::trace
