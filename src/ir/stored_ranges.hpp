// Interval arithmetic that also sees through memory, and through folds that count or find a position.
#pragma once

#include "ir/program.hpp"

namespace ricci::ir {

/// For each slot of integers, a range that holds whatever a kernel stores there. Other slots' entries mean nothing.
std::vector<Range> stored_ranges(const Program& program);

}  // namespace ricci::ir
