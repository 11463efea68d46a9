#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cpu/native/isa.hpp"

namespace ricci::backend::cpu {

/// One function for all the steps of a loop. Null if threads had better share each of its kernels.
std::unique_ptr<Executable> prepare_recurrence(const ir::Program& program, const ir::Loop& loop, const Isa& isa);

}  // namespace ricci::backend::cpu
