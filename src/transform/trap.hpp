#pragma once

#include <ricci/options.hpp>

#include "ir/program.hpp"

namespace ricci::transform {

/// Makes a program fail a check if a result holds a NaN, or with `Trap::nonfinite` an infinity. The message names the
/// first kernel that wrote such a value, and the first such element. It runs before any pass.
void add_trap(ir::Program& program, Trap trap);

}  // namespace ricci::transform
