// Every schedule. Those that give an optional decline a problem that lacks their access pattern or would not gain.
#pragma once

#include "backend/cuda/schedules/problem.hpp"

namespace ricci::backend::cuda {

// Any Write, Reduce, Scan, Select and Scatter.
Plan plan_map(const Problem& problem);
Plan plan_reduce(const Problem& problem);
Plan plan_scan(const Problem& problem);
Plan plan_select(const Problem& problem);
Plan plan_scatter(const Problem& problem, bool deterministic);

/// A Write, Reduce or Scan with one long axis, and little work at each step along it.
std::optional<Plan> plan_items(const Problem& problem);
/// A Write over several axes, whose neighbouring rows share loads or index arithmetic.
std::optional<Plan> plan_strips(const Problem& problem);
/// A Write with folds that do not use one axis: the threads of a row along that axis share them.
std::optional<Plan> plan_rows(const Problem& problem);
/// A Write or Reduce whose operands disagree on the unit stride.
std::optional<Plan> plan_transpose(const Problem& problem);
/// A Reduce whose reads shift with the folded axes.
std::optional<Plan> plan_window(const Problem& problem);
/// A Reduce whose operands each lack some of the outputs' axes.
std::optional<Plan> plan_pairs(const Problem& problem);
/// A Reduce whose term has a long fold over operands that lack either the outputs' axes or the folded ones.
std::optional<Plan> plan_folded_pairs(const Problem& problem);
/// A Reduce in which some operands lack the folded axes, and the others the outputs'.
std::optional<Plan> plan_sweep(const Problem& problem);

/// A plain or batched matrix product, through cuBLAS. Null if it is not one, or cuBLAS is not installed.
std::unique_ptr<Executable> library_product(const Problem& problem, Gpu& gpu);

/// Whether reads are more often contiguous along the folded axes than along the kept ones.
bool runs_along_folded(const Problem& problem);

}  // namespace ricci::backend::cuda
