// What the ranges of its subscripts say about a load.
#pragma once

#include "ir/graph.hpp"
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

/// Whether a position lies in `share`.
ir::Expr lies_in(ir::Graph& graph, ir::Expr position, Share share);
/// A position, held inside an axis. Where ranges allow, no clamp is left.
ir::Expr clamped(ir::Graph& graph, ir::Expr position, std::int64_t extent);

}  // namespace ricci::mpi
