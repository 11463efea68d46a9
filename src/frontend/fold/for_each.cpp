// for_each: a kernel with effects, or inside a body a sequential loop.
#include "frontend/fold/assignments.hpp"
#include "frontend/fold/folds.hpp"
#include "frontend/trace/control.hpp"

namespace ricci::fold {
namespace {

Value nothing() { return detail::make_tuple_value({}); }

Value record_body(const Point& point, const std::function<void(const Value&)>& body) {
  const auto run = [&] {
    return trace::replay([&] {
      body(point.value);
      return nothing();
    });
  };
  return point.mask == nullptr ? run() : trace::if_else(trace::wrap(point.mask), run, [] { return nothing(); });
}

}  // namespace

void for_each(Job& job, const Flow& flow, const std::function<void(const Value&)>& body) {
  if (inside_body()) {
    const auto step = [&](detail::Arguments given) {
      return record_body(flow.at_position(index_node(given[0])), body);
    };
    detail::trace_for(0, index_value(index_node(length(flow))), nothing(), step);
    return;
  }
  const Shape domain = domain_of(flow);
  ir::Program program;
  {
    const trace::Context context(program);
    record_body(flow.at(graph().indices(0, domain)), body);
    if (context.token == graph().start()) return;
    std::optional<std::vector<ir::Assignment>> assignments = as_assignments(program, domain, context.token);
    program.kernels.push_back(
        {domain, assignments ? ir::Write{std::move(*assignments)} : ir::Write{{}, context.token}});
  }
  job.run(std::move(program));
}

}  // namespace ricci::fold
