// Binary searches in sorted sources: searchsorted and merge. Both stay in bounds if a source is not sorted after all.
#include "frontend/fold/order.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/keys.hpp"
#include "ir/order.hpp"

namespace ricci::fold {
namespace {

/// One search over the whole of both sources serves this many elements of a merge.
constexpr std::int64_t merge_stride = 16;

// An element of a flow with no masks. An empty one gives a zero, since it has nothing that may be evaluated.
Value element_near(const Flow& flow, ir::Expr position) {
  const std::int64_t count = host_index(length(flow));
  const Value element = flow.at_position(known_below(graph(), position, count)).value;
  if (count != 0) return element;
  ir::Exprs zeros = trace::flatten(element);
  for (ir::Expr& node : zeros) node = graph().integer(0, node->type);
  return trace::wrap(trace::type_of(element), zeros);
}

ir::Expr comes_first(const Value& a, const Value& b, std::string_view name, const Ordering& ordering = {}) {
  const Value left = key_of(ordering, a), right = key_of(ordering, b);
  if (ordering.less) return is_less(ordering, left, right);
  const trace::ValueType type = trace::strengthen(trace::promote(trace::type_of(left), trace::type_of(right)));
  require_numbers(type);
  return keys_precede(graph(), trace::keys_of(left, type, name), trace::keys_of(right, type, name));
}

ir::Expr search_positions(ir::Expr count, FunctionRef<ir::Expr(ir::Expr)> is_before) {
  const trace::Binder binder;
  return partition_point(graph(), binder.level(), count, is_before);
}

}  // namespace

Array searchsorted(Job& job, const Flow& sorted, const Flow& wanted) {
  if (sorted.rank != 1 && !sorted.masked)
    fail(ErrorKind::shape, "searchsorted looks in a vector, not in an array of shape {}", to_string(shape_of(sorted)));
  const Flow table = dense(job, sorted);
  return collect(job, transformed(wanted, [&](const Point& point, ir::ExprSpan) {
                   const ir::Expr found = search_positions(index_node(length(table)), [&](ir::Expr position) {
                     return comes_first(element_near(table, position), point.value, "searchsorted");
                   });
                   return Point{trace::wrap(graph().add(found, graph().size(first_position(table)))), point.mask};
                 }));
}

Array merge(Job& job, const Flow& first, const Flow& second, const Ordering& ordering) {
  const Flow a = dense(job, first), b = dense(job, second);
  const std::int64_t in_a = host_index(length(a)), in_b = host_index(length(b));
  const auto b_is_first = [&](ir::Expr at_a, ir::Expr at_b) {
    return comes_first(element_near(b, at_b), element_near(a, at_a), "merge", ordering);
  };
  // How many of the first `outputs` elements come from `a`, given that it is from `low` to `high`.
  const auto taken_from_a = [&](ir::Expr outputs, ir::Expr low, ir::Expr high) {
    low = graph().prim(ir::Prim::max, {low, graph().sub(outputs, graph().size(in_b))});
    high = graph().prim(ir::Prim::min, {high, graph().size(in_a)});
    return graph().add(
        low, search_positions(graph().sub(high, low), [&](ir::Expr offset) {
          const ir::Expr at_a = graph().add(low, offset);
          return graph().negation(b_is_first(at_a, graph().sub(graph().sub(outputs, at_a), graph().integer(1))));
        }));
  };

  const auto start_of_stride = [&](ir::ExprSpan at) {
    const ir::Expr outputs = graph().mul(at[0], graph().integer(merge_stride));
    return Point{trace::wrap(taken_from_a(outputs, graph().integer(0), outputs))};
  };
  const Flow starts =
      stored_flow(job, collect(job, {{(in_a + in_b + merge_stride - 1) / merge_stride}, start_of_stride}));
  const auto merged = [&](ir::ExprSpan at) {
    const ir::Expr stride = graph().integer(merge_stride);
    const ir::Expr start = index_node(starts.at_position(graph().prim(ir::Prim::div, {at[0], stride})).value);
    const ir::Expr at_a = taken_from_a(at[0], start, graph().add(start, graph().prim(ir::Prim::rem, {at[0], stride})));
    const ir::Expr at_b = graph().sub(at[0], at_a);
    const ir::Expr takes_b = graph().either(graph().le(graph().size(in_a), at_a),
                                            graph().both(graph().lt(at_b, graph().size(in_b)), b_is_first(at_a, at_b)));
    return Point{where(trace::wrap(takes_b), element_near(b, at_b), element_near(a, at_a))};
  };
  return collect(job, {{in_a + in_b}, merged});
}

}  // namespace ricci::fold
