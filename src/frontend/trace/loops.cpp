// while_loop and for_loop, as one While.
#include "base/fail.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::detail {

using trace::Context;
using trace::ValueType;

Value trace_while(const Value& start, Body keep_going, Body step) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  ValueType type = trace::type_of(start);
  bool stores = false;
  const ir::Expr outer_token = context.token;

  // The body is recorded again until it keeps the state's type, and once more if it turns out to store.
  for (int round = 0; round < 32; ++round) {
    context.token = outer_token;
    const ir::Expr first_token = stores ? context.token_after_reads() : outer_token;
    ir::Expr loop = nullptr;
    {
      const trace::Binder binder;
      const std::vector<ir::Type> types = trace::node_types(type);
      const Value state = trace::wrap(type, graph.parameters(binder.level(), types));
      if (stores) context.token = graph.parameter(binder.level(), types.size(), ir::Type::token);
      const ir::Expr body_token = context.token;

      const ir::Expr condition = trace::condition_of(trace::replay(keep_going, {&state, 1}));
      if (context.token != body_token) fail(ErrorKind::trace, "a loop's condition must not store; do that in its step");
      const Value next = trace::replay(step, {&state, 1});

      ValueType grown = trace::promote(type, trace::type_of(next));
      if (grown != type || (!stores && context.token != body_token)) {
        type = std::move(grown);
        stores = context.token != body_token;
        continue;
      }
      if (condition->is_constant() && condition->bits != 0) {
        fail(ErrorKind::trace, "a while_loop's condition is always true, so it would never end");
      }
      ir::Exprs first_nodes = trace::flatten(start, type), next_nodes = trace::flatten(next, type);
      if (stores) {
        first_nodes.push_back(first_token);
        next_nodes.push_back(context.token);
      }
      loop = graph.while_(binder.level(), first_nodes, condition, next_nodes);
    }
    const ir::Exprs last = graph.parts(loop);
    context.token = stores ? last.back() : outer_token;
    if (!stores) context.note_read(loop);
    return trace::wrap(type, last);
  }
  fail(ErrorKind::type, "a loop's step keeps changing the type of its state, now {}; give the start its final type",
       to_string(type));
}

Value trace_for(const Value& low, const Value& high, const Value& start, Body step) {
  const auto as_index = [](const Value& bound) {
    if (!trace::is_integral(bound.dtype())) {
      fail(ErrorKind::type, "the bounds of a for_loop must be integers, not {}", to_string(trace::type_of(bound)));
    }
    return trace::wrap(trace::node_of(bound, ir::Type::int64), true);
  };
  const Value end = as_index(high);
  const auto keep_going = [&](Arguments state) { return state[0][0] < end; };
  const auto advance = [&](Arguments state) {
    const Arguments index_and_state = trace::parts(state[0]);
    return make_tuple_value(std::array{index_and_state[0] + 1, step(index_and_state)});
  };
  return trace_while(make_tuple_value(std::array{as_index(low), start}), keep_going, advance)[1];
}

}  // namespace ricci::detail
