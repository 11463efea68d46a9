// A source once its length is known: a box of points, each of which can be recorded on its own.
#pragma once

#include "frontend/fold/job.hpp"

namespace ricci::fold {

struct Point {
  /// It must be evaluated only where `mask` is null or true.
  Value value;
  ir::Expr mask = nullptr;
};

struct Flow {
  /// At least one, and none negative. They are host numbers outside a body.
  std::vector<Value> extents;
  /// Takes an index for each extent, or else one row-major position.
  std::function<Point(ir::ExprSpan)> at;
  /// Whether points have masks, so that there may be fewer elements than points.
  bool masked = false;
  /// The rank that the caller sees: that of `extents`, or 1 for all the points in a row, or 0.
  std::size_t rank = 1;
  /// For each axis that the caller sees, or empty.
  Shape origin{};
  /// Whether an element's position is reported as its subscripts.
  bool cartesian = false;
  /// One of many lines of an array, so that a search is better vectorised than stopped early.
  bool is_line = false;

  Point at_position(ir::Expr position) const { return at({&position, 1}); }
};

/// An integer as a host number or a weak int64; `role` names it in the error for any other.
Value as_index(const Value& number, std::string_view role);
std::int64_t host_index(const Value& index);
/// The node for an index, so made that other lengths share its kernel.
ir::Expr index_node(const Value& index);
inline Value index_value(ir::Expr node) { return trace::wrap(node, true); }
inline ir::Graph& graph() { return trace::Context::current().graph; }

std::vector<Value> extents_of(const Shape& shape);
/// The number of points.
Value length(const Flow& flow);
/// Outside a body: the extents, and the shape that the caller sees.
Shape domain_of(const Flow& flow);
Shape shape_of(const Flow& flow);
/// What the position of the first element is reported as.
std::int64_t first_position(const Flow& flow);

ir::Expr row_major_position(std::span<const Value> extents, ir::ExprSpan indices);
/// An index for each extent, from what `Flow::at` takes.
ir::Exprs spread_indices(std::span<const Value> extents, ir::ExprSpan indices);

/// The fixed array of a point's subscripts, origins included.
Value cartesian_index(const Flow& flow, ir::ExprSpan indices);

/// `first && second`, evaluating the second only if need be. Null stands for true.
ir::Expr both_masks(ir::Expr first, ir::Expr second);
/// Whether `element`, which is at `position`, has no equal just before it (`side` -1) or just after it (1).
ir::Expr differs_from_neighbour(const Flow& flow, ir::Expr position, int side, const Value& element);
inline Value make_pair(const Value& a, const Value& b) { return detail::make_tuple_value(std::array{a, b}); }

/// The `count` points from position `start`.
Flow window(Flow flow, const Value& start, const Value& count);
/// Each point changed by `change(point, indices)`.
template <class Change>
Flow transformed(Flow flow, Change change) {
  flow.at = [at = std::move(flow.at), change = std::move(change)](ir::ExprSpan indices) {
    return change(at(indices), indices);
  };
  return flow;
}
/// The elements whose truth is `wanted`.
Flow keep_where(Flow flow, bool wanted);
/// Each element replaced by the position of its point, plus `offset`.
Flow positions(Flow flow, std::int64_t offset);

}  // namespace ricci::fold

namespace ricci::detail::pipeline {

struct SourceNode {
  /// Runs or records whatever is needed to know the extents. The result lasts no longer than the source and the job.
  std::function<fold::Flow(fold::Job&)> open;
  /// For a map or a filter, which evaluates each of its points once: its source.
  const SourceNode* pointwise_source = nullptr;
};

template <class Open>
Sequence make_source(Open open) {
  return std::make_shared<const SourceNode>(SourceNode{std::move(open)});
}

}  // namespace ricci::detail::pipeline
