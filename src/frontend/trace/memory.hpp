// Elements of arrays as Values: real, complex, dual or records, whatever the array holds.
#pragma once

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// Gives the slot for an array that is not of records. A record array asks for each of its fields.
using SlotOf = FunctionRef<std::uint32_t(const Array&)>;

/// The element at int64 subscripts that count from 0 and are in bounds. The array becomes an input of the program.
Value load(const Array& array, ir::ExprSpan subscripts);
Value load(const Array& array, ir::ExprSpan subscripts, SlotOf slot_of);
Value load(std::uint32_t slot, ir::ExprSpan subscripts);

/// A user's subscript for one axis, counted from 0. It is a `bounds` error in the kernel unless it lies in
/// `origin : origin + extent`. The message then says what the axis is `of`, if that is given.
ir::Expr checked_subscript(const Value& subscript, std::size_t axis, std::int64_t origin, std::int64_t extent,
                           std::string_view of = {});
/// The same for an axis of an array, whose `name` may be known.
ir::Expr checked_subscript(const Value& subscript, const Array& array, std::size_t axis, std::string_view name = {});
/// `array(subscripts...)`: checks the rank and each subscript, which counts from the axis's origin.
Value element(const Array& array, Arguments subscripts);

/// The nodes that storing `value` as a `dtype` writes: one, or two for a complex number. A float into an integer and a
/// complex into a real are `type` errors.
ir::Exprs stored_nodes(const Value& value, DType dtype);
/// Adds the assignments for `slot[subscripts] = value`, where `mask` is null or true.
void assign(std::vector<ir::Assignment>& out, std::uint32_t slot, ir::ExprSpan subscripts, const Value& value,
            ir::Expr mask = nullptr);

/// The numbers in a Value, fields in order.
std::vector<Value> leaves(const Value& value);

/// `place = value`, for a `place` that came straight from `load` or `element`. Advances the context's token.
void store(const Value& place, const Value& value);
/// The same for an element of a local array.
void store_local(const LocalElement& element, const Value& value);
/// Combines `value` into a place by add, min, max or a bitwise primitive, and gives what was there.
Value atomic(ir::Prim prim, const Value& place, const Value& value);

}  // namespace ricci::trace
