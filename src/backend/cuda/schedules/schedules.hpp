// Every schedule. The table in choose.cpp says which sinks each takes, and in what order they are tried.
#pragma once

#include "backend/cuda/schedules/schedule.hpp"

namespace ricci::backend::cuda {

/// A plain or batched matrix product, through cuBLAS.
extern const Schedule cublas_schedule;
/// Products of 16-bit factors, alone or under a fold, on Hopper's tensor cores or on those from capability 8.0 on.
extern const Schedule wgmma_schedule, mma_sync_schedule;
/// One long axis, and little work at each step along it.
extern const Schedule items_schedule;
/// A term with a long fold over operands that lack either the outputs' axes or the folded ones.
extern const Schedule folded_pairs_schedule;
/// Operands that each lack some of the outputs' axes.
extern const Schedule pairs_schedule;
/// Reads that shift with the folded axes.
extern const Schedule window_schedule;
/// Some operands lack the folded axes, and the others the outputs'.
extern const Schedule nbody_schedule;
/// Operands that disagree on the unit stride.
extern const Schedule transpose_reduce_schedule, transpose_map_schedule;
/// Folds that do not use one axis: the threads of a row along that axis share them.
extern const Schedule rows_schedule;
/// Folds whose lengths are found at run time.
extern const Schedule ragged_rows_schedule;
/// Short rows that subscripts from memory pick.
extern const Schedule gathered_rows_schedule;
/// Neighbouring rows that share loads or index arithmetic.
extern const Schedule strips_schedule;
/// Terms that may meet in any order.
extern const Schedule scatter_atomic_schedule;
/// A few ranks at either end of long rows; rows that fit on chip; a few ranks from anywhere.
extern const Schedule sort_least_schedule, sort_rows_schedule, sort_middle_schedule;

// These take whatever is left.
extern const Schedule map_schedule, reduce_along_schedule, reduce_across_schedule;
extern const Schedule scan_schedule, select_schedule, scatter_sorted_schedule, sort_radix_schedule;

/// An atomic scatter of rows with four neighbouring sums to a point, if one instruction can add them.
std::optional<ir::Kernel> scatter_in_packs(const Problem& problem);

/// `map` on any Write, for schedules that end in one.
LaunchPlan plan_map(const Problem& problem);

/// Whether reads are more often contiguous along the folded axes than along the kept ones.
bool runs_along_folded(const Problem& problem);

}  // namespace ricci::backend::cuda
