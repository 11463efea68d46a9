// What reverse mode needs of each sink.
#pragma once

#include "transform/grad/masks.hpp"

namespace ricci::transform::grad {

/// Where a kernel writes, with the value or term that each of its points brings there.
std::vector<ir::Assignment> writes_of(ir::Graph& graph, const ir::Kernel& kernel);

/// Turns the values of those writes, with the adjoints of the elements written, into values at the kernel's points,
/// with their own adjoints.
void enter_sink(const Builder& out, Masks& masks, const ir::Kernel& kernel, Exprs& values, Adjoints& adjoints);

}  // namespace ricci::transform::grad
