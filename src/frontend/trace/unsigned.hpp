// Signed integers that C++ may have computed as unsigned ones, and numbers that a template's `T` may not hold.
//
// `v - 2u` is unsigned on the host, and so is `T(3) - T(5)` if `T` is. A Value stays signed, which gives the same
// unless it is negative. In a generic lambda, that is checked wherever it would show.
#pragma once

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// Whether `a op b` may be unsigned on the host. A negation or complement counts as a subtraction from 0.
bool may_be_unsigned(detail::Operator op, const Value& a, const Value& b);
Value as_perhaps_unsigned(const Value& number);
/// `result`, in doubt if either of the numbers that it was chosen from is.
Value with_sign_of(const Value& result, const Value& a, const Value& b);
/// Takes it as the signed number that it is.
Value as_signed(const Value& number);

/// The same Value, with an error for each number in it that is in doubt and that an unsigned type would not hold.
Value require_clear_sign(const Value& value);

/// Notes the types in an argument, a load or a cast, since `T` may be taken from any of them.
void note_possible_types(const Value& value);
/// Whether an integer that has no type may be a `T` that wraps. Such a one is weak and `Promoted::to_int`.
bool counts_may_wrap();
/// An operand of `+`, `-` or `*`, marked as such a count if `T(n)` or a sum of truths may have become one with `other`.
Value as_count(const Value& operand, const Value& other, bool is_left);
/// The same Value, with an error for each such count in it that no possible `T` holds.
Value require_unwrapped_counts(const Value& value);
/// An error for each host number in it that may be a `T(n)`, where no possible `T` holds n.
void require_in_range(const Value& value);

}  // namespace ricci::trace
