// while_loop and for_loop, as one While.
#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "frontend/trace/quotients.hpp"

namespace ricci::detail {

using trace::Context;
using trace::ValueType;

namespace {

/// Adds the positions from `first` on where `after` differs from `before`, and says whether any was new. An element
/// that only moves others along, as in a queue, differs once its neighbour is carried, so all are taken once a second
/// round finds more.
bool add_changed(std::vector<std::size_t>& positions, ir::ExprSpan before, ir::ExprSpan after, std::size_t first) {
  const std::size_t known = positions.size();
  const auto add_where = [&](auto is_wanted) {
    for (std::size_t k = first; k < before.size(); ++k) {
      if (is_wanted(k) && std::ranges::find(positions, k) == positions.end()) positions.push_back(k);
    }
  };
  add_where([&](std::size_t k) { return before[k] != after[k]; });
  if (known > 0 && positions.size() > known) add_where([](std::size_t) { return true; });
  return positions.size() > known;
}

}  // namespace

Value trace_while(const Value& start, Body keep_going, Body step) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  ValueType type = trace::type_of(start);
  bool stores = false, throws = false;
  std::vector<std::size_t> carried;  // the local nodes that the body changes
  const ir::Expr outer_token = context.token;
  const ir::Exprs outer_locals = context.locals;
  const std::size_t first_writable = context.first_writable;

  // The body is recorded again until it keeps the state's type, and once more if it turns out to store, throw or change
  // a local array. The loop's parameters are the state's nodes, those that are carried, whether nothing has been
  // thrown, and the token.
  for (int round = 0; round < 32; ++round) {
    context.token = outer_token;
    context.locals = outer_locals;
    const ir::Expr first_token = stores ? context.token_after_reads() : outer_token;
    const std::vector<ir::Type> types = trace::node_types(type);
    const std::size_t flag = types.size() + carried.size();
    ir::Expr loop = nullptr;
    {
      const trace::Binder binder;
      context.first_writable = first_writable;
      const ir::Exprs parameters = graph.parameters(binder.level(), types);
      const Value state = trace::wrap(type, parameters);
      for (std::size_t k = 0; k < carried.size(); ++k)
        context.locals[carried[k]] = graph.parameter(binder.level(), types.size() + k, outer_locals[carried[k]]->type);
      if (stores) context.token = graph.parameter(binder.level(), flag + (throws ? 1 : 0), ir::Type::token);
      const ir::Expr body_token = context.token;
      const ir::Exprs body_locals = context.locals;

      ir::Expr condition = trace::condition_of(trace::replay_on(keep_going, {&state, 1}));
      if (context.token != body_token || context.locals != body_locals)
        fail(ErrorKind::trace, "a loop's condition must not store, or draw from a generator; do that in its step");
      const auto [next, unthrown] = trace::explore([&] { return step({&state, 1}); }, {&state, 1}, &state);

      ValueType grown = trace::promote(type, trace::type_of(next));
      const bool carries_more = add_changed(carried, body_locals, context.locals, first_writable);
      if (grown != type || carries_more || (!stores && context.token != body_token) ||
          (!throws && unthrown != nullptr)) {
        throws = unthrown != nullptr;
        type = std::move(grown);
        stores = context.token != body_token;
        continue;
      }
      if (condition->is_constant() && condition->bits != 0) {
        fail(ErrorKind::trace, "a while_loop's condition is always true, so it would never end");
      }
      ir::Exprs first_nodes = trace::flatten(start, type), next_nodes = trace::flatten(next, type);
      trace::note_loop_state(parameters, next_nodes);
      trace::check_products_in_state(type, parameters, next_nodes);
      for (const std::size_t k : carried) {
        first_nodes.push_back(outer_locals[k]);
        next_nodes.push_back(context.locals[k]);
      }
      if (throws) {
        // The loop follows whatever the path has checked and printed so far, and then stands for all of it.
        const bool follows = context.unthrown != nullptr && context.replay_level + 1 == binder.level();
        first_nodes.push_back(follows ? std::exchange(context.unthrown, nullptr) : graph.boolean(true));
        next_nodes.push_back(unthrown != nullptr ? unthrown : graph.boolean(true));
        condition = trace::both_unthrown(graph, graph.parameter(binder.level(), flag, ir::Type::boolean), condition);
      }
      if (stores) {
        first_nodes.push_back(first_token);
        next_nodes.push_back(context.token);
      }
      loop = graph.while_(binder.level(), first_nodes, condition, next_nodes);
    }
    const ir::Exprs last = graph.parts(loop);
    context.token = stores ? last.back() : outer_token;
    for (std::size_t k = 0; k < carried.size(); ++k) context.locals[carried[k]] = last[types.size() + k];
    if (!stores) context.note_read(loop);
    return trace::pass_on_exception(trace::wrap(type, last), throws ? last[flag] : nullptr);
  }
  fail(ErrorKind::type, "a loop's step keeps changing the type of its state, now {}; give the start its final type",
       to_string(type));
}

Value trace_for(const Value& low, const Value& high, const Value& start, Body step) {
  // On the host, the index has the bounds' common type.
  const auto is_long = [](const Value& bound) {
    return bound.detail_data().promoted == Promoted::to_long || (!bound.is_weak() && size_of(bound.dtype()) == 8);
  };
  const auto as_index = [&](const Value& bound) {
    if (!trace::is_integral(bound.dtype())) {
      fail(ErrorKind::type, "the bounds of a for_loop must be integers, not {}", to_string(trace::type_of(bound)));
    }
    trace::note_integer_use(bound);
    const Value index = trace::wrap(trace::node_of(bound, ir::Type::int64), true);
    return is_long(low) || is_long(high) ? trace::as_long(index) : index;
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
