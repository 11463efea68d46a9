// Folds over products leave the kernels that hold them, and become tiled kernels of their own.
#pragma once

#include <optional>

#include "transform/chain/definitions.hpp"

namespace ricci::transform::chain {

/// The tiled kernels for a Write's folds, and then what is left of it. Nothing, if one such fold cannot be tiled. With
/// `may_block`, a fold counts that can only be run in blocks.
std::optional<std::vector<ir::Kernel>> lift_folds(ir::Program& program, const Traits& traits, ir::Kernel kernel,
                                                  bool may_block);

/// Adds tiled kernels that pick the single elements which a kernel reads of some definitions. False if one cannot be.
bool lift_picks(ir::Program& program, const Traits& traits, ir::Kernel& kernel, const Definitions& definitions,
                std::vector<ir::Kernel>& out);

}  // namespace ricci::transform::chain
