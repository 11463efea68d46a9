// Makes a program's checks without its work, so that an update which would fail need never begin.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/program.hpp"

namespace ricci::transform {

/// The input slots that a program writes, in order; none if it has no check that could stop it half way.
std::vector<std::uint32_t> inputs_at_risk(const ir::Program& program);

/// A kernel that makes the checks of this one and little else, if they can be taken out of it.
std::optional<ir::Kernel> checking_kernel(ir::Program& program, const ir::Kernel& kernel);

/// A program with the same inputs that fails whenever this one would, and writes only temporaries. There is none if a
/// check depends on an updated input, or if saving a copy of those inputs would cost less. Running any program is taken
/// to cost as much as copying `overhead_bytes`. `program` has no calls left.
std::optional<ir::Program> checks_alone(ir::Program program, double overhead_bytes);

}  // namespace ricci::transform
