// Integers that C++ would have computed in a wider type.
//
// A Value cannot tell `auto w = v + v`, which for bytes is an int on the host, from `T w = v + v`, which wraps. So it
// wraps, and carries a second node: the same arithmetic in int64. The two readings agree unless the nodes differ, and
// that is checked at run time wherever it would show. Where it never shows, the second node is dead code.
#pragma once

#include "frontend/trace/types.hpp"

namespace ricci::trace {

using detail::Promoted;

/// Whether it has the second node.
inline bool is_promoted(const Value& value) { return value.detail_data().promoted != Promoted::no && !value.is_weak(); }
/// A real integer as an int64, as C++ would have computed it.
ir::Expr unwrapped_node(const Value& integer);

/// The same number, with an `arithmetic` error if it has wrapped.
Value require_unwrapped(const Value& number);
/// The same for each number in `value` that C++ would have made at least so wide.
Value require_unwrapped(const Value& value, Promoted least);
/// Takes each number in it as it is, wrapped or not.
Value without_promotion(const Value& value);
/// A weak integer that stands for a C++ `long`, as an index does.
Value as_long(const Value& weak_integer);

/// The node of a weak integer that meets `type`. If it comes from the notation or the caller, it must fit.
ir::Expr narrowed_node(const Value& weak_integer, ir::Type type);

/// `result`, which is `prim` of these operands, with the promotion that C++ would give it.
Value with_promotion(const Value& result, ir::Prim prim, Arguments operands);
/// An operand of a division, comparison or the like that is computed in `type`: it must not have wrapped, and must not
/// wrap on the way there.
Value exact_operand(const Value& operand, DType type);

}  // namespace ricci::trace
