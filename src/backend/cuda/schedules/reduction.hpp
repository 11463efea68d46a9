// The generated side of kernels/partials.cuh, which every schedule for a Reduce ends in.
#pragma once

#include "backend/cuda/schedules/problem.hpp"

namespace ricci::backend::cuda {

class Reduction {
 public:
  /// Outputs are numbered by `output_axes`, in row-major order. Schedules walk their own coordinates afterwards.
  Reduction(const Problem& problem, const Axes& output_axes) : Reduction(problem, output_axes, problem.generator()) {}
  /// With a generator whose domain has further axes.
  Reduction(const Problem& problem, const Axes& output_axes, Generator fresh);

  /// How many parts to split each output's terms into, to come near `wanted` within the scratch memory allowed.
  std::int64_t affordable_splits(std::int64_t wanted) const;
  /// Launches `splits` times `blocks` blocks, and then the merge.
  Plan finish(const Source::Entry& entry, std::int64_t blocks, std::int64_t splits, std::string description);

  const ir::Reduce& sink;
  const std::int64_t outputs, state_bytes;
  /// Of one `combine`.
  const double operations;
  Generator generator;
};

}  // namespace ricci::backend::cuda
