#pragma once

#include "backend/backend.hpp"
#include "backend/cuda/driver/gpu.hpp"

namespace ricci::backend::cuda {

/// Schedules a kernel for `chip`. With no `gpu`, the result compiles but does not run.
std::unique_ptr<Executable> choose_schedule(const ir::Program& program, const ir::Kernel& kernel, Chip chip, Gpu* gpu,
                                            bool deterministic);

}  // namespace ricci::backend::cuda
