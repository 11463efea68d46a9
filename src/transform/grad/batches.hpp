// A program may read one array thousands of times. Its gradient is then cut into batches of reads, which are made to
// look alike so that few of them need compiling.
#pragma once

#include "transform/grad/transpose.hpp"

namespace ricci::transform::grad {

/// The most reads that one kernel gathers for. Compile time grows faster than a kernel does.
inline constexpr std::size_t most_batched_terms = 128;

/// The same contribution, with its numbers left to run time. Errors in data are left for the program itself to report.
Contribution generalised(ir::Graph& graph, Contribution owed);

/// Adds sums into one target each, joining long runs of those that have the same target and domain.
void add_scatters(const Stream& out, std::span<const ir::Kernel> scatters);

}  // namespace ricci::transform::grad
