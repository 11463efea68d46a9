// A float32 bin that takes its terms one after another rounds them ever more coarsely, and in the end loses them.
#pragma once

#include "transform/builder/builder.hpp"

namespace ricci::transform {

/// Copy a scatter's bins to float64 and back.
struct BinCopies {
  ir::Kernel before, after;
};

/// Has a float32 sum, logsumexp or variance gather in float64 copies of its bins, which are made only where `needed` is
/// null or true. Any other scatter is left as it is.
std::optional<BinCopies> widen_bins(ir::Program& program, ir::Scatter& scatter, ir::Expr needed = nullptr);

}  // namespace ricci::transform
