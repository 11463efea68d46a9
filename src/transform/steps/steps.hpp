// The passes that reshape recurrences, so that a back end can run each in one kernel and little is stored.
#pragma once

#include <set>

#include "ir/program.hpp"

namespace ricci::transform {

/// All of them, in order.
void reshape_recurrences(ir::Program& program);

/// Writes out a short fold over earlier steps, as in `c[k] * y[t-k]`, which shows the slices that it reads.
void unroll_lags(ir::Program& program);

/// Those that turn histories into state, which is then all that a gradient has to save. `results` keep their values.
void roll_recurrences(ir::Program& program, const std::set<std::uint32_t>& results);

}  // namespace ricci::transform
