// A stage of a recurrence may have few points but long folds. Neighbouring threads of a team then share each fold's
// terms, in a stage of its own that leaves the totals on chip.
#pragma once

#include "schedule/patterns/recurrence.hpp"

namespace ricci::backend::cuda {

/// How many threads, up to `most`, a stage's folds would give enough terms to. It is at least the stage's points.
std::int64_t threads_for_folds(const schedule::Recurrence& recurrence, const ir::Kernel& stage, std::int64_t most);

struct FoldSharing {
  /// The threads of a team, and of a warp that are sure to run together.
  int lanes, converged;
  /// How many operands a thread can keep in registers through all the steps.
  int fixed_words;
  std::int64_t most_bytes_on_chip;
};

void share_folds(schedule::Recurrence& recurrence, const FoldSharing& sharing);

}  // namespace ricci::backend::cuda
