// The order in which a Sort ranks keys, as expressions, and the parts of a Sort kernel.
#pragma once

#include "ir/program.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {

/// Whether the keys `a` come strictly before the keys `b`.
Expr keys_precede(Graph& graph, ExprSpan a, ExprSpan b);
/// The same for a Sort, which may have a comparator.
Expr precedes(Graph& graph, const Sort& sort, ExprSpan a, ExprSpan b);

/// An unsigned integer that ascends as `key` does. It has 64 bits if the key has, and otherwise 32.
///
/// Floats leave a gap of `zero_codes` codes, from `zero_code` on, that all stand for zero. A zero takes the one that
/// `tag` says, or else the first. An odd tag comes back as -0.
Expr key_code(Graph& graph, Expr key, Expr tag = nullptr);
Expr key_from_code(Graph& graph, Expr code, Type key);
Bits zero_code(Type key);
Bits zero_codes(Type key);

/// What the assignments of a Sort see.
inline Expr rank_parameter(Graph& graph) { return graph.parameter(0, 0, Type::int64); }
Exprs key_parameters(Graph& graph, ExprSpan keys);

/// The extents of the axes that tell a kernel's rows apart, and of those along a row.
std::vector<std::int64_t> row_extents(const Kernel& kernel);
std::vector<std::int64_t> folded_extents(const Kernel& kernel);

/// The row-major position of these indices in a box, and the indices at a position.
Expr flat_position(Graph& graph, std::span<const std::int64_t> extents, ExprSpan indices);
Exprs indices_at(Graph& graph, std::span<const std::int64_t> extents, Expr position);
/// A point's position in its row.
Expr position_in_row(Graph& graph, const Kernel& kernel);
/// An integer that is known to lie in `0 : extent`, as an int64 whose range shows it.
Expr known_below(Graph& graph, Expr position, std::int64_t extent);

/// Whether a Sort's assignments need to know which point was chosen, and whether they read its keys.
bool assigns_by_position(const Kernel& kernel);
bool assigns_keys(const Kernel& kernel);

/// A point that a Sort has chosen. What its assignments do not use may be null.
struct Ranked {
  Expr position = nullptr;
  Exprs keys{};
};

/// A Sort's keys at a position in its row.
Exprs keys_at(Graph& graph, const Kernel& kernel, Expr position);
/// Its assignments for one point. They still use the indices of the rows. `rank` counts from the first that is wanted.
std::vector<Assignment> assignments_for(Graph& graph, const Kernel& kernel, Expr rank, const Ranked& point);
std::vector<Assignment> substitute(Graph& graph, std::vector<Assignment> assignments, const Binding& binding);

/// For a monoid whose `append` leaves its left state as it is unless a condition holds, that condition; else null.
Expr append_guard(Graph& graph, const Monoid& monoid);

/// A binary search for the first position in `0 : length` where `is_before` fails, or else `length`. It binds `level`.
Expr partition_point(Graph& graph, unsigned level, Expr length, FunctionRef<Expr(Expr position)> is_before);

}  // namespace ricci::ir
