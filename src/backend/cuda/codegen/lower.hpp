// Makes integer arithmetic cheap on a GPU, while ranges are still known.
#pragma once

#include "ir/graph.hpp"

namespace ricci::backend::cuda {

/// Afterwards 64-bit arithmetic whose values fit is done in 32 bits; division by a size above `largest_constant` is a
/// multiplication; and signed arithmetic never overflows, because whatever might is unsigned. The kernel's index at
/// each position becomes `indices[position]`. A round trip through bfloat16 becomes integer arithmetic too.
ir::Exprs lower_integers(ir::Graph& graph, ir::ExprSpan roots, ir::ExprSpan indices, std::int64_t largest_constant);

}  // namespace ricci::backend::cuda
