// The passes for ranges that depend on indices: see ir/segments.hpp.
#pragma once

#include "transform/passes.hpp"

namespace ricci::transform {

/// Finds a gradient's sum over a range from one that the program has found already.
void reuse_ragged_sums(ir::Program& program);
/// Makes time follow the points that masks leave, not the box around them. Every back end needs it. It leaves alone
/// the masks that `tile_products` may want.
void narrow_to_ranges(ir::Program& program, const Traits& traits);
/// The same for the masks that are left once products are tiled, where that saves enough.
void narrow_to_masks(ir::Program& program, const Traits& traits);
void bound_masks_by_blocks(ir::Program& program);
/// Comes before calls are expanded, while an exponential can still be told.
void join_ragged_softmaxes(ir::Program& program);
void balance_ragged_folds(ir::Program& program, const Traits& traits);
void guard_ragged_folds(ir::Program& program);

}  // namespace ricci::transform
