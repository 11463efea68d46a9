// The passes over Sorts, and the forms that they can give one.
#pragma once

#include "ir/order.hpp"
#include "schedule/traits.hpp"
#include "transform/builder/builder.hpp"

namespace ricci::transform {

/// Narrows each Sort to the ranks that are read, moves its reader into it, and joins Sorts of the same keys.
void fuse_sorts(ir::Program& program);
/// Turns the Sorts that ordinary kernels do better into those. A back end gets the rest.
void lower_sorts(ir::Program& program, const schedule::Traits& traits);

namespace order {

using namespace builder;

/// A Write in which each row is sorted in registers. None if that would take too long to compile.
std::optional<ir::Kernel> as_network(ir::Graph& graph, const ir::Kernel& kernel);

/// How many points lie between the wanted ranks and the nearer end of the row, those ranks included.
std::int64_t ranks_from_an_end(const ir::Kernel& kernel);
/// A Write in which each row is a fold, whose state is that many points. Not for a Sort with a comparator.
ir::Kernel as_least_k(ir::Graph& graph, const ir::Kernel& kernel);
/// That fold as a Reduce with no assignments, to ask a back end about.
ir::Kernel least_k_fold(ir::Graph& graph, const ir::Kernel& kernel);

/// Writes that do the work of any Sort.
void add_merge_sort(const Builder& out, const ir::Kernel& kernel);

/// Whether such values are better computed by a kernel of their own than on their way into a Sort.
bool hold_long_fold(ExprSpan values);

}  // namespace order
}  // namespace ricci::transform
