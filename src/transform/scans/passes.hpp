// The passes that make Scans, and those that finish them. Each one's file says why it exists.
#pragma once

#include "transform/passes.hpp"

namespace ricci::transform {

/// These two also come before differentiation, so that derivatives are scans too.
void scan_recurrences(ir::Program& program, const Traits& traits);
void scan_windows(ir::Program& program);

/// Whether a pass may store a result of this size that the program did not ask for.
bool may_store(const ir::Program& program, double bytes);

void fuse_scan_readers(ir::Program& program);
void widen_gains(ir::Program& program);

}  // namespace ricci::transform
