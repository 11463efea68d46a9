#pragma once

#include <optional>

#include "backend/cuda/codegen/generator.hpp"

namespace ricci::backend::cuda {

/// One launch for all the steps of a loop, unless a launch for each kernel of each step would be faster.
std::optional<LaunchPlan> plan_recurrence(const ir::Program& program, const ir::Loop& loop, const Chip& chip);

}  // namespace ricci::backend::cuda
