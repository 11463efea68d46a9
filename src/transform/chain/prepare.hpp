// Gives a program's products the forms that tiles and their gradients need.
#pragma once

#include "ir/program.hpp"

namespace ricci::transform::chain {

/// Does the two steps below, unless the program is a derivative, which had them before differentiation.
void prepare_products(ir::Program& program);

/// Gives a matrix of products a name, if a fold runs over it and the same formula is also written for a few elements of
/// each row, as a loss does for its targets.
void name_picked_products(ir::Program& program);

/// Moves the checks of subscripts that gather a matrix's factors to a kernel of their own, if a fold runs over it.
void check_gathered_factors_first(ir::Program& program);

}  // namespace ricci::transform::chain
