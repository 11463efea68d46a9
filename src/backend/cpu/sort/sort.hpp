#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/native/isa.hpp"
#include "schedule/nest.hpp"

namespace ricci::backend::cpu {

/// For a Sort with no comparator, whose entries fit `schedule::most_entry_bits`.
std::unique_ptr<Executable> prepare_sort(const ir::Program& program, const schedule::Nest& nest, const Isa& isa);

}  // namespace ricci::backend::cpu
