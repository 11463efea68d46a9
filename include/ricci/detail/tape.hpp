// For bindings whose autograd runs a program now and its backward program later. The first run can keep the totals of
// long reductions, so that the second need not find them again.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci::detail {

/// Runs the program of which `backward` is the `vjp_kernel`, which must update nothing. Gives its outputs, and after
/// them whatever is worth keeping. That may be nothing, and is never larger than the largest argument or output.
std::vector<Array> run_and_keep(const Kernel& backward, const ricci::Arguments& arguments);

/// The outputs of `backward`, given what was kept. The arguments must be those of `run_and_keep`, with the same
/// layouts, and then cotangents that are arrays of their outputs' types and device.
std::vector<Array> run_from_kept(const Kernel& backward, ricci::Arguments arguments, std::span<const Array> kept);

}  // namespace ricci::detail
