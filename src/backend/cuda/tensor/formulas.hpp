// The generated functions that a chain's skeletons call for a tile's points and for its results.
#pragma once

#include "backend/cuda/tensor/tiling.hpp"

namespace ricci::backend::cuda {

/// What the generated functions take.
struct TileVariables {
  Variable total, scores;
  Variable batch, row, column;
  Variable across, folded;  // the columns and the depth, or the features and the columns
};

/// A parameter that tells overloads apart.
Variable number_tag(std::size_t number);

/// Whether the state is a peak and sums that are weighted by it.
bool is_stabilised(const ir::Reduce& reduce);

/// Defines `point` or `total_of`, and what goes with it. Gives whether a mask rules out tiles.
bool define_points(Generator& generator, const Problem& problem, const Chain& chain, const TileVariables& variables,
                   const Tiling& tiling, std::span<const Distance> distances);

/// Defines the functions that finish totals, store them, and compute a row again as it is written.
void define_results(Generator& generator, const Problem& problem, const Chain& chain, const TileVariables& variables);

/// Whether every assignment is one for each element, or one for each row.
bool has_plain_results(const ir::Reduce& reduce, const Chain& chain);

/// Overloads of `wgmma` for totals of this width: with both operands in shared memory, or the left in registers.
std::string wgmma_source(ir::Type type, int width, bool left_in_registers);

}  // namespace ricci::backend::cuda
