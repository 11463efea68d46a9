// Forward-mode differentiation of expressions.
#pragma once

#include "base/function_ref.hpp"
#include "ir/program.hpp"

namespace ricci::ir {

/// Gives the tangent of a load, a scalar or a free parameter; null for zero.
using Seed = FunctionRef<Expr(Expr leaf)>;

/// The tangent of each scalar in `roots`; null for zero. An arm that is not taken passes on no NaN. An intrinsic that
/// a tangent reaches is a `type` error.
Exprs tangents(Program& program, ExprSpan roots, Seed seed);

/// What operand `k` of a float primitive adds to its tangent, given that operand's; null for nothing. Each is a real
/// multiple, so it is its own transpose and serves reverse mode too.
Expr scale_by_partial(Graph& graph, Expr prim, std::size_t k, Expr tangent);

/// The same operation on states that are followed by a tangent for each float part.
Monoid with_tangents(Program& program, const Monoid& monoid, Seed seed);

/// The row-major position of the first term that wins a min or max fold, and the indices at a position.
Expr winning_position(Graph& graph, Expr fold);
Exprs indices_at(Graph& graph, Expr position, ExprSpan extents);
Expr position_of(Graph& graph, ExprSpan indices, ExprSpan extents);

/// exp(term - greatest): the weight of a term in the sum of a logsumexp. It is 0 if `greatest` is -Inf.
Expr logsumexp_weight(Graph& graph, const Monoid& monoid, Expr term, Expr greatest);

/// `a + b`, where null is zero.
Expr add_tangents(Graph& graph, Expr a, Expr b);

}  // namespace ricci::ir
