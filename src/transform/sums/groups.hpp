// A subscript `h ÷ 4` gives each element a group of points, as grouped heads share their keys. With the group and its
// member as two indices, the subscript is affine, and the gradient can be gathered.
#pragma once

#include <optional>

#include "transform/sums/scatters.hpp"

namespace ricci::transform::sums {

/// The same contribution with an index split in two, if a subscript is its quotient or remainder by a factor of its
/// extent.
std::optional<Contribution> in_groups(ir::Graph& graph, Contribution owed);

}  // namespace ricci::transform::sums
