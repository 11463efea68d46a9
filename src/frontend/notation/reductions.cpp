// Reductions as Folds, and products of several operands as a sequence of them.
#include <algorithm>

#include "frontend/notation/contraction.hpp"
#include "frontend/notation/evaluator.hpp"
#include "frontend/notation/limits.hpp"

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

void add_factors(const Node& node, std::vector<const Node*>& factors) {
  const auto multiplies = [](const Node& operand) { return operand.link == Operator::multiply; };
  if (!node.is(Node::Kind::chain) || !std::all_of(node.children.begin() + 1, node.children.end(), multiplies)) {
    return factors.push_back(&node);
  }
  for (const Node& operand : node.children) add_factors(operand, factors);
}

// Locals and `_` have their values only in the kernel that defines them.
bool stands_alone(const Node& node) {
  return !node.is(Node::Kind::local) && !node.is(Node::Kind::blank) &&
         std::all_of(node.children.begin(), node.children.end(), [&](const Node& child) {
           return (node.is(Node::Kind::subscripts) && child.is(Node::Kind::blank)) || stands_alone(child);
         });
}

IndexIds members(IndexSet set, const IndexIds& ids) {
  IndexIds chosen;
  for (std::size_t k = 0; k < ids.size(); ++k) {
    if ((set >> k & 1U) != 0) chosen.push_back(ids[k]);
  }
  return chosen;
}

IndexSet set_of(const IndexIds& chosen, const IndexIds& ids) {
  IndexSet set = 0;
  for (std::size_t k = 0; k < ids.size(); ++k) set |= holds(chosen, ids[k]) ? IndexSet{1} << k : 0;
  return set;
}

std::string describe(const ContractionOrder& order, const Analysis& analysis, std::span<const Node* const> factors,
                     std::span<const IndexSet> sets, const IndexIds& ids) {
  const auto listed = [&](IndexSet set) {
    std::vector<std::string> names;
    for (const std::size_t id : members(set, ids)) names.push_back(analysis.indices[id].name);
    return joined(names, ",");
  };
  std::vector<std::string> titles;
  for (std::size_t k = 0; k < factors.size(); ++k) {
    titles.push_back(fmt::format("{}[{}]", factors[k]->name.empty() ? fmt::format("factor{}", k + 1) : factors[k]->name,
                                 listed(sets[k])));
  }
  std::string text = fmt::format("  contraction order, pairwise: {:.3g} operations instead of {:.3g}\n",
                                 order.operations, order.operations_at_once);
  for (const ContractionStep& step : order.steps) {
    std::vector<std::string> operands;
    for (const std::size_t operand : step.operands) operands.push_back(titles[operand]);
    const bool last = &step == &order.steps.back();
    titles.push_back(fmt::format("{}[{}]", last ? "result" : fmt::format("t{}", titles.size() - factors.size() + 1),
                                 listed(step.kept)));
    text += fmt::format("    {} = {}{}\n", titles.back(), joined(operands, " * "),
                        step.summed == 0 ? "" : ", summed over " + listed(step.summed));
  }
  return text;
}

}  // namespace

bool Reducing::widens() const {
  return over_indices && (reducer.kind == ReducerKind::sum || reducer.kind == ReducerKind::product);
}

bool Reducing::is_plain() const {
  return !gives_position(*this) && reducer.kind != ReducerKind::mean && reducer.kind != ReducerKind::logsumexp;
}

ValueType Reducing::accumulator(const ValueType& term) const {
  ValueType type = init ? trace::promote(term, trace::type_of(*init)) : term;
  if (widens()) type = trace::widen(type);
  const bool bitwise = reducer.kind == ReducerKind::bit_and || reducer.kind == ReducerKind::bit_or;
  const bool wider = dtype && type.is_number() && is_wider(*dtype, type.dtype) && !gives_position(*this) && !bitwise;
  return wider ? trace::number_type(*dtype) : type;
}

Reducing Evaluator::reducing(std::string_view name, Place place) const {
  return {trace::find_reducer(name).value(), name, place};
}

Value Evaluator::term(const Node& node, const Reducing& reducing) {
  const Setting wide(context_.widen_integers, context_.widen_integers || (reducing.widens() && !exact_));
  const Value result = value(node);
  if (!reducing.widens()) return result;
  return at(reducing.place, [&] { return trace::convert(result, trace::widen(trace::type_of(result))); });
}

Expr Evaluator::rank_among(const IndexIds& ids) const {
  Expr rank = graph_.integer(0);
  for (const std::size_t id : ids)
    rank = graph_.add(graph_.mul(rank, graph_.size(analysis_.range(id).extent)), positions_.at(id));
  return ids.size() == 1 ? graph_.add(rank, graph_.size(analysis_.range(ids[0]).first)) : rank;
}

