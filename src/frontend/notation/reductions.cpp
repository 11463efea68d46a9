// Reductions as Folds.
#include <algorithm>
#include <set>

#include "frontend/notation/evaluator.hpp"
#include "frontend/notation/median.hpp"
#include "frontend/notation/ragged.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using trace::Setting;
using trace::ValueType;
using ReducerKind = trace::Reducer::Kind;

bool gives_position(const Reducing& reducing) {
  return reducing.reducer.kind == ReducerKind::argmin || reducing.reducer.kind == ReducerKind::argmax;
}

int kind_rank(DType type) {
  return is_complex(type) ? 4 : is_float(type) ? 3 : is_signed_integer(type) ? 2 : is_integer(type) ? 1 : 0;
}

bool is_wider(DType type, DType than) {
  if (kind_rank(type) < kind_rank(than)) return false;
  const auto precision = [](DType of) { return ir::size_of(ir::type_of(of)); };
  return precision(type) > precision(than) || (precision(type) == precision(than) && is_float(type) && !is_float(than));
}

}  // namespace

bool Reducing::widens() const {
  const ReducerKind kind = reducer.kind;
  return over_indices && !sorts &&
         (kind == ReducerKind::sum || kind == ReducerKind::product || kind == ReducerKind::mean ||
          reducer.measures_spread());
}

bool Reducing::is_plain() const {
  return !gives_position(*this) && reducer.kind != ReducerKind::mean && reducer.kind != ReducerKind::logsumexp &&
         !reducer.measures_spread();
}

ValueType Reducing::accumulator(const ValueType& term) const {
  ValueType type = init ? trace::promote(term, trace::type_of(*init)) : term;
  if (widens()) type = trace::widen(type);
  const bool bitwise = reducer.kind == ReducerKind::bit_and || reducer.kind == ReducerKind::bit_or;
  const bool wider = dtype && type.is_number() && is_wider(*dtype, type.dtype) && !gives_position(*this) && !bitwise;
  return wider ? trace::number_type(*dtype) : type;
}

Reducing Evaluator::reducing(std::string_view name, Place place) const {
  if (is_median(name)) return {.reducer = {ReducerKind::mean}, .name = name, .place = place, .sorts = true};
  return {trace::find_reducer(name).value(), name, place};
}

Value Evaluator::term(const Node& node, const Reducing& reducing) {
  const Setting wide(context_.widen_integers, context_.widen_integers || (reducing.widens() && !exact_));
  const Value result = value(node);
  if (!reducing.widens()) return result;
  return at(reducing.place, [&] { return trace::convert(result, trace::widen(trace::type_of(result))); });
}

Expr Evaluator::rank_among(const IndexIds& ids) const {
  const Expr rank = position_among(ids, analysis_.statement.reducer_place);
  return ids.size() == 1 ? graph_.add(rank, graph_.size(analysis_.range(ids[0]).first)) : rank;
}

Value Evaluator::fold(const Reducing& reducing, const IndexIds& over, FunctionRef<Value()> make_term) {
  const std::int64_t count = only_for_type_ ? ir::volume(analysis_.extents(over)) : analysis_.volume(over);
  const bool is_ragged = analysis_.any_ragged(over), is_empty = count == 0 && !is_ragged;
  if (context_.level >= ir::max_level) at(reducing.place, [] { const trace::Binder too_deep; });
  const auto ragged_count =
      std::ranges::count_if(over, [&](std::size_t id) { return analysis_.indices[id].is_ragged; });
  const bool may_reorder = ragged_count > 1 && reducing.reducer.kind != ReducerKind::custom;
  const Loops loops(*this, may_reorder ? with_vector_indices_last(analysis_, over) : over);
  const Value each = make_term();
  const Expr rank = gives_position(reducing) ? rank_among(over) : nullptr;
  if (over.empty() && !reducing.init && reducing.reducer.kind == ReducerKind::sum) return each;

  return at(reducing.place, [&] {
    const ValueType type = reducing.accumulator(trace::type_of(each));
    const trace::Reduction reduction(reducing.reducer, type, loops.level());
    ir::Exprs state = is_empty ? reduction.identity() : loops.fold(reduction.monoid(), reduction.lift(each, rank));
    if (reducing.init) {
      state = reduction.append(reduction.lift(*reducing.init), state);
    } else if (is_empty && !reduction.has_identity() && !reducing.updates) {
      const std::size_t id =
          *std::find_if(over.begin(), over.end(), [&](std::size_t k) { return analysis_.range(k).extent == 0; });
      const std::string message =
          fmt::format("{} of nothing: index {} spans {}{}", reducing.name, analysis_.indices[id].name,
                      to_string(analysis_.range(id)), gives_position(reducing) ? "" : "; give a start with init=");
      if (!in_arm_) throw Error(ErrorKind::shape, message);
      const ir::CheckSite site{ErrorKind::shape, [message](std::int64_t) { return message; }};
      for (Expr& part : state) part = require(graph_.boolean(false), part, graph_.integer(0), site, reducing.place);
    }
    if (reducing.state != nullptr) *reducing.state = state;
    const Value total = reduction.finish(state, is_ragged ? loops.count() : graph_.size(count));
    if (!type.weak || !trace::is_number(total)) return total;
    return trace::wrap(trace::number_type(total.dtype(), true), trace::flatten(total));
  });
}

Value Evaluator::reduce(const Reducing& reducing, const Node& body, const IndexIds& over) {
  if (reducing.sorts) return median(reducing, body, over);
  if (const std::optional<Value> total = contract(reducing, body, over)) return *total;
  return fold(reducing, over, [&] { return term(body, reducing); });
}

unsigned Evaluator::deepest_level_used(const Node& root) const {
  ir::Exprs outer;
  std::set<std::size_t> seen;
  const auto add = [&](const Value& value) { trace::flatten(value, trace::type_of(value), outer); };
  for (std::vector<const Node*> waiting{&root}; !waiting.empty();) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    if (node.is(Node::Kind::index) || node.is(Node::Kind::ellipsis)) {
      for (const std::size_t id : analysis_.expansion[node.id]) {
        if (positions_.contains(id)) outer.push_back(positions_.at(id));
        if (!positions_.contains(id) && analysis_.indices[id].is_ragged && seen.insert(id).second)
          waiting.push_back(analysis_.indices[id].given);
      }
    }
    if (node.is(Node::Kind::local) && locals_.contains(node.id)) {
      add(locals_.at(node.id).plain);
      add(locals_.at(node.id).exact);
    }
    if (node.is(Node::Kind::blank)) add(blank_);
    for (const Node& child : node.children) waiting.push_back(&child);
  }
  return std::min(context_.level, ir::level_above(outer) - 1);
}

Value Evaluator::inner_reduction(const Node& node) {
  // Levels are few, and equal reductions are shared only if theirs agree, so it takes the lowest that it can.
  const Setting lowest(context_.level, deepest_level_used(node));
  const IndexIds over = analysis_.binders_of(node);
  Reducing inner = reducing(node.name, node.place);
  inner.over_indices = !over.empty();
  const Node& body = node.children[0];
  if (!body.is(Node::Kind::pipeline)) return reduce(inner, body, over);
  return finalised(reduce(inner, body.children[0], over), std::span(body.children).subspan(1));
}

}  // namespace ricci::notation
