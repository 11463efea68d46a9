#include "schedule/bounds.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/evaluate.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr;
using ir::Op;
using ir::Prim;

// Each costs a rewrite of the whole term.
constexpr std::size_t most_conditions = 24;
constexpr std::int64_t shortest_block = 16;

class Intervals {
 public:
  Intervals(ir::Graph& graph, const std::unordered_map<Expr, Interval>& varying) : graph_(graph), known_(varying) {
    for (const auto& [index, interval] : varying) axes_ |= index->axes;
  }

  Interval of(Expr root) {
    for (const Expr node : ir::postorder({&root, 1}, [&](Expr node) { return moves(node); })) {
      if (!known_.contains(node) && node->type < ir::Type::token) known_.emplace(node, derive(node));
    }
    return at(root);
  }

 private:
  bool moves(Expr node) const { return (node->axes & axes_) != 0; }

  Interval at(Expr node) const {
    if (moves(node)) return known_.at(node);
    return node->speculatable && !node->contains(Op::parameter) ? Interval{node, node} : anything(node);
  }

  // Floats that are not known have no interval, since they may be NaN.
  Interval anything(Expr node) const {
    if (is_float(node->type)) return {nullptr, nullptr};
    return {graph_.constant(node->type, static_cast<ir::Bits>(node->range.low)),
            graph_.constant(node->type, static_cast<ir::Bits>(node->range.high))};
  }

  static bool may_wrap(Expr node) {
    const ir::Range whole = full_range(node->type);
    return node->range.low == whole.low && node->range.high == whole.high;
  }

  // A 64-bit sum that wraps somewhere in the box ends below where it starts.
  Interval unless_wrapped(Expr node, Interval sum) const {
    if (!may_wrap(node)) return sum;
    if (size_of(node->type) < 8) return anything(node);
    const Expr ordered = graph_.le(sum.low, sum.high);
    return {graph_.where(ordered, sum.low, anything(node).low), graph_.where(ordered, sum.high, anything(node).high)};
  }

  // A table with an element for each block of an axis has few under a box, so they are all read.
  Interval of_table(Expr load) const {
    ir::Exprs extents, subscripts;
    for (const Expr subscript : load->subscripts()) {
      ir::Linear form = ir::linear_form(subscript);
      for (ir::Linear::Term& term : form.terms) {
        if (!moves(term.atom)) continue;
        const Expr by = term.atom->operands.empty() ? term.atom : term.atom->operands.back();
        const bool is_coarse =
            by->is_constant() && (term.atom->is(Prim::div) ? by->integer() >= shortest_block
                                                           : term.atom->is(Prim::shr) && by->integer() >= 4);
        if (!is_coarse) return anything(load);
        const Interval whole = anything(term.atom), own = at(term.atom);
        const Expr low = graph_.prim(Prim::max, {own.low, whole.low}),
                   high = graph_.prim(Prim::min, {own.high, whole.high});
        extents.push_back(graph_.add(graph_.sub(high, low), graph_.integer(1)));
        term.atom = graph_.add(low, graph_.index(1, extents.size() - 1, 0));
      }
      subscripts.push_back(build(graph_, form));
    }
    const Expr element = graph_.load(load->buffer, subscripts);
    const auto extreme = [&](Prim of_numbers, Prim of_conditions) {
      const Prim prim = load->type == ir::Type::boolean ? of_conditions : of_numbers;
      return graph_.get(graph_.fold(primitive_monoid(graph_, prim, {&load->type, 1}, 1), extents, {&element, 1}), 0);
    };
    return {extreme(Prim::min, Prim::bit_and), extreme(Prim::max, Prim::bit_or)};
  }

  Interval derive(Expr node) const {
    if (node->op == Op::load && !is_float(node->type) && node->speculatable && node->free_levels == 1)
      return of_table(node);
    if (node->op == Op::cast && !is_float(node->operands[0]->type) && node->type != ir::Type::boolean) {
      const Expr from = node->operands[0];
      const bool keeps_order =
          is_float(node->type) || from->range.within(full_range(node->type).low, full_range(node->type).high);
      if (keeps_order) return {graph_.cast(at(from).low, node->type), graph_.cast(at(from).high, node->type)};
    }
    const bool chooses = node->op == Op::if_ || node->op == Op::where;
    if (is_float(node->type) || (node->op != Op::prim && !chooses)) return anything(node);
    const Interval a = at(node->operands.front()), b = at(node->operands.back());
    if (a.low == nullptr || b.low == nullptr) return anything(node);
    if (!chooses) return of_primitive(node, a, b);
    const Interval chosen = at(node->operands[1]);
    const auto end = [&](Expr Interval::* which, Prim outer) {
      const Expr either = graph_.prim(outer, {chosen.*which, b.*which});
      return graph_.where(a.low, chosen.*which, graph_.where(a.high, either, b.*which));
    };
    const bool is_condition = node->type == ir::Type::boolean;
    return {end(&Interval::low, is_condition ? Prim::bit_and : Prim::min),
            end(&Interval::high, is_condition ? Prim::bit_or : Prim::max)};
  }

