// The passes between a front end's program and a back end, in the order that they run. Each file says why.
#pragma once

#include <algorithm>

#include "ir/callee.hpp"
#include "ir/program.hpp"

namespace ricci::transform {

/// The lines of an array that a back end can fold and then sweep while they are on chip.
enum class Sweeps : std::uint8_t { none, rows, rows_and_columns };

/// Only a GPU has the registers for enough columns to fill its cache lines.
constexpr Sweeps most_sweeps(Target target) { return target == Target::cuda ? Sweeps::rows_and_columns : Sweeps::rows; }

void run_passes(ir::Program& program, const ir::Dispatch& dispatch, bool fuses_rows);

void inline_calls(ir::Program& program, const ir::Dispatch& dispatch);
/// With `trusts_later_checks`, a kernel does not stay for checks that a later one makes at the same sites.
void remove_dead_kernels(ir::Program& program, bool trusts_later_checks = false);
void fuse(ir::Program& program, Sweeps sweeps);
void protect_reads(ir::Program& program);
void drop_guarded_checks(ir::Program& program);
void simplify(ir::Program& program);
void expose_reductions(ir::Program& program, Sweeps sweeps);
void store_column_work(ir::Program& program);
void write_in_passing(ir::Program& program);

/// The part of `fuse` that keeps results which are read once from being stored.
void drop_temporaries(ir::Program& program);

/// Replaces each kernel with those that `expand` leaves in its second argument, which start out as none.
void replace_kernels(ir::Program& program, FunctionRef<void(ir::Kernel, std::vector<ir::Kernel>&)> expand);

bool contains(const ir::Kernel& kernel, ir::Op op);

/// The nodes that every point of a kernel is sure to evaluate.
ir::Exprs unconditional_nodes(const ir::Kernel& kernel);

/// Whether a Write sweeps rows whose folds it can first compute from the same rows, while they are on chip.
bool is_row_pass(const ir::Kernel& kernel);
/// The same for lines along another axis, if the back end has such `sweeps`.
bool is_column_pass(const ir::Kernel& kernel, Sweeps sweeps);

/// A Write of one result for each row, as one that sweeps rows of this length and assigns at the start of each.
ir::Kernel over_rows(ir::Graph& graph, ir::Kernel kernel, std::int64_t length);

/// A row pass that does a kernel's work: itself, or with the axes of a row merged, or, if its folds wait for each
/// other as a mean and a variance do, `over_rows`.
std::optional<ir::Kernel> as_row_pass(ir::Graph& graph, const ir::Kernel& kernel);

/// The same with each light logsumexp as a maximum and then a sum, if it has any.
std::optional<ir::Kernel> as_row_pass_with_peaks_first(ir::Graph& graph, const ir::Kernel& kernel);

/// Joins the sums of a row pass that do not wait for each other, so that they share a loop and their terms' work.
void join_row_sums(ir::Graph& graph, ir::Kernel& kernel);

/// Whether a node is a fold that depends on nothing but the kernel's indices and memory as the kernel found it.
bool stands_alone(ir::Expr fold);

inline constexpr auto holds_fold = [](ir::Expr node) { return node->contains(ir::Op::fold); };

inline bool has_fixed_extents(ir::Expr fold) { return std::ranges::all_of(fold->extents(), &ir::Node::is_constant); }

inline ir::Expr effects_of(const ir::Kernel& kernel) {
  const auto* write = std::get_if<ir::Write>(&kernel.sink);
  return write != nullptr ? write->effects : nullptr;
}

inline bool is_plain_write(const ir::Kernel& kernel) {
  return std::holds_alternative<ir::Write>(kernel.sink) && effects_of(kernel) == nullptr;
}

}  // namespace ricci::transform
