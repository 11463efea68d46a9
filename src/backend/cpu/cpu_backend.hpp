#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/native/isa.hpp"

namespace ricci::backend::cpu {

/// Backend::prepare for any instruction set. The result compiles anywhere, and `isa` must outlive it.
std::unique_ptr<Executable> prepare_for(const Isa& isa, const ir::Program& program, const ir::Kernel& kernel);

}  // namespace ricci::backend::cpu
