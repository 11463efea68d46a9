// Positions in the IR: those that a load may reach, the indices that they depend on, and tests of them.
#pragma once

#include "ir/rewrite.hpp"
#include "parts.hpp"

namespace ricci::mpi {

/// The positions along `axis` that a load may read, while `index`, if it is not null, stays within `share`.
Share reach(ir::Expr load, std::size_t axis, ir::Expr index = nullptr, Share share = {});
/// The same for every axis.
Box reach(ir::Expr load);

/// The indices that `value` takes from the kernel and the folds around it. None if it also takes anything else from
/// them, or an index whose extent is unknown.
std::optional<ir::Exprs> free_indices(ir::Expr value);
Shape extents_of(ir::ExprSpan indices);
/// `value` in a kernel of its own, whose axes stand for its `free` indices.
ir::Expr lifted(ir::Graph& graph, ir::Expr value, ir::ExprSpan free);

/// Makes one index run over `share` alone.
ir::Binding narrowing(ir::Graph& graph, unsigned level, std::size_t position, Share share);

/// Whether a position lies in `share`.
ir::Expr lies_in(ir::Graph& graph, ir::Expr position, Share share);
/// A mask, which may be null, and a condition that is evaluated only where the mask holds.
ir::Expr also(ir::Graph& graph, ir::Expr mask, ir::Expr condition);
/// A position, held inside an axis. Where ranges allow, no clamp is left.
ir::Expr clamped(ir::Graph& graph, ir::Expr position, std::int64_t extent);

}  // namespace ricci::mpi
