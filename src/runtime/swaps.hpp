// A step that copies one temporary over another, and has no more use for the first, need only swap their addresses.
// That is how a large grid passes from step to step.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/program.hpp"

namespace ricci::runtime {

/// Pairs of slots, whose addresses are swapped in turn.
using Swaps = std::vector<std::pair<std::uint32_t, std::uint32_t>>;

/// What does a kernel's work; empty if nothing does.
Swaps swaps_for(const ir::Program& program, std::size_t kernel);

}  // namespace ricci::runtime
