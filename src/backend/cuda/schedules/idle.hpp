// Kernels whose mask may rule out every point, as those for ranges that overlap mostly do.
#pragma once

#include "backend/cuda/codegen/generator.hpp"

namespace ricci::backend::cuda {

/// Defines `is_wanted`, which is false only if the mask holds nowhere. The mask may be null. Gives whether it is the
/// same at every point.
bool define_is_wanted(Generator& generator, ir::Graph& graph, ir::Expr mask);

}  // namespace ricci::backend::cuda
