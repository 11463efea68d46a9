// The passes that make Scans, and those that finish them. Each one's file says why it exists.
#pragma once

#include "transform/passes.hpp"

namespace ricci::transform {

/// These three also come before differentiation, so that derivatives are scans too.
void hoist_vectors(ir::Program& program);
void scan_recurrences(ir::Program& program, const Traits& traits);
void scan_windows(ir::Program& program);

/// This also comes after differentiation, so that autograd's halves see one scan.
void share_scans(ir::Program& program);
void retrace_infinities(ir::Program& program, const Traits& traits);
void fuse_scan_readers(ir::Program& program);
void widen_gains(ir::Program& program, const Traits& traits);

/// Every use of a slot by these kernels, which have no effects, goes to another.
void rename_slot(ir::Graph& graph, std::span<ir::Kernel> kernels, std::uint32_t from, std::uint32_t to);

}  // namespace ricci::transform
