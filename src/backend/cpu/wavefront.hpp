// A wave of a table has cells only between two ends that move with the steps. Most vectors lie wholly inside those or
// wholly outside, and then need no masks.
#pragma once

#include "schedule/patterns/recurrence.hpp"

namespace ricci::backend::cpu {

/// Has a stage test each vector along its last axis as a whole. The index past its own is the vector's first point.
void test_whole_vectors(const schedule::Recurrence& recurrence, ir::Kernel& stage, int lanes);

}  // namespace ricci::backend::cpu
