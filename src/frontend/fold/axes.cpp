// Sources that know an array's axes: its subscripts, broadcasts, and the lines along which a fold runs.
#include <algorithm>

#include "base/fail.hpp"
#include "base/phrases.hpp"
#include "frontend/fold/folds.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/promotion.hpp"

namespace ricci {
namespace {

Shape broadcast_shape(const std::vector<Array>& arrays) {
  Shape shape;
  shape.resize(std::ranges::max(arrays, {}, &Array::rank).rank(), 1);
  for (const Array& array : arrays) {
    auto extent = shape.end() - static_cast<std::ptrdiff_t>(array.rank());
    for (const std::int64_t own : array.shape()) {
      if (*extent == 1) *extent = own;
      if (own != 1 && own != *extent) {
        std::vector<std::string> shapes;
        for (const Array& one : arrays) shapes.push_back(to_string(one.shape()));
        fail(ErrorKind::shape, "the shapes {} do not broadcast together", joined(shapes));
      }
      ++extent;
    }
  }
  return shape;
}

/// For each axis of a flow, whether it is among `axes`, which may count from the end.
std::vector<bool> chosen_axes(const Shape& shape, const Shape& axes) {
  std::vector<bool> chosen(shape.size());
  for (const std::int64_t given : axes) {
    const std::int64_t axis = given < 0 && given >= -std::ssize(shape) ? given + std::ssize(shape) : given;
    fold::require_axis(shape, axis);
    if (chosen[static_cast<std::size_t>(axis)]) fail(ErrorKind::shape, "the axis {} is given twice", axis);
    chosen[static_cast<std::size_t>(axis)] = true;
  }
  return chosen;
}

/// A flow with the axes that are, or are not, chosen, and no points yet.
fold::Flow some_axes(const fold::Flow& flow, const std::vector<bool>& chosen, bool wanted) {
  fold::Flow part;
  for (std::size_t axis = 0; axis < chosen.size(); ++axis) {
    if (chosen[axis] != wanted) continue;
    part.extents.push_back(flow.extents[axis]);
    if (!flow.origin.empty()) part.origin.push_back(flow.origin[axis]);
  }
  part.rank = part.extents.size();
  if (part.rank == 0) part.extents.emplace_back(1);
  return part;
}

}  // namespace

Value fold::cartesian_index(const Flow& flow, ir::ExprSpan indices) {
  const ir::Exprs spread = spread_indices(flow.extents, indices);
  std::vector<Value> subscripts;
  for (std::size_t axis = 0; axis < flow.rank; ++axis) {
    const ir::Expr origin = graph().size(flow.origin.empty() ? 0 : flow.origin[axis]);
    subscripts.push_back(trace::as_long(index_value(graph().add(spread[axis], origin))));
  }
  return trace::make_compound(trace::Form::array, subscripts);
}

namespace detail::pipeline {

Sequence indices(const Shape& shape, const Shape& origin) {
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }))
    fail(ErrorKind::shape, "the shape {} has a negative extent", to_string(shape));
  return make_source([shape, origin](fold::Job&) {
    fold::Flow flow{fold::extents_of(shape), nullptr, false, shape.size(), origin};
    flow.at = [box = flow](ir::ExprSpan at) { return fold::Point{fold::cartesian_index(box, at)}; };
    flow.cartesian = true;
    return flow;
  });
}

Sequence broadcast(std::vector<Array> arrays) {
  if (arrays.empty()) fail(ErrorKind::shape, "a broadcast needs at least one array");
  const Shape shape = broadcast_shape(arrays);
  return make_source([shape, arrays = std::move(arrays)](fold::Job&) {
    const auto full = std::ranges::find(arrays, shape, &Array::shape);
    fold::Flow flow{fold::extents_of(shape), nullptr, false, shape.size(),
                    full != arrays.end() ? full->origin() : Shape()};
    flow.at = [&arrays, &shape, extents = flow.extents](ir::ExprSpan given) {
      const ir::Exprs spread = fold::spread_indices(extents, given);
      std::vector<Value> parts;
      for (const Array& array : arrays) {
        const std::size_t skipped = shape.size() - array.rank();
        ir::Exprs subscripts;
        for (std::size_t axis = skipped; axis < shape.size(); ++axis)
          subscripts.push_back(array.shape()[axis - skipped] == shape[axis] ? spread[axis] : fold::graph().integer(0));
        parts.push_back(fold::read_element(array, subscripts));
      }
      return fold::Point{make_tuple_value(parts)};
    };
    return flow;
  });
}

Sequence lines(Sequence source, const Shape& axes, std::function<Value(const Sequence&)> fold_line) {
  return make_source([source = std::move(source), axes, fold_line = std::move(fold_line)](fold::Job& job) {
    fold::Flow flow = source->open(job);
    if (flow.rank == 1 && flow.extents.size() > 1) flow.extents = {length(flow)};
    const std::vector<bool> chosen = chosen_axes(flow.rank == 0 ? Shape() : domain_of(flow), axes);
    fold::Flow rest = some_axes(flow, chosen, false);
    rest.at = [flow, chosen, &fold_line, extents = rest.extents](ir::ExprSpan given) {
      fold::Flow line = some_axes(flow, chosen, true);
      line.masked = flow.masked;
      line.is_line = true;
      line.at = [&, outer = fold::spread_indices(extents, given), own = line.extents](ir::ExprSpan at) {
        const ir::Exprs inner = fold::spread_indices(own, at);
        auto next_inner = inner.begin(), next_outer = outer.begin();
        ir::Exprs all;
        for (const bool is_inner : chosen) all.push_back(is_inner ? *next_inner++ : *next_outer++);
        return flow.at(all.empty() ? inner : all);
      };
      return fold::Point{fold_line(make_source([&line](fold::Job&) { return line; }))};
    };
    return rest;
  });
}

}  // namespace detail::pipeline
}  // namespace ricci
