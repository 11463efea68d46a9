// Linear recurrences in several unknowns, as scans. Only unknowns that depend on each other share one.
#pragma once

#include "transform/grad/scans.hpp"

namespace ricci::transform::grad {

/// A gain that is 0 in some arms of a choice. There it passes on no NaN, which a product with 0 would.
struct ArmedGain {
  /// It counts only where `vanishes` does not hold. Null if that always does.
  Expr value, vanishes;
};
ArmedGain by_arms(ir::Graph& graph, Expr gain, int depth = 0);

/// Runs x ↦ offsets + gains × x from 0 along the last `folded` axes, and gives the x that each point finds. `gains`
/// holds the matrix's rows. Null is zero, here and in the result.
Exprs solve_recurrence(const Builder& out, const Extents& domain, std::size_t folded, std::span<const Exprs> gains,
                       ExprSpan offsets, Direction direction);

}  // namespace ricci::transform::grad
