// For bindings to frameworks whose rules differ from Ricci's. Each adapter gives a Kernel, which is made once.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci::detail {

/// It writes to no argument: an output that the program updates is a new array.
Kernel without_updates(const Kernel& kernel);

/// It gives only these outputs, and does none of the work that only the others need.
Kernel with_outputs(const Kernel& kernel, const Names& outputs);

/// These 0-d arrays are typed as host numbers are, so that they widen nothing.
Kernel with_weak_arguments(const Kernel& kernel, const Names& weak);

/// Its 64-bit outputs are 32 bits wide. An element that would lose more than a rounding is a `type` error, which names
/// JAX's setting.
Kernel with_narrow_outputs(const Kernel& kernel);

}  // namespace ricci::detail
