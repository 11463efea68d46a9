#pragma once

#include <ricci/overrides.hpp>

namespace ricci::backend::cpu {

/// How the CPU computes the elementary functions.
const Overrides& math_overrides();

}  // namespace ricci::backend::cpu
