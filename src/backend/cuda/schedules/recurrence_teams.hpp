// How many threads take each point of a recurrence's batch, and what their registers are used for.
#pragma once

#include "backend/cuda/chip.hpp"
#include "schedule/patterns/recurrence.hpp"

namespace ricci::backend::cuda {

struct Teams {
  int lanes = 1;      // the threads of a team
  int per_block = 1;  // teams
  /// For loads that are in flight.
  int spare_registers = 0;
  /// For what a thread reads at every step alike.
  int fixed_words = 0;

  int threads() const { return lanes * per_block; }
};

Teams tune_teams(const schedule::Recurrence& recurrence, const Chip& chip);

/// Whether it is better for each step to launch its kernels and its inner loops, which then have the whole GPU.
bool is_faster_apart(const schedule::Recurrence& recurrence, const Teams& teams, const ir::Item& loop,
                     const Chip& chip);

/// Of shared memory.
std::int64_t team_bytes(const schedule::Recurrence& recurrence);

double operations_at_point(const ir::Kernel& stage);

}  // namespace ricci::backend::cuda
