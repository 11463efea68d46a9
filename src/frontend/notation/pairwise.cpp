// A sum or mean of a product of several operands, as a sequence of Folds whose results are stored.
#include <algorithm>

#include "frontend/notation/contraction.hpp"
#include "frontend/notation/evaluator.hpp"
#include "frontend/notation/limits.hpp"

namespace ricci::notation {
namespace {

using trace::Setting;
using trace::ValueType;
using ReducerKind = trace::Reducer::Kind;

// A product of two arrays has fast schedules of its own, so summing an operand first must save more than a little.
constexpr double least_gain_for_two = 4;

bool divides(const Node& factor) { return factor.link == Operator::divide; }

// A bracket is one factor: it may be what keeps a quotient from overflowing.
void add_factors(const Node& node, std::vector<const Node*>& factors) {
  const auto scales = [](const Node& operand) { return operand.link == Operator::multiply || divides(operand); };
  if (!node.is(Node::Kind::chain) || node.bracketed || divides(node) ||
      !std::all_of(node.children.begin() + 1, node.children.end(), scales)) {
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
    titles.push_back(fmt::format("{}{}[{}]", divides(*factors[k]) ? "1/" : "",
                                 factors[k]->name.empty() ? fmt::format("factor{}", k + 1) : factors[k]->name,
                                 listed(sets[k])));
  }
  std::string text = fmt::format("  contraction order, pairwise: {:.3g} operations instead of {:.3g}\n",
                                 order.operations, order.operations_at_once);
  for (const ContractionStep& step : order.steps) {
    std::vector<std::string> operands;
    for (const std::size_t operand : step.operands) operands.push_back(titles[operand]);
    const bool last = &step == &order.steps.back();
    titles.push_back(fmt::format("{}[{}]", last ? "result" : fmt::format("t{}", titles.size() - factors.size() + 1),
                                 listed(step.free)));
    text += fmt::format("    {} = {}{}\n", titles.back(), joined(operands, " * "),
                        step.summed == 0 ? "" : ", summed over " + listed(step.summed));
  }
  return text;
}

}  // namespace

std::optional<Value> Evaluator::contract(const Reducing& reducing, const Node& body, const IndexIds& over) {
  const bool averages = reducing.reducer.kind == ReducerKind::mean;
  if ((reducing.reducer.kind != ReducerKind::sum && !averages) || over.empty() || only_for_type_ ||
      perhaps_unreached_ || exact_)
    return {};
  std::vector<const Node*> factors;
  add_factors(body, factors);
  if (factors.size() < 2 || analysis_.any_ragged(over) || any_empty(over) || !stands_alone(body)) return {};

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
  const std::ptrdiff_t arrays = std::ssize(sets) - std::count(sets.begin(), sets.end(), 0);
  if (arrays < 2) return {};
  const ContractionOrder order =
      order_contraction(sets, set_of(ids, ids) & ~summed, analysis_.extents(ids), analysis_.largest_array);
  if (order.steps.empty() || (arrays == 2 && order.operations * least_gain_for_two > order.operations_at_once))
    return {};

  // Every step computes in the type that one loop over all indices would have.
  ValueType type;
  {
    const Setting dry_run(only_for_type_, true);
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
        analysis_.symbols.load(partials[k - factors.size()], positions_of(order.steps[k - factors.size()].free)), type);
  };
  const auto product = [&](const ContractionStep& step) {
    const auto multiplies = [&](std::size_t k) { return k >= factors.size() || !divides(*factors[k]); };
    std::vector<std::size_t> operands = step.operands;
    std::stable_partition(operands.begin(), operands.end(), multiplies);
    Value total = multiplies(operands[0]) ? operand(operands[0]) : trace::true_divide(1, operand(operands[0]));
    for (const std::size_t k : std::span(operands).subspan(1))
      total = multiplies(k) ? total * operand(k) : trace::true_divide(total, operand(k));
    return total;
  };

  const Reducing summing{{ReducerKind::sum}, reducing.name, reducing.place};
  IndexIds left_to_sum = over;
  for (const ContractionStep& step : std::span(order.steps).first(order.steps.size() - 1)) {
    const Setting outer_positions(positions_, {});
    const Setting kernel_level(context_.level, 0U);
    const IndexIds free = members(step.free, ids), gone = members(step.summed, ids);
    enter_kernel(free);
    const Value total = fold(summing, gone, [&] { return product(step); });
    ir::Write write;
    partials.push_back(
        at(body.place, [&] { return analysis_.symbols.make_temporary(stored, analysis_.extents(free)); }));
    analysis_.symbols.assign(write.assignments, partials.back(), positions_of(step.free), total);
    context_.program.kernels.push_back({analysis_.extents(free), std::move(write)});
    std::erase_if(left_to_sum, [&](std::size_t id) { return holds(gone, id); });
  }
  notes += describe(order, analysis_, factors, sets, ids);
  const Value total = fold(averages ? summing : reducing, left_to_sum, [&] { return product(order.steps.back()); });
  double count = 1;
  for (const std::int64_t extent : analysis_.extents(over)) count *= static_cast<double>(extent);
  return averages ? total / count : total;
}

}  // namespace ricci::notation
