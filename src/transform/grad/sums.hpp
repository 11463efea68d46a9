// Gives the long sums of a finished derivative the forms that schedules run best. The results are the same, but a
// further derivative would be slower to take from these forms.
#pragma once

#include "transform/grad/stream.hpp"

namespace ricci::transform::grad {

/// Outside a recurrence, an inner sum of more terms than this may be left for `in_blocks`.
inline constexpr std::int64_t longest_short_sum = 16;

/// Whether a kernel's sum has the same costly part in its terms for many of its points, as an all-pairs gradient has
/// for each coordinate.
bool repeats_inner_sums(const Extents& domain, Expr sum);
/// A loop that stores those parts for a block of rows at a time. The kernel assigns the sum's parts, and reads nothing
/// that it writes. `budget` elements may be stored, or more if they are a small share of all the rows.
Run in_blocks(ir::Program& program, ir::Kernel kernel, Expr sum, std::int64_t budget);

/// Whether a sum's terms are products under a guard that could move to one factor, leaving a plain contraction.
bool has_guarded_products(ir::Graph& graph, const Extents& domain, Expr sum);
/// Adds the kernel with its guards so moved. Zero times a factor that is not finite is NaN, so if there is such a
/// factor the kernel then runs again as it was. The same is asked of it as above.
void add_without_guards(const Stream& out, const ir::Kernel& kernel, Expr sum);

}  // namespace ricci::transform::grad
