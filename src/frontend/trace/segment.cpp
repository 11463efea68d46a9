#include "frontend/trace/segment.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>

#include "frontend/trace/numbers.hpp"
#include "ir/evaluate.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using ir::Exprs;

void mix_value(const Context& context, Digest& digest, const Value& value) {
  const detail::ValueData& data = value.detail_data();
  digest.mix(data.form).mix(data.dtype).mix(data.weak);
  if (!is_host(value) && !context.is_alive(value)) return;
  if (is_number(value))
    digest.mix(std::bit_cast<std::int64_t>(data.first)).mix(std::bit_cast<std::int64_t>(data.second));
  for (const Value& part : parts(value)) mix_value(context, digest, part);
}

Digest effects_digest(const Outcome& outcome) {
  Digest digest = outcome.token->digest;
  if (outcome.unthrown != nullptr) digest.mix(outcome.unthrown->digest);
  for (const Expr local : outcome.locals) digest.mix(local->digest);
  return digest;
}

bool has_arms(const Step& step) { return step.kind == Step::Kind::decision && !step.joins; }
bool ends_function(const Step& step) { return step.kind == Step::Kind::end || step.kind == Step::Kind::unreached; }

/// The choice among what the leaves give. It leaves out those that give null, and the decisions that only lead there.
Expr choose_among(ir::Graph& graph, const Step& step, FunctionRef<Expr(const Step&)> of_leaf) {
  if (!has_arms(step)) return of_leaf(step);
  const Expr no = choose_among(graph, *step.next[0], of_leaf), yes = choose_among(graph, *step.next[1], of_leaf);
  return yes == nullptr ? no : no == nullptr ? yes : graph.if_(step.condition, yes, no);
}

/// The fewest Values that a path through `step` changes on its way to the join; nothing if none comes there.
std::optional<std::size_t> mark_arrivals(Step& step, const Snapshot& start) {
  std::optional<std::size_t> fewest;
  if (step.joins) {
    const std::vector<Digest>& own = step.snapshot.digests;
    fewest = effects_digest(step.snapshot.effects) != effects_digest(start.effects) ? 1 : 0;
    for (std::size_t k = 0; k < std::min(own.size(), start.digests.size()); ++k)
      *fewest += own[k] != start.digests[k] ? 1 : 0;
  } else if (has_arms(step)) {
    const auto no = mark_arrivals(*step.next[0], start), yes = mark_arrivals(*step.next[1], start);
    fewest = no && yes ? std::min(no, yes) : no ? no : yes;
    step.quiet_answer = no && yes && no != yes ? std::optional(yes < no) : std::nullopt;
  }
  step.arrives = fewest.has_value();
  return fewest;
}

Digest subtree_digest(const Step& step) {
  Digest digest = Digest().mix(step.kind).mix(step.digest);
  if (step.kind == Step::Kind::decision) digest.mix(step.condition->digest);
  if (step.joins) digest.mix(step.snapshot.digest);
  if (has_arms(step)) digest.mix(subtree_digest(*step.next[0])).mix(subtree_digest(*step.next[1]));
  return digest;
}

void add_ends(const Step& step, std::vector<const Step*>& ends) {
  if (ends_function(step)) ends.push_back(&step);
  if (!has_arms(step)) return;
  for (const auto& next : step.next) add_ends(*next, ends);
}

/// Whether each arrival is about to make the same comparison, of its own operands.
bool compare_alike(std::span<Step* const> arrivals) {
  const Expr first = arrivals.front()->condition;
  return std::ranges::all_of(arrivals, [&](const Step* arrival) {
    const Expr own = arrival->condition;
    return own->op == ir::Op::prim && ir::is_comparison(own->prim) && own->prim == first->prim &&
           first->op == ir::Op::prim && own->operands[0]->type == first->operands[0]->type;
  });
}

/// Each column of `rows`, which has a row for each arrival, as one node. Equal columns give the same.
Exprs choose_columns(Context& context, const Step& root, std::span<Step* const> arrivals,
                     const std::vector<Exprs>& rows, Join& join) {
  ir::Graph& graph = context.graph;
  std::map<Exprs, std::size_t> distinct;
  std::vector<std::optional<std::size_t>> parts;
  for (Step* const arrival : arrivals) arrival->versions.clear();
  for (std::size_t k = 0; k < rows.front().size(); ++k) {
    Exprs column;
    for (const Exprs& row : rows) column.push_back(row[k]);
    if (std::ranges::count(column, column.front()) == std::ssize(column)) {
      parts.emplace_back();
      continue;
    }
    const auto [entry, is_new] = distinct.try_emplace(column, distinct.size());
    parts.emplace_back(entry->second);
    for (std::size_t row = 0; is_new && row < rows.size(); ++row) arrivals[row]->versions.push_back(column[row]);
  }
  if (!distinct.empty()) {
    const auto of_leaf = [&](const Step& leaf) { return leaf.joins ? graph.tuple(leaf.versions) : nullptr; };
    join.choices = graph.parts(choose_among(graph, root, of_leaf));
  }
  Exprs chosen = rows.front();
  for (std::size_t k = 0; k < chosen.size(); ++k) {
    if (const std::optional<std::size_t> part = parts[k]) chosen[k] = join.choices[*part];
  }
  return chosen;
}

}  // namespace

