// The axes along which the kernels of a loop never look at each other's results. Each point of that batch is a
// recurrence of its own, which one thread, block or core can take through all of its steps.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ir/program.hpp"

namespace ricci::schedule {

struct BatchAxis {
  std::int64_t extent = 0;
  /// Its position in each kernel's domain.
  std::vector<std::size_t> in_kernels;
  /// For each slot that is written: the axis that it subscripts, and the subscript itself at index 0.
  std::map<std::uint32_t, std::pair<std::size_t, std::int64_t>> in_slots;
};
using Batch = std::vector<BatchAxis>;

/// Nothing unless all the kernels are Writes with no effects, whose targets have no other name. It may have no axes.
std::optional<Batch> find_batch(const ir::Program& program, std::span<const ir::Kernel* const> kernels);

std::int64_t points_of(const Batch& batch);

}  // namespace ricci::schedule
