#include "schedule/support.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/callee.hpp"
#include "ir/evaluate.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr;
using ir::Op;
using ir::Prim;

class SupportFinder {
 public:
  SupportFinder(ir::Graph& graph, Expr index)
      : graph_(graph), index_(index), zero_(graph.integer(0)), extent_(graph.size(index->integer())) {}

  std::optional<Support> of_all(ir::ExprSpan values, ir::ExprSpan nothing) {
    Found found = none();
    for (std::size_t k = 0; k < values.size(); ++k) found = either(found, of(values[k], nothing[k]));
    if (!found || is_none(found)) return std::nullopt;
    return Support{graph_.prim(Prim::min, {graph_.prim(Prim::max, {found->first, zero_}), extent_}),
                   graph_.prim(Prim::max, {graph_.prim(Prim::min, {found->end, extent_}), zero_}), found->implied};
  }

 private:
  // Empty for the index's whole range.
  using Found = std::optional<Support>;

  static constexpr int deepest = 256;

  Found none() const { return Support{zero_, zero_}; }
  bool is_none(const Found& found) const { return found && found->end == zero_; }
  static bool is_safe(const Found& found) { return found && found->first->speculatable && found->end->speculatable; }

  bool is_fixed(Expr value) const {
    if (index_->level == 0) return value->axes >> index_->position == 0;
    const ir::Exprs nodes = ir::postorder({&value, 1}, [&](Expr node) { return node->uses_level(index_->level); });
    return std::ranges::none_of(nodes,
                                [&](Expr node) { return node->op == Op::index && node->position >= index_->position; });
  }

  Found either(const Found& a, const Found& b) const {
    if (!a || !b) return std::nullopt;
    if (is_none(a) || is_none(b)) return is_none(a) ? b : a;
    Support both{graph_.prim(Prim::min, {a->first, b->first}), graph_.prim(Prim::max, {a->end, b->end})};
    for (const Literal& one : a->first == b->first ? a->implied : std::vector<Literal>()) {
      const auto same = [&](const Literal& other) {
        return other.condition == one.condition && other.value == one.value;
      };
      if (std::ranges::any_of(b->implied, same)) both.implied.push_back(one);
    }
    return both;
  }

  Found common(const Found& a, const Found& b) const {
    if (!a || !b) return a ? a : b;
    if (is_none(a) || is_none(b)) return none();
    const auto tighter = [&](Prim prim, Expr x, Expr y, Expr loose) {
      return x == loose ? y : y == loose ? x : graph_.prim(prim, {x, y});
    };
    Support both{tighter(Prim::max, a->first, b->first, zero_), tighter(Prim::min, a->end, b->end, extent_),
                 a->implied};
    both.implied.insert(both.implied.end(), b->implied.begin(), b->implied.end());
    return both;
  }

  Found of(Expr node, Expr nothing) {
    if (node->is_constant()) return node->type == nothing->type && node->bits == nothing->bits ? none() : std::nullopt;
    if (depth_ == deepest || !node->uses_level(index_->level) || node->type >= ir::Type::token) return std::nullopt;
    if (const auto known = known_.find({node, nothing}); known != known_.end()) return known->second;
    ++depth_;
    const Found found = derive(node, nothing);
    --depth_;
    return known_[{node, nothing}] = found;
  }

