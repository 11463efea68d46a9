// A guarded fold is one whose terms seldom change its state, as in a search for the least few. It is quick only while
// that holds, and in their own order all the terms of a falling row would. So schedules visit its tiles in a scattered
// order, and take its terms by `combine`. The guard only saves work: what it guards is right for any term.
#pragma once

#include <cstdint>

#include "ir/monoid.hpp"

namespace ricci::schedule {

bool is_guarded(const ir::Monoid& monoid);

/// The multiples of this, modulo `count`, reach every number below it, and spread evenly from the start.
std::int64_t scattering_step(std::int64_t count);

}  // namespace ricci::schedule
