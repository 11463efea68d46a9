#include "frontend/fold/accumulator.hpp"

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "frontend/fold/subarray.hpp"

namespace ricci::fold {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;
using Kind = trace::Reducer::Kind;

trace::Reducer look_up(const Reducer& reducer) {
  if (reducer.operation) return {Kind::custom, reducer.operation};
  if (std::optional<trace::Reducer> found = trace::find_reducer(reducer.name)) return std::move(*found);
  fail(ErrorKind::name, "there is no reducer '{}'{}", reducer.name, suggestion(reducer.name, trace::reducer_names()));
}

std::string no_terms(std::string_view name) {
  const bool takes_init = name != "argmin" && name != "argmax";
  return fmt::format("{} of 0 elements has no value{}", name.empty() ? "a reducer with no identity" : name,
                     takes_init ? "; give a start value" : "");
}

}  // namespace

Accumulator::Accumulator(const Reducer& reducer, const Value& term, const std::optional<Value>& init, Rules rules)
    : reducer_(reducer) {
  add(reducer, term, init, rules);
  if (rules.tally == Tally::always || (rules.tally == Tally::if_needed && (needs_count_ || needs_term_))) {
    const bool counts = rules.tally == Tally::always || needs_count_;
    tally_ = counts ? ir::Type::int64 : ir::Type::boolean;
    join(ir::primitive_monoid(graph(), counts ? ir::Prim::add : ir::Prim::bit_or, {&*tally_, 1}, rules.level));
  }
}

void Accumulator::add(const Reducer& reducer, const Value& term, const std::optional<Value>& init, Rules rules) {
  for (std::size_t k = 0; k < reducer.parts.size(); ++k) {
    add(reducer.parts[k], term, init ? std::optional(detail::parts_of(*init, reducer.parts.size())[k]) : init, rules);
  }
  if (!reducer.parts.empty()) return;

  const trace::Reducer found = look_up(reducer);
  trace::ValueType type = trace::type_of(term);
  require_numbers(type);
  if (init) {
    if (found.kind == Kind::mean || found.measures_spread() || found.kind == Kind::argmin ||
        found.kind == Kind::argmax) {
      fail(ErrorKind::type, "{} takes no start value", reducer.name);
    }
    type = trace::promote(type, trace::type_of(*init));
  }
  if (rules.widens && (found.kind == Kind::sum || found.kind == Kind::product)) type = trace::widen(std::move(type));
  parts_.push_back(
      {trace::Reduction(found, type, rules.level), init, reducer.name, parts_.empty() ? 0 : monoid_.size()});
  join(parts_.back().reduction.monoid());
  needs_count_ = needs_count_ || found.kind == Kind::mean;
  needs_term_ = needs_term_ || !(init || parts_.back().reduction.has_identity());
}

void Accumulator::join(const ir::Monoid& monoid) {
  monoid_ = monoid_.identity == nullptr ? monoid : ir::product_monoid(graph(), monoid_, monoid, monoid.level);
}

Exprs Accumulator::lift(const Point& point, Expr position) const {
  Exprs state = parts_.front().reduction.lift(point.value, position);
  for (const Part& part : std::span(parts_).subspan(1)) {
    for (const Expr node : part.reduction.lift(point.value, position)) state.push_back(node);
  }
  if (tally_) state.push_back(graph().integer(1, *tally_));
  if (point.mask == nullptr) return state;
  if (state.size() == 1) return {graph().if_(point.mask, state.front(), monoid_.identity->operands.front())};
  return graph().parts(graph().if_(point.mask, graph().tuple(state), monoid_.identity));
}

Exprs Accumulator::state_of(const Part& part, ExprSpan state, Expr count) const {
  const ExprSpan own = state.subspan(part.offset, part.reduction.monoid().size());
  Exprs checked(own.begin(), own.end());
  if (part.init) {
    const Exprs start = part.reduction.lift(*part.init);
    return start == part.reduction.identity() ? checked : part.reduction.append(start, own);
  }
  if (part.reduction.has_identity()) return checked;

  if (tally_) count = state.back();
  const Expr has_term = count->type == ir::Type::boolean ? count : graph().lt(graph().integer(0), count);
  if (has_term->is_constant() && has_term->bits != 0) return checked;
  trace::Context& context = trace::Context::current();
  if (has_term->is_constant() && context.replay == nullptr) fail(ErrorKind::shape, "{}", no_terms(part.name));
  const std::size_t site = context.check(Digest().mix(std::string_view("no terms")).mix(part.name), [&] {
    return ir::CheckSite{ErrorKind::shape, [message = no_terms(part.name)](std::int64_t) { return message; }};
  });
  for (Expr& node : checked)
    node = graph().check(has_term, node, graph().integer(0, node->type), graph().integer(0), site);
  return checked;
}

Value Accumulator::finish(const Reducer& reducer, const Part*& next, ExprSpan state, Expr count) const {
  if (reducer.parts.empty()) {
    const Part& part = *next++;
    return part.reduction.finish(state_of(part, state, count), tally_ ? state.back() : count);
  }
  std::vector<Value> results;
  for (const Reducer& one : reducer.parts) results.push_back(finish(one, next, state, count));
  return detail::make_tuple_value(results);
}

Value Accumulator::finish(ExprSpan state, Expr count) const {
  const Part* next = parts_.data();
  return finish(reducer_, next, state, count);
}

Value Accumulator::winner(ExprSpan state, Expr count) const {
  return parts_.front().reduction.winner(state_of(parts_.front(), state, count));
}

}  // namespace ricci::fold
