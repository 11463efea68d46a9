// Reverse mode through scatters.
#pragma once

#include "transform/grad/masks.hpp"

namespace ricci::transform::grad {

/// Rewrites the scatters that depend on the variables, so that each either is a sum or starts from its identity.
std::vector<Run> prepare_scatters(ir::Program& program, std::vector<Run> runs, std::span<const Variable> variables);

/// The adjoint of each part of such a scatter's term, given those of the elements that it goes to.
Adjoints share_in_scatter(const Stream& out, Masks& masks, const Extents& domain, const ir::Scatter& scatter,
                          const Adjoints& of_targets);

}  // namespace ricci::transform::grad
