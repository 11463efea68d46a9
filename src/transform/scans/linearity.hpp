#pragma once

#include <optional>

#include "ir/linear_steps.hpp"

namespace ricci::transform {

/// The scan that runs a step, if it is linear in its state: over + and ×, or with min, max or logaddexp for + and + for
/// ×. `next` has one part, two for a complex number, or up to `most_parts` that a matrix mixes. It sees the state as
/// the parameters at level 0. Where `starts` holds, the state becomes `first` instead, and `next` is not evaluated.
std::optional<ir::ScannedSteps> as_scan(ir::Graph& graph, ir::ExprSpan next, ir::Expr starts, ir::ExprSpan first,
                                        std::size_t most_parts);

/// If a scan runs a recurrence of floats, its first assignments give the state after each step as the program spelt it,
/// until its readers move in. Other scans give nothing.
ir::Exprs spelt_step(const ir::Scan& scan);

/// A temporary for such states. Several parts lie along a new first axis, so that no pass drops one of them as unused.
const ir::Buffer* add_states(ir::Program& program, ir::Type type, std::size_t parts, Shape shape);
/// The subscripts of a part in it.
ir::Exprs at_part(ir::Graph& graph, ir::Exprs subscripts, std::size_t part, std::size_t parts);

/// `condition ? a : b`, as a plain choice if both arms may be evaluated.
ir::Expr choose(ir::Graph& graph, ir::Expr condition, ir::Expr a, ir::Expr b);

}  // namespace ricci::transform
