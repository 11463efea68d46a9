// The passes between a front end's program and a back end. `pipeline.cpp` gives their order, and each pass's file
// says why it exists.
#pragma once

#include <algorithm>

#include "ir/callee.hpp"
#include "ir/program.hpp"
#include "ir/queries.hpp"
#include "schedule/traits.hpp"

namespace ricci::transform {

using ir::contains, ir::effects_of, ir::has_fixed_extents, ir::holds_fold, ir::is_plain_write, ir::stands_alone,
    ir::unconditional_nodes;
using schedule::Traits;

/// These two come before calls are expanded, while an exponential can still be told. The first may run again.
void tile_products(ir::Program& program, const Traits& traits);
void join_tiled_kernels(ir::Program& program, const Traits& traits);
/// Comes after `expose_reductions`, since it looks for products in Reduces.
void round_stored_factors(ir::Program& program, const Traits& traits);
void inline_calls(ir::Program& program, const ir::Dispatch& dispatch);
/// With `trusts_later_checks`, a kernel does not stay for checks that a later one makes at the same sites.
void remove_dead_kernels(ir::Program& program, bool trusts_later_checks = false);
void fuse(ir::Program& program, const Traits& traits);
void protect_reads(ir::Program& program);
/// Comes after `protect_reads`, since it makes two kernels of one.
void split_periods(ir::Program& program);
void drop_guarded_checks(ir::Program& program);
void simplify(ir::Program& program);
void expose_reductions(ir::Program& program, const Traits& traits);
void store_column_work(ir::Program& program);
void fuse_side_outputs(ir::Program& program);

/// The part of `fuse` that keeps results which are read once from being stored.
void drop_temporaries(ir::Program& program);

/// Replaces each kernel with those that `expand` leaves in its second argument, which start out as none.
void replace_kernels(ir::Program& program, FunctionRef<void(ir::Kernel, std::vector<ir::Kernel>&)> expand);

/// Whether a Write is a `schedule::RowPass` along its last axis that is worth leaving whole.
bool is_row_pass(const ir::Kernel& kernel);
/// The same for lines along another axis.
bool is_column_pass(const ir::Kernel& kernel);

/// Gives a Write a last axis of this length, and makes its assignments row results. False if one has a mask or is one
/// already.
bool make_row_results(ir::Kernel& kernel, std::int64_t length);

/// A row pass that does a kernel's work: itself, or with the axes of a row merged, or, if its folds wait for each
/// other as a mean and a variance do, with their axis added.
std::optional<ir::Kernel> as_row_pass(ir::Graph& graph, const ir::Kernel& kernel);

/// The same with each light stabilised fold, such as a logsumexp, as a maximum and then a sum, if it has any.
std::optional<ir::Kernel> as_row_pass_with_peaks_first(ir::Graph& graph, const ir::Kernel& kernel);

/// Joins the sums of a row pass that do not wait for each other, so that they share a loop and their terms' work.
void join_row_sums(ir::Graph& graph, ir::Kernel& kernel);

}  // namespace ricci::transform
