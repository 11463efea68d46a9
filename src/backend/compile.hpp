#pragma once

#include "backend/backend.hpp"

namespace ricci::backend {

/// Compiles them side by side, on as many threads as there are cores to use. Of several errors, it throws the first's.
void compile_all(std::span<Executable* const> executables);

}  // namespace ricci::backend
