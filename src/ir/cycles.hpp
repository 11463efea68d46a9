#pragma once

#include <cstddef>
#include <vector>

#include "base/function_ref.hpp"

namespace ricci::ir {

/// Of a few items, the sets that need each other, directly or not. Each set comes after those that it needs.
std::vector<std::vector<std::size_t>> strong_components(std::size_t count,
                                                        FunctionRef<bool(std::size_t, std::size_t)> needs);

}  // namespace ricci::ir
