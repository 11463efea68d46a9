// The gradient of a read. Where its subscripts are affine they are inverted, so that each element gathers what it is
// owed and no atomics are needed. Any other read becomes a Scatter.
#pragma once

#include "transform/grad/stream.hpp"

namespace ricci::transform::grad {

/// At each point of `domain` where `mask` is null or true, `value` is owed to one element of a slot's adjoint.
struct Contribution {
  std::uint32_t slot;
  int part;
  Exprs subscripts;
  Expr value, mask;
  Extents domain;
};

/// Sets `storage` to `start` plus the contributions.
struct Accumulation {
  std::uint32_t storage;
  /// An expression for each real part, in indices over its shape; none for zeros. They may be its own elements.
  Exprs start;
  std::vector<Contribution> contributions;
};

/// Those that sum the same terms share a kernel.
void accumulate(const Stream& out, std::span<const Accumulation> accumulations);

/// Sums `inner` in a new array, shaped like the domain of `outer`. Gives `outer`, owing those sums to `target`.
Contribution by_way_of_array(const Stream& out, Contribution inner, Contribution outer, const ir::Buffer& target);

}  // namespace ricci::transform::grad