Value Evaluator::fold(const Reducing& reducing, const IndexIds& over, FunctionRef<Value()> make_term) {
  const std::int64_t count = analysis_.volume(over);
  std::optional<trace::Binder> binder;
  at(reducing.place, [&] { binder.emplace(); });
  ir::Exprs extents;
  for (const std::size_t id : over) {
    bind(id, graph_.index(binder->level(), extents.size(), analysis_.range(id).extent));
    extents.push_back(graph_.size(analysis_.range(id).extent));
  }
  const Setting unreached(perhaps_unreached_, perhaps_unreached_ || count == 0);
  const Value each = make_term();
  const Expr rank = gives_position(reducing) ? rank_among(over) : nullptr;
  for (const std::size_t id : over) positions_.erase(id);
  if (over.empty() && !reducing.init && reducing.reducer.kind == ReducerKind::sum) return each;

  return at(reducing.place, [&] {
    const ValueType type = reducing.accumulator(trace::type_of(each));
    const trace::Reduction reduction(reducing.reducer, type, binder->level());
    ir::Exprs state = count == 0 ? reduction.identity() : reduction.lift(each, rank);
    if (count > 0 && !over.empty()) state = graph_.parts(graph_.fold(reduction.monoid(), extents, state));
    if (reducing.init) {
      state = reduction.append(reduction.lift(*reducing.init), state);
    } else if (count == 0 && !reduction.has_identity() && !reducing.updates) {
      const std::size_t id =
          *std::find_if(over.begin(), over.end(), [&](std::size_t k) { return analysis_.range(k).extent == 0; });
      const std::string message =
          fmt::format("{} of nothing: index {} spans {}{}", reducing.name, analysis_.indices[id].name,
                      to_string(analysis_.range(id)), gives_position(reducing) ? "" : "; give a start with init=");
      if (!in_arm_) throw Error(ErrorKind::shape, message);
      const ir::CheckSite site{ErrorKind::shape, [message](std::int64_t) { return message; }};
      for (Expr& part : state) part = require(graph_.boolean(false), part, graph_.integer(0), site, reducing.place);
    }
    const Value total = reduction.finish(state, graph_.size(count));
    if (!type.weak || !trace::is_number(total)) return total;
    return trace::wrap(trace::number_type(total.dtype(), true), trace::flatten(total));
  });
}

Value Evaluator::reduce(const Reducing& reducing, const Node& body, const IndexIds& over) {
  if (const std::optional<Value> total = contract(reducing, body, over)) return *total;
  return fold(reducing, over, [&] { return term(body, reducing); });
}

Value Evaluator::inner_reduction(const Node& node) {
  IndexIds over;
  for (std::size_t k = 1; k < node.children.size(); ++k) {
    const IndexIds& ids = analysis_.expansion[node.children[k].id];
    over.insert(over.end(), ids.begin(), ids.end());
  }
  Reducing inner = reducing(node.name, node.place);
  inner.over_indices = !over.empty();
  const Node& body = node.children[0];
  if (!body.is(Node::Kind::pipeline)) return reduce(inner, body, over);
  return finalised(reduce(inner, body.children[0], over), std::span(body.children).subspan(1));
}

std::optional<Value> Evaluator::contract(const Reducing& reducing, const Node& body, const IndexIds& over) {
  if (reducing.reducer.kind != ReducerKind::sum || over.empty() || !may_contract_ || perhaps_unreached_ || exact_)
    return {};
  std::vector<const Node*> factors;
  add_factors(body, factors);
  if (factors.size() < 3 || any_empty(over) || !stands_alone(body)) return {};

  IndexIds ids;
  analysis_.add_free_indices(body, ids);
  std::erase_if(ids, [&](std::size_t id) { return serial_positions_.contains(id); });
  if (ids.size() > max_indices) return {};
  std::vector<IndexSet> sets;
  for (const Node* factor : factors) {
    IndexIds own;
    analysis_.add_free_indices(*factor, own);
    sets.push_back(set_of(own, ids));
  }
  const IndexSet summed = set_of(over, ids);
  if (std::count(sets.begin(), sets.end(), 0) + 3 > std::ssize(sets)) return {};
  const ContractionOrder order =
      order_contraction(sets, set_of(ids, ids) & ~summed, analysis_.extents(ids), analysis_.largest_array);
  if (order.steps.empty()) return {};

  // Every step computes in the type that one loop over all indices would have.
  ValueType type;
  {
    const Setting only_for_its_type(may_contract_, false);
    type = trace::type_of(fold(reducing, over, [&] { return term(body, reducing); }));
  }
  if (!type.is_number() || type.weak) return {};
  const DType stored = type.dtype == float16 || type.dtype == bfloat16 ? float32 : type.dtype;

  std::vector<Array> partials;
  const auto positions_of = [&](IndexSet set) {
    ir::Exprs positions;
    for (const std::size_t id : members(set, ids)) positions.push_back(bound_position(id, body.place));
    return positions;
  };
  const auto operand = [&](std::size_t k) {
    if (k < factors.size()) return trace::convert(term(*factors[k], reducing), type);
    return trace::convert(
        analysis_.symbols.load(partials[k - factors.size()], positions_of(order.steps[k - factors.size()].kept)), type);
  };
  const auto product = [&](const ContractionStep& step) {
    Value total = operand(step.operands[0]);
    for (std::size_t k = 1; k < step.operands.size(); ++k) total = total * operand(step.operands[k]);
    return total;
  };

  IndexIds left_to_sum = over;
  for (const ContractionStep& step : std::span(order.steps).first(order.steps.size() - 1)) {
    const Setting outer_positions(positions_, {});
    const Setting kernel_level(context_.level, 0U);
    const IndexIds kept = members(step.kept, ids), gone = members(step.summed, ids);
    enter_kernel(kept);
    const Value total = fold({reducing.reducer, reducing.name, reducing.place}, gone, [&] { return product(step); });
    ir::Write write;
    partials.push_back(
        at(body.place, [&] { return analysis_.symbols.make_temporary(stored, analysis_.extents(kept)); }));
    analysis_.symbols.assign(write.assignments, partials.back(), positions_of(step.kept), total);
    context_.program.kernels.push_back({analysis_.extents(kept), std::move(write)});
    std::erase_if(left_to_sum, [&](std::size_t id) { return holds(gone, id); });
  }
  notes += describe(order, analysis_, factors, sets, ids);
  return fold(reducing, left_to_sum, [&] { return product(order.steps.back()); });
}

}  // namespace ricci::notation
