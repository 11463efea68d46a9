// Linear recurrences in several unknowns, as scans. Only unknowns that depend on each other share one.
#pragma once

#include "transform/grad/scans.hpp"

namespace ricci::transform::grad {

/// Runs x ↦ offsets + gains × x from 0 along the last `folded` axes, and gives the x that each point finds. `gains`
/// holds the matrix's rows. Null is zero, here and in the result.
Exprs solve_recurrence(const Builder& out, const Extents& domain, std::size_t folded, std::span<const Exprs> gains,
                       ExprSpan offsets, Direction direction);

}  // namespace ricci::transform::grad
