// A map whose function stores. It must run once for each element, though a flow's points may be evaluated any number
// of times, so it gets a kernel of its own that keeps its results. A reduction can often do without those.
#include <algorithm>

#include "frontend/fold/accumulator.hpp"
#include "frontend/fold/assignments.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/memory.hpp"
#include "ir/rewrite.hpp"

namespace ricci::fold {

Flow map_with_stores(Job& job, Flow flow, const detail::pipeline::Mapping& function) {
  const Shape domain = domain_of(flow);
  trace::ValueType type;
  ir::Program program;
  {
    trace::Context context(program);
    const ir::Exprs indices = graph().indices(0, domain);
    const auto keep = [&](ir::Expr node) {
      const ir::Buffer* const buffer = program.buffer(program.add_output(ir::dtype_of(node->type), domain));
      context.token = graph().store(context.token, buffer, indices, node);
    };
    const Point point = flow.at(indices);
    const auto nothing = [] { return detail::make_tuple_value({}); };
    const auto run = [&] {
      const Value result = trace::replay([&] { return function(point.value); }, {&point.value, 1});
      type = trace::type_of(result);
      std::ranges::for_each(trace::flatten(result, type), keep);
      return nothing();
    };
    if (flow.masked) keep(point.mask != nullptr ? point.mask : graph().boolean(true));
    point.mask == nullptr ? run() : trace::if_else(trace::wrap(point.mask), run, nothing);
    program.kernels.push_back({domain, ir::Write{{}, context.token}});
  }
  const trace::Setting unread(job.reads_values, false);
  const std::vector<Array> kept = job.run(std::move(program));
  for (const Array& array : kept) job.adopt(array);
  flow.at = [kept, type, masked = flow.masked, extents = flow.extents](ir::ExprSpan given) {
    ir::Program& reader = trace::Context::current().program;
    ir::Exprs nodes;
    for (const Array& array : kept)
      nodes.push_back(graph().load(reader.buffer(reader.find_or_add_input(array)), spread_indices(extents, given)));
    return Point{trace::wrap(type, ir::ExprSpan(nodes).subspan(masked ? 1 : 0)), masked ? nodes.front() : nullptr};
  };
  return flow;
}

// The reduction comes first, so that it reads memory as it was. A pass makes the two kernels one where it can.
std::optional<Folded> reduce_with_stores(Job& job, const Flow& flow, const Reducer& reducer, const Init& init) {
  const Shape domain = domain_of(flow);
  ir::Program program;
  Outputs outputs;
  {
    trace::Context context(program);
    const std::optional<Value> start = value_of(init);
    const ir::Exprs indices = graph().indices(0, domain);
    const Point point = flow.at(indices);
    const ir::Expr effects = std::exchange(context.token, graph().start());
    const auto tally = flow.masked ? Accumulator::Tally::if_needed : Accumulator::Tally::never;
    const Accumulator accumulator(reducer, point.value, start, {.tally = tally});
    ir::Exprs term = accumulator.lift(point, row_major_position(flow.extents, indices));
    std::optional<std::vector<ir::Assignment>> stores =
        context.token_has_checks ? std::nullopt : as_assignments(program, domain, effects, &term);
    if (!stores) return std::nullopt;

    ir::Exprs extents;
    for (const Value& extent : flow.extents) extents.push_back(index_node(extent));
    const ir::Expr total =
        graph().fold(accumulator.monoid(), extents, ir::substitute(graph(), term, {0, graph().indices(1, domain)}));
    const Value result = accumulator.finish(graph().parts(total), index_node(length(flow)));
    outputs = Outputs(trace::type_of(result), {});
    program.kernels = {{{}, ir::Write{outputs.assignments({}, result)}}, {domain, ir::Write{std::move(*stores)}}};
  }
  return Folded(outputs.assemble(job.run(std::move(program))));
}

}  // namespace ricci::fold
