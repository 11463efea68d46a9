// The library's own way into Subarray.
#pragma once

#include <ricci/loops.hpp>

#include "frontend/trace/types.hpp"

namespace ricci::detail {

/// Subscripts count from 0 and are in bounds.
struct SubarrayAccess {
  static Subarray select(Subarray array, std::size_t axis, ir::Expr subscript);
  static Value load(const Subarray& array, ir::ExprSpan subscripts);
  static Value pack(const Subarray& array);
  static Subarray unpack(const Value& value);
};

}  // namespace ricci::detail

namespace ricci::fold {

/// As `trace::load`, but what stands for a host number is weak.
Value read_element(const Array& array, ir::ExprSpan subscripts);
/// A `type` error if a packed Subarray or an empty tuple is among a type's parts, since neither can be stored.
void require_numbers(const trace::ValueType& type);
void require_axis(const Shape& shape, std::int64_t axis);

}  // namespace ricci::fold
