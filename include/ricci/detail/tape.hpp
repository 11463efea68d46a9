// For bindings whose autograd runs a program now and its backward program later. The forward run can save the totals of
// long reductions as residuals, so that the backward run need not find them again.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci::detail {

/// Runs the program of which `backward` is the `vjp_kernel`, which must update nothing. Gives its outputs and then the
/// residuals. There may be none, and none is larger than the largest argument or output.
std::vector<Array> run_saving_residuals(const Kernel& backward, const ricci::Arguments& arguments);

/// The outputs of `backward`. The arguments must be those of `run_saving_residuals`, with the same layouts, and then
/// cotangents that are arrays of their outputs' types and device.
std::vector<Array> run_from_residuals(const Kernel& backward, ricci::Arguments arguments,
                                      std::span<const Array> residuals);

// The same for a compiler, which must know of the residuals before there is any data.

/// Those that `run_saving_residuals` would give on `device`. It reads no element.
std::vector<ArraySpec> residual_specs(const Kernel& backward, const ricci::Arguments& arguments, Device device);
/// The two runs as Kernels, for arguments that have this many residuals. They are the last outputs of the first, and
/// must be the last arguments of the second.
Kernel forward_half(const Kernel& backward, std::size_t residuals);
Kernel backward_half(const Kernel& backward, std::size_t residuals);

}  // namespace ricci::detail
