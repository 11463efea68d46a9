#pragma once

#include "schedule/nest.hpp"

namespace ricci::backend::cpu {

/// Rewrites that help whatever the plan: very short folds are written out, positions and tests of indices take 32 bits
/// where those are enough, and a Reduce or Scan gets at least one folded axis.
void prepare_for_planning(schedule::Nest& nest);

}  // namespace ricci::backend::cpu