  Interval of_primitive(Expr node, Interval a, Interval b) const {
    const auto apply = [&](Expr x, Expr y) { return graph_.prim(node->prim, {x, y}); };
    const auto least = [&](Expr x, Expr y) { return graph_.prim(Prim::min, {x, y}); };
    const auto greatest = [&](Expr x, Expr y) { return graph_.prim(Prim::max, {x, y}); };
    const auto negative = [&](Expr x) { return graph_.prim(Prim::neg, {x}); };
    const Expr left = node->operands.front(), right = node->operands.back();
    const bool is_condition = left->type == ir::Type::boolean;
    const bool by_positive = !moves(right) && b.low == b.high && right->range.low > 0;
    switch (node->prim) {
      case Prim::add: return unless_wrapped(node, {apply(a.low, b.low), apply(a.high, b.high)});
      case Prim::sub: return unless_wrapped(node, {apply(a.low, b.high), apply(a.high, b.low)});
      case Prim::neg: return may_wrap(node) ? anything(node) : Interval{negative(a.high), negative(a.low)};
      case Prim::abs:
        if (may_wrap(left) || !is_signed(left->type)) break;
        return {greatest(greatest(a.low, negative(a.high)), graph_.integer(0, node->type)),
                greatest(a.high, negative(a.low))};
      case Prim::mul: {
        if (may_wrap(node)) break;
        const Expr ends[] = {apply(a.low, b.low), apply(a.low, b.high), apply(a.high, b.low), apply(a.high, b.high)};
        return {least(least(ends[0], ends[1]), least(ends[2], ends[3])),
                greatest(greatest(ends[0], ends[1]), greatest(ends[2], ends[3]))};
      }
      case Prim::div:
      case Prim::shr: return by_positive ? Interval{apply(a.low, right), apply(a.high, right)} : anything(node);
      case Prim::rem: {
        if (!by_positive || left->range.low < 0) break;
        const Expr same_lap =
            graph_.eq(graph_.prim(Prim::div, {a.low, right}), graph_.prim(Prim::div, {a.high, right}));
        return {graph_.where(same_lap, apply(a.low, right), anything(node).low),
                graph_.where(same_lap, apply(a.high, right), anything(node).high)};
      }
      case Prim::bit_and:
      case Prim::bit_or:
        if (!is_condition) break;
        [[fallthrough]];
      case Prim::min:
      case Prim::max: return {apply(a.low, b.low), apply(a.high, b.high)};
      case Prim::bit_not: return {graph_.negation(a.high), graph_.negation(a.low)};
      case Prim::lt:
      case Prim::le: return {apply(a.high, b.low), apply(a.low, b.high)};
      case Prim::eq:
      case Prim::ne: {
        const Interval equal{graph_.both(graph_.eq(a.low, b.high), graph_.eq(a.high, b.low)),
                             graph_.both(graph_.le(a.low, b.high), graph_.le(b.low, a.high))};
        return node->is(Prim::eq) ? equal : Interval{graph_.negation(equal.high), graph_.negation(equal.low)};
      }
      default: break;
    }
    return anything(node);
  }

  ir::Graph& graph_;
  std::unordered_map<Expr, Interval> known_;
  std::uint64_t axes_ = 0;
};

// Lets 0 absorb products, and an infinity sums.
Expr absorbed(ir::Graph& graph, Expr node, ir::ExprSpan operands, FunctionRef<bool(Expr)> is_exp) {
  if (!is_float(node->type) || operands.empty()) return nullptr;
  const auto number = [](Expr value) {
    return value->is_constant() && is_float(value->type) ? to_double(value->bits, value->type) : std::nan("");
  };
  const double first = number(operands.front()), last = number(operands.back());
  const Expr zero = graph.real(0, node->type);
  if (is_exp(node)) return first == -HUGE_VAL ? zero : nullptr;
  if (node->is(Prim::mul) || node->is(Prim::mul_rounded)) return first == 0 || last == 0 ? zero : nullptr;
  if (node->is(Prim::div) || node->is(Prim::neg)) return first == 0 ? zero : nullptr;
  if (node->is(Prim::fma) && (first == 0 || number(operands[1]) == 0 || std::isinf(last))) return operands.back();
  if (!node->is(Prim::add) && !node->is(Prim::sub)) return nullptr;
  if (std::isinf(first) == std::isinf(last)) return nullptr;
  return std::isinf(first) ? operands.front() : graph.real(node->is(Prim::add) ? last : -last, node->type);
}

}  // namespace

Interval interval_of(ir::Graph& graph, Expr value, const std::unordered_map<Expr, Interval>& varying) {
  return Intervals(graph, varying).of(value);
}

std::vector<Literal> mask_of_terms(ir::Graph& graph, ir::ExprSpan terms, ir::ExprSpan nothing, std::uint64_t axes,
                                   FunctionRef<bool(Expr)> is_exp) {
  ir::Exprs conditions = ir::postorder(terms, [&](Expr node) { return (node->axes & axes) != 0; });
  std::erase_if(conditions, [](Expr node) {
    return node->type != ir::Type::boolean || node->free_levels != 1 || node->contains(Op::parameter) ||
           !node->speculatable;
  });
  conditions.resize(std::min(conditions.size(), most_conditions));
  std::vector<Literal> mask;
  for (const Expr condition : conditions) {
    for (const bool value : {true, false}) {
      const ir::Exprs otherwise = rewrite(graph, terms, [&](Expr node, ir::ExprSpan operands) {
        return node == condition ? graph.boolean(!value) : absorbed(graph, node, operands, is_exp);
      });
      if (!std::ranges::equal(otherwise, nothing)) continue;
      mask.push_back({condition, value});
      break;
    }
  }
  return mask;
}

}  // namespace ricci::schedule
