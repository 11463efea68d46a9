// A score that is picked from its row is the row's own, whether or not the program names the scores.
#pragma once

#include "ir/program.hpp"

namespace ricci::transform::chain {

/// Gives a matrix of products a name, if a fold runs over it and the same formula is also written for a few elements of
/// each row, as a loss does for its targets. It comes before differentiation too.
void name_picked_products(ir::Program& program);

}  // namespace ricci::transform::chain
