#pragma once

#include "ir/graph.hpp"

namespace ricci::transform {

/// A ragged fold whose ends are fixed or slide with one index, as in `j in max(0, i-w):i+1` or `j in 0:i`, as a fold of
/// fixed length whose terms beyond the fixed ends are the identity. Null for any other.
ir::Expr as_fixed_window(ir::Graph& graph, ir::Expr fold);

/// The same values with integer sums in canonical form, so that an index that cancels is gone.
ir::Exprs with_sums_collected(ir::Graph& graph, ir::ExprSpan roots);

}  // namespace ricci::transform
