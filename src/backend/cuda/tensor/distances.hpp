// Squared distances as products: |x|² + |y|² - 2 x·y, about a centre. kernels/tile_distances.cuh finds the pairs for
// which that would cancel, and subtracts first for them.
#pragma once

#include "backend/cuda/tensor/preparations.hpp"

namespace ricci::backend::cuda {

struct Distance {
  std::size_t score;
  Chain::Product written;  // before they were centred
  ir::Expr column_norm;
};

/// The distance whose operands a weighted difference subtracts, as a distance's gradient does.
std::optional<std::size_t> score_of_origin(const Chain& chain, const Chain::Weighted& weighted);

/// Moves the operands of each distance, and of the weighted differences that share them, to a centre.
std::vector<Distance> centre_distances(Chain& chain, Preparations& preparations);

/// Whether the result depends only on which distance of each row is the least, and on that one's value.
bool seeks_nearest(ir::Graph& graph, const Chain& chain);

}  // namespace ricci::backend::cuda
