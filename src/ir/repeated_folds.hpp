// A float reduction's bits depend on how its terms are grouped, and a back end groups them to suit the kernel around
// it. Written twice, as in `sum[k](…) == min[j](sum[k](…))`, it could have two values.
#pragma once

#include "ir/program.hpp"

namespace ricci::ir {

/// Computes each such fold once, into a temporary, as if it had been named. Where that would be larger than the
/// program's arrays, a short fold is written out term by term instead, and a long one is left as it is unless its
/// values meet: see compared_sums.hpp.
void share_repeated_folds(Program& program);

}  // namespace ricci::ir