  Found derive(Expr node, Expr nothing) {
    const ir::ExprSpan x = node->operands;
    if (node->op == Op::if_ || node->op == Op::where) return of_choice(x[0], x[1], x[2], nothing);
    if (node->op == Op::get) return of_part(x[0], node->position, nothing);
    if (!nothing->is_constant()) return std::nullopt;
    if (node->type == ir::Type::boolean) return of_condition(node, nothing->bits == 0);
    const double number = is_float(node->type) ? to_double(nothing->bits, node->type) : nothing->bits != 0;
    if (node->op == Op::cast && (number == 0 || (std::isinf(number) && is_float(x[0]->type))))
      return of(x[0], graph_.real(number, x[0]->type));
    if (std::isinf(number) && (node->is(Prim::add) || node->is(Prim::sub)))
      return common(of(x[0], nothing), node->is(Prim::add) ? of(x[1], nothing) : std::nullopt);
    if (number != 0) return std::nullopt;
    if (node->is(Prim::add) || node->is(Prim::sub) || node->is(Prim::max) || node->is(Prim::min)) {
      if (node->is(Prim::min) && !is_float(node->type) && x[1]->range.low >= 0) return of(x[0], nothing);
      return either(of(x[0], nothing), of(x[1], nothing));
    }
    if (node->is(Prim::neg)) return of(x[0], nothing);
    // Padding is a choice of 0 too, and must still pass on the NaN that it is multiplied by.
    const auto factor = [&](Expr one) {
      return one->op == Op::if_ || one->op == Op::where ? Found() : of(one, nothing);
    };
    if (node->is(Prim::mul)) return common(factor(x[0]), factor(x[1]));
    return node->is(Prim::div) ? factor(x[0]) : std::nullopt;
  }

  Found of_choice(Expr condition, Expr a, Expr b, Expr nothing) {
    const Found if_true = of(a, nothing), if_false = of(b, nothing);
    if (is_fixed(condition)) {
      if (!if_true || !if_false) return std::nullopt;
      if (is_none(if_true) && is_none(if_false)) return none();
      const auto chosen = [&](Expr x, Expr y) { return x == y && x->speculatable ? x : graph_.if_(condition, x, y); };
      Support found{chosen(if_true->first, if_false->first), chosen(if_true->end, if_false->end)};
      if (!is_none(if_true) && !is_none(if_false)) return found;
      found.implied = (is_none(if_true) ? if_false : if_true)->implied;
      found.implied.push_back({condition, is_none(if_false)});
      return found;
    }
    const auto arm = [&](bool truth, const Found& own) {
      if (is_none(own)) return own;
      const Found reached = of(condition, graph_.boolean(!truth));
      // An arm that the index's other values all take is evaluated anyway.
      const bool is_sure = !reached && of(condition, graph_.boolean(truth)).has_value();
      return common(reached, is_safe(own) || is_sure ? own : std::nullopt);
    };
    return either(arm(true, if_true), arm(false, if_false));
  }

  Found of_part(Expr tuple, std::size_t part, Expr nothing) {
    const ir::ExprSpan x = tuple->operands;
    if (tuple->op == Op::if_) return of_choice(x[0], x[1]->operands[part], x[2]->operands[part], nothing);
    if (tuple->op == Op::call && tuple->callee->name() == "exp" && nothing == graph_.real(0, x[0]->type))
      return of(x[0], graph_.real(-HUGE_VAL, x[0]->type));
    if (tuple->op != Op::fold || x[1]->operands[part] != nothing) return std::nullopt;
    const bool has_fixed_extents = std::ranges::all_of(tuple->extents(), [&](Expr extent) { return is_fixed(extent); });
    if (!has_fixed_extents) return of(tuple->extents()[0], zero_);
    if (!ir::monoid_of(tuple).primitive(part)) return std::nullopt;
    Found found = of(x[0]->operands[part], nothing);
    if (!found) return found;
    const auto extreme = [&](Prim prim, Expr end) {
      if (!end->uses_level(tuple->level)) return end;
      found->implied.clear();
      return graph_.get(
          graph_.fold(primitive_monoid(graph_, prim, {&end->type, 1}, tuple->level), tuple->extents(), {&end, 1}), 0);
    };
    found->first = extreme(Prim::min, found->first);
    found->end = extreme(Prim::max, found->end);
    std::erase_if(found->implied, [&](const Literal& one) { return one.condition->uses_level(tuple->level); });
    return found;
  }

  // Where it can be `truth`.
  Found of_condition(Expr node, bool truth) {
    const ir::ExprSpan x = node->operands;
    const Expr otherwise = graph_.boolean(!truth);
    if (node->is(Prim::bit_not)) return of(x[0], graph_.boolean(truth));
    if (node->is(truth ? Prim::bit_and : Prim::bit_or)) return common(of(x[0], otherwise), of(x[1], otherwise));
    if (node->is(truth ? Prim::bit_or : Prim::bit_and)) return either(of(x[0], otherwise), of(x[1], otherwise));
    if ((!node->is(Prim::lt) && !node->is(Prim::le)) || x[0]->type != ir::Type::int64) return std::nullopt;
    const Expr less = x[truth ? 0 : 1], greater = x[truth ? 1 : 0];
    const bool strict = node->is(Prim::lt) == truth;
    Found found = less->is(Prim::abs) && is_moderate(less) ? both_sides(less->operands[0], greater, strict)
                                                           : of_ordering(less, greater, strict);
    if (found) found->implied = {{node, truth}};
    return found || !strict || less != zero_ ? found : of(greater, zero_);
  }

