#pragma once

#include <optional>

#include "ir/linear_steps.hpp"

namespace ricci::transform {

/// The scan that runs a step, if it is linear in its state: over + and ×, or with min, max or logaddexp for + and + for
/// ×. `next` has one part, or two for a complex number, and sees the state as the parameters at level 0.
/// Where `starts` holds, the state becomes `first` instead, and `next` is not evaluated.
std::optional<ir::ScannedSteps> as_scan(ir::Graph& graph, ir::ExprSpan next, ir::Expr starts, ir::ExprSpan first);

/// `condition ? a : b`, as a plain choice if both arms may be evaluated.
ir::Expr choose(ir::Graph& graph, ir::Expr condition, ir::Expr a, ir::Expr b);

}  // namespace ricci::transform
