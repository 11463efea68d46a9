// Derivatives of Scans. The change in a state is linear in the change in the one before, so both modes come to
// linear recurrences, which are scans again.
#pragma once

#include "transform/grad/masks.hpp"

namespace ricci::transform::grad {

enum class Direction : std::uint8_t { forwards, backwards };

/// The shape and the subscripts of an array with an element for each point, which lies in memory as those that `models`
/// read do.
std::pair<Shape, Exprs> placed_like(ir::Graph& graph, const Extents& domain, ExprSpan models);

void add_scan(const Builder& out, const Extents& domain, ir::Scan scan, Direction direction);

/// Stores, at each point, the fold of the terms that a scan of the last `folded` axes meets before it. Gives the loads.
Exprs store_scan(const Builder& out, const Extents& domain, std::size_t folded, const ir::Monoid& monoid, ExprSpan term,
                 Direction direction);

/// One step of a scan at each point: the state after it, in which the state before is fixed, and that state's adjoints.
struct ScanStep {
  Exprs state;
  Adjoints adjoints;
};
ScanStep reverse_scan(const Builder& out, const Extents& domain, const ir::Scan& scan, const Adjoints& of_assignments);

/// The tangents of a scan's state before each point; null for zero. `tangents_of` gives those of other values.
Exprs forward_scan(const Builder& out, const Extents& domain, const ir::Scan& scan,
                   FunctionRef<Exprs(ExprSpan)> tangents_of);

}  // namespace ricci::transform::grad