  static bool is_moderate(Expr value) { return value->range.within(-(Int128{1} << 60), Int128{1} << 60); }

  Found both_sides(Expr value, Expr limit, bool strict) const {
    const Found above = of_ordering(value, limit, strict);
    const Found below = of_ordering(graph_.prim(Prim::neg, {value}), limit, strict);
    return above && below ? common(above, below) : std::nullopt;
  }

  bool is_the_index(Expr node) const {
    return node->op == Op::index && node->level == index_->level && node->position == index_->position;
  }

  Found of_ordering(Expr less, Expr greater, bool strict) const {
    if (is_the_index(less) && strict && is_fixed(greater)) return Support{zero_, greater};
    // Held near the index's range, a bound that is read from memory cannot wrap.
    const auto held = [&](Expr bound, Expr other) {
      if (is_moderate(bound) || !is_moderate(other) || !is_fixed(bound)) return bound;
      const Expr low = graph_.size(static_cast<std::int64_t>(other->range.low) - 1);
      return graph_.prim(Prim::min, {graph_.prim(Prim::max, {bound, low}),
                                     graph_.size(static_cast<std::int64_t>(other->range.high) + 1)});
    };
    less = held(less, greater);
    greater = held(greater, less);
    if (!is_moderate(less) || !is_moderate(greater)) return std::nullopt;
    ir::Linear slack = ir::linear_form(greater);  // which must be at least 0
    slack.add(ir::linear_form(less), -1);
    slack.constant -= strict ? 1 : 0;
    const std::int64_t slope = slack.coefficient(index_->level, index_->position);
    std::erase_if(slack.terms, [&](const ir::Linear::Term& term) { return is_the_index(term.atom); });
    if ((slope != 1 && slope != -1) ||
        !std::ranges::all_of(slack.terms, [&](const ir::Linear::Term& term) { return is_fixed(term.atom); }))
      return std::nullopt;
    ir::Linear bound{slope < 0 ? 1 : 0, {}};
    bound.add(slack, -slope);
    return slope < 0 ? Support{zero_, build(graph_, bound)} : Support{build(graph_, bound), extent_};
  }

  ir::Graph& graph_;
  Expr index_, zero_, extent_;
  std::map<std::pair<Expr, Expr>, Found> known_;
  int depth_ = 0;
};

}  // namespace

std::optional<Support> support_of(ir::Graph& graph, ir::ExprSpan values, ir::ExprSpan nothing, Expr index) {
  return SupportFinder(graph, index).of_all(values, nothing);
}

ir::Exprs within(ir::Graph& graph, const Support& support, ir::ExprSpan values) {
  // A level may be bound again further in, where the same node is another condition.
  std::map<Expr, Expr> done;
  for (const Literal& known : support.implied) done[known.condition] = graph.boolean(known.value);
  std::uint64_t levels = 0;
  for (const Literal& known : support.implied) levels |= known.condition->free_levels;
  const auto is_open = [&](Expr node) {
    const bool rebinds = (node->op == Op::fold || node->op == Op::while_) && levels >> node->level != 0;
    return !done.contains(node) && !rebinds;
  };
  const auto changed = [&](Expr node) { return done.contains(node) ? done.at(node) : node; };
  for (const Expr node : ir::postorder(values, is_open)) {
    ir::Exprs operands;
    for (const Expr operand : node->operands) operands.push_back(changed(operand));
    done[node] = graph.rebuild(node, operands);
  }
  ir::Exprs results;
  for (const Expr value : values) results.push_back(value != nullptr ? changed(value) : nullptr);
  return results;
}

}  // namespace ricci::schedule
