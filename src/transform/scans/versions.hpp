// A loop of plain Writes, seen as values that are each assigned once for every step.
#pragma once

#include <optional>

#include "ir/program.hpp"

namespace ricci::transform {

/// An array that the loop writes: at each step either all of it, or a new slice, which makes it a history.
struct LoopTarget {
  const ir::Buffer* buffer;
  /// Without a history's time axis.
  std::vector<std::int64_t> shape{};
  /// A history's subscript along that axis is `start + direction × step`.
  std::optional<std::size_t> time_axis{};
  std::int64_t start = 0, direction = 1;
  /// The version that a step leaves in it.
  std::size_t last = 0;

  ir::Exprs without_time(ir::ExprSpan subscripts) const;
};

/// A load of what a version was `lag` steps before, or of the array's old contents if there were not so many.
struct VersionRead {
  ir::Expr load;
  std::size_t version;
  std::int64_t lag;
};

/// One assignment.
struct Version {
  std::size_t target, kernel;
  /// In indices over the target's `shape`. Loads that are not among `reads` see memory as the loop found it.
  ir::Expr value;
  std::vector<VersionRead> reads{};
};

struct Versions {
  std::vector<LoopTarget> targets;
  std::vector<Version> all;
};

/// None unless the source of each load can be told.
std::optional<Versions> find_versions(const ir::Program& program, std::span<const ir::Kernel> kernels,
                                      std::int64_t steps);

}  // namespace ricci::transform
