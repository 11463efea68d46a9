// Moving a value out from under the binders around it, into a kernel that has an axis for each index that it uses.
#pragma once

#include "ir/graph.hpp"

namespace ricci::ir {

/// The indices of the levels below `level` that are free in `roots`, outermost first.
Exprs free_indices(ExprSpan roots, unsigned level);

/// Puts `images` for `indices`, which are in that order. No image may use a later index's level.
Exprs replace_indices(Graph& graph, Exprs roots, ExprSpan indices, ExprSpan images);

}  // namespace ricci::ir
