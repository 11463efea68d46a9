#pragma once

#include <ricci/overrides.hpp>

namespace ricci::backend::cuda {

/// The elementary functions, as CUDA's own.
const Overrides& device_math();

}  // namespace ricci::backend::cuda
