// Folds rewritten so that the lanes of a warp share their terms, and all end with the same total.
#pragma once

#include "base/function_ref.hpp"
#include "ir/graph.hpp"

namespace ricci::backend::cuda {

/// `count` lanes that lie `spacing` apart in a warp.
struct LaneGroup {
  int count, spacing;
  ir::Expr lane_in_warp;
  /// How many neighbouring lanes, these among them, are sure to run together.
  int converged;

  ir::Expr lane(ir::Graph& graph) const;
};

/// The lanes take a ragged fold's terms in turn, `unroll` at a time with their loads in flight together.
ir::Expr share_ragged_fold(ir::Graph& graph, ir::Expr fold, const LaneGroup& lanes, int unroll);

/// The lanes take a commutative fold of fixed length in packs of `width` terms, which divides that length.
ir::Expr share_fixed_fold(ir::Graph& graph, ir::Expr fold, const LaneGroup& lanes, int width);

/// One fold for all values of a kernel's `index`, which must not decide its extents. The parts of its state that do not
/// depend on the index are not repeated.
ir::Expr fold_side_by_side(ir::Graph& graph, ir::Expr fold, ir::Expr index, FunctionRef<ir::Expr(ir::Expr)> share);

/// One branch for all values of the index, which its condition must not use.
ir::Expr branch_side_by_side(ir::Graph& graph, ir::Expr branch, ir::Expr index);

/// The elements in the widest pack that divides an extent.
int pack_width(std::int64_t extent, std::int64_t element_bytes);
/// The same values, written so that the compiler can join the loads of a pack.
ir::Exprs with_aligned_offsets(ir::Graph& graph, ir::ExprSpan values);

}  // namespace ricci::backend::cuda
