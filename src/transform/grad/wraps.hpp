// Reads through `mod` and `clamp` are affine in pieces, so their gradients can be gathers too.
#pragma once

#include "transform/grad/transpose.hpp"

namespace ricci::transform::grad {

/// Other contributions that add up to the same and cost less, or none. What they read is first added to `out`.
std::vector<Contribution> unwrapped(const Stream& out, const Contribution& owed, const ir::Buffer& target);

/// The same value, reading its padded, wrapped or clamped windows from copies that have margins. The gradient of a
/// filter would otherwise test each of its terms, since its long sums have no interior.
Expr with_stored_margins(const Stream& out, const Extents& domain, Expr value);

}  // namespace ricci::transform::grad