Snapshot take_snapshot(const Context& context, std::span<Value* const> values) {
  Snapshot snapshot{{std::nullopt, context.scope, context.token, context.unthrown, context.locals}};
  snapshot.digest = effects_digest(snapshot.effects);
  for (const Value* const value : values) {
    snapshot.values.push_back(value->detail_data());
    mix_value(context, snapshot.digests.emplace_back(), *value);
    snapshot.digest.mix(snapshot.digests.back());
  }
  return snapshot;
}

Digest digest_of(Context& context, const Outcome& outcome) {
  const InScope inside(context, outcome.scope);
  Digest digest = effects_digest(outcome);
  if (outcome.result) mix_value(context, digest, *outcome.result);
  return digest;
}

Join join_paths(Context& context, Step& root, std::span<Step* const> arrivals) {
  ir::Graph& graph = context.graph;
  const Step& first = *arrivals.front();
  Join join;
  for (std::size_t k = 0; k < first.snapshot.values.size(); ++k) {
    const auto differs = [&](const Step* one) { return one->snapshot.digests[k] != first.snapshot.digests[k]; };
    if (std::ranges::any_of(arrivals, differs)) join.positions.push_back(k);
  }
  std::vector<Value> tuples;
  for (Step* const arrival : arrivals) {
    arrival->joins = true;
    const InScope inside(context, arrival->snapshot.effects.scope);
    std::vector<Value> own;
    for (const std::size_t k : join.positions) own.emplace_back(arrival->snapshot.values[k]);
    tuples.push_back(detail::make_tuple_value(own));
    join.type = arrival == &first ? type_of(tuples.back()) : promote(join.type, type_of(tuples.back()));
  }
  mark_arrivals(root, root.snapshot);

  // A row is the Values' nodes, the local arrays, and then these.
  enum Last : std::uint8_t { left, right, unthrown, token, is_first, last_count };
  const bool compares = compare_alike(arrivals);
  std::vector<Exprs> rows;
  for (const Step* const arrival : arrivals) {
    const Outcome& own = arrival->snapshot.effects;
    const InScope inside(context, own.scope);
    Exprs& row = rows.emplace_back(flatten(tuples[rows.size()], join.type));
    row.insert(row.end(), own.locals.begin(), own.locals.end());
    for (const int side : {left, right})
      row.push_back(compares ? arrival->condition->operands[side] : arrival->condition);
    row.insert(row.end(), {own.unthrown != nullptr ? own.unthrown : graph.boolean(true), own.token,
                           graph.boolean(arrival == &first)});
  }
  const Exprs chosen = choose_columns(context, root, arrivals, rows, join);
  const auto last = chosen.end() - last_count, locals = last - std::ssize(first.snapshot.effects.locals);
  join.nodes.assign(chosen.begin(), locals);
  join.condition = compares ? graph.prim(first.condition->prim, {last[left], last[right]}) : last[left];
  // A choice that can fail is copied into each arm that needs it, and so are those before it, unless it is known to be
  // needed outside them all.
  Expr flag = last[unthrown];
  if (!last[is_first]->speculatable)
    flag = graph.both(flag, graph.either(last[is_first], graph.negation(last[is_first])));
  join.effects = {std::nullopt, 0, last[token], flag == graph.boolean(true) ? nullptr : flag, Exprs(locals, last)};
  return join;
}

void unjoin(Step& step) {
  step.arrives = false;
  if (std::exchange(step.joins, false) || step.kind != Step::Kind::decision) return;
  for (const auto& next : step.next) unjoin(*next);
}

std::size_t count_idle(const Step& step) {
  if (!has_arms(step)) return 0;
  const Step &no = *step.next[0], &yes = *step.next[1];
  if (step.arrives && subtree_digest(no) == subtree_digest(yes)) return 1 + count_idle(no);
  return std::max(count_idle(no), count_idle(yes));
}

std::optional<Explored> chain_segments(Context& context, std::span<const Segment> segments) {
  ir::Graph& graph = context.graph;
  std::vector<const Step*> ends;
  for (const Segment& segment : segments) add_ends(*segment.root, ends);
  std::vector<Outcome> outcomes;
  for (const Step* const end : ends) outcomes.push_back(end->outcome);
  if (std::ranges::none_of(outcomes, [](const Outcome& outcome) { return outcome.result.has_value(); }))
    return std::nullopt;
  const Arms arms(context, outcomes);
  std::unordered_map<const Step*, Expr> nodes;
  for (std::size_t k = 0; k < ends.size(); ++k) nodes[ends[k]] = arms.nodes()[k];

  const auto of_end = [&](const Step& leaf) { return ends_function(leaf) ? nodes.at(&leaf) : nullptr; };
  const auto goes_on = [&](const Step& leaf) {
    return leaf.kind == Step::Kind::impossible ? nullptr : graph.boolean(leaf.joins);
  };
  Expr rest = nullptr;
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    const Expr early = choose_among(graph, *segment->root, of_end);
    if (early == nullptr) continue;
    rest = rest == nullptr ? early : graph.if_(choose_among(graph, *segment->root, goes_on), rest, early);
  }
  return arms.finish(rest);
}

}  // namespace ricci::trace
