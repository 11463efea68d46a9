// A Sort only chooses points, so its derivative is that of a gather.
#pragma once

#include "ir/program.hpp"

namespace ricci::transform::grad {

/// Splits each Sort that assigns floats into one that stores positions and a Write that evaluates the chosen points.
void gather_sorted_points(ir::Program& program);

/// Assignments at the kernel's points that cover what such a Sort writes.
std::vector<ir::Assignment> writes_of_sort(ir::Graph& graph, const ir::Kernel& kernel);

}  // namespace ricci::transform::grad
