#pragma once

#include "backend/cpu/schedules/draft.hpp"

namespace ricci::backend::cpu {

/// Keeps a Scan's products of gains from overflowing, if no pass has. It comes once the lanes have their axis.
void tune_gains(Draft& draft, schedule::Nest& nest);

}  // namespace ricci::backend::cpu
