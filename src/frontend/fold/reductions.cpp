// Folds to one value. Each is a Fold node, which a pass lifts to a whole kernel where it stands alone.
#include "frontend/fold/accumulator.hpp"

namespace ricci::fold {
namespace {

/// Records the Fold, and gives what `finish(accumulator, state, count)` makes of it.
Value record_fold(const Flow& flow, const Reducer& reducer, const std::optional<Value>& init,
                  FunctionRef<Value(const Accumulator&, ir::ExprSpan, ir::Expr)> finish) {
  trace::Context& context = trace::Context::current();
  const ir::Expr points = index_node(length(flow));
  std::optional<Accumulator> accumulator;
  ir::Expr total = nullptr;
  {
    const trace::Binder binder;
    ir::Exprs extents, indices;
    for (const Value& extent : flow.extents) {
      extents.push_back(index_node(extent));
      const std::int64_t known = extents.back()->is_constant() ? extents.back()->integer() : 0;
      indices.push_back(context.graph.index(binder.level(), indices.size(), known));
    }
    const Point point = flow.at(indices);
    const auto tally = flow.masked ? Accumulator::Tally::if_needed : Accumulator::Tally::never;
    accumulator.emplace(reducer, point.value, init, Accumulator::Rules{.tally = tally, .level = binder.level()});
    total = context.graph.fold(accumulator->monoid(), extents,
                               accumulator->lift(point, row_major_position(flow.extents, indices)));
  }
  context.note_read(total);
  return finish(*accumulator, context.graph.parts(total), points);
}

}  // namespace

Value reduce(const Flow& flow, const Reducer& reducer, const Init& init) {
  return record_fold(flow, reducer, value_of(init),
                     [](const Accumulator& accumulator, ir::ExprSpan state, ir::Expr points) {
                       return accumulator.finish(state, points);
                     });
}

Value count(const Flow& flow) {
  const auto one = [](const Point& point, ir::ExprSpan) { return Point{1, point.mask}; };
  // With no masks the total goes unused, but recording it shows which device the arrays are on.
  const Value total = reduce(transformed(flow, one), {"sum"});
  return flow.masked ? total : trace::wrap(index_node(length(flow)));
}

Folded find_extreme(Job& job, const Flow& flow, Extreme extreme, bool with_value) {
  const Reducer reducer{extreme == Extreme::least ? "argmin" : "argmax"};
  // Of pairs (value, label), the values are compared, and the winner's label is its position.
  // An index can only be the label, so it may come first.
  bool has_labels = false;
  int label = 1;
  const Flow values = transformed(flow, [&](const Point& point, ir::ExprSpan) {
    has_labels = trace::form_of(point.value) == trace::Form::tuple && point.value.size() == 2;
    if (!has_labels) return point;
    label = trace::form_of(point.value[0]) == trace::Form::array ? 0 : 1;
    return Point{point.value[1 - label], point.mask};
  });
  const auto find = [&](bool both) {
    return record_fold(values, reducer, {}, [&](const Accumulator& accumulator, ir::ExprSpan state, ir::Expr points) {
      const ir::Expr point = index_node(accumulator.finish(state, points));
      const Value position = has_labels       ? flow.at_position(point).value[label]
                             : flow.cartesian ? cartesian_index(flow, {&point, 1})
                                              : trace::wrap(graph().add(point, graph().size(first_position(flow))));
      return both ? make_pair(accumulator.winner(state, points), position) : position;
    });
  };
  if (!flow.masked) return job.evaluate([&] { return find(with_value); });

  // Its position among the elements is the number of them at earlier points.
  const trace::Setting reading(job.reads_values, true);
  const Folded found = job.evaluate([&] { return find(true); });
  if (has_labels || flow.cartesian) return with_value ? found : detail::pipeline::part(found, 1, 2);
  const Flow earlier = window(flow, 0, detail::pipeline::part(found, 1, 2));
  return job.evaluate(
      [&] { return with_value ? make_pair(detail::pipeline::part(found, 0, 2), count(earlier)) : count(earlier); });
}

}  // namespace ricci::fold
