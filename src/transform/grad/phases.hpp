// The gradient of a strided convolution is a plain convolution for each remainder of the stride.
#pragma once

#include "transform/grad/transpose.hpp"

namespace ricci::transform::grad {

/// Where many points owe to each element through a stride, sums them by remainder in kernels that it adds to `out`.
/// Gives contributions of those sums, or none.
std::vector<Contribution> by_phases(const Stream& out, const Contribution& owed, const ir::Buffer& target);

}  // namespace ricci::transform::grad
