// The passes that give long sums the forms that schedules run best, in the order that they run. Derivatives need them
// most, and forward programs get them too. Each pass's file says why it exists.
#pragma once

#include "transform/passes.hpp"

namespace ricci::transform {

void invert_scatters(ir::Program& program);
void store_margins(ir::Program& program);
void unroll_short_axes(ir::Program& program, const Traits& traits);
void factor_sums(ir::Program& program);
void avoid_large_temporaries(ir::Program& program, const Traits& traits);
void compute_in_blocks(ir::Program& program);
void unguard_products(ir::Program& program);
void widen_scatters(ir::Program& program);
void separate_products(ir::Program& program);
void store_layer_operands(ir::Program& program);
void store_tensors_as_matrices(ir::Program& program);

}  // namespace ricci::transform
