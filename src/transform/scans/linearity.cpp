#include "transform/scans/linearity.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/callee.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Prim;

// The node's operands, if it is a min, a max or a logaddexp.
std::optional<std::pair<Expr, Expr>> tropical_terms(Expr node) {
  const Expr call = node->op == Op::get ? node->operands[0] : node;
  const bool is_sum =
      node->is(Prim::min) || node->is(Prim::max) || (call->op == Op::call && call->callee->name() == "logaddexp");
  if (!is_sum || call->operands.size() != 2 || call->operands[0]->type != node->type ||
      call->operands[1]->type != node->type)
    return {};
  return std::pair(call->operands[0], call->operands[1]);
}

/// Σ gain × part of the state + offset. Null is the semiring's zero.
struct LinearValue {
  Exprs gains;
  Expr offset;
  /// Where it lies in an arm that leaves the state out.
  Expr forgets;
};

class LinearReader {
 public:
  LinearReader(ir::Graph& graph, ir::ExprSpan next) : graph_(graph), next_(next), type_(next[0]->type) {
    for (const Expr node : postorder(next)) {
      const bool is_state = node->op == Op::parameter && node->level == 0;
      if (!is_state && std::ranges::none_of(node->operands, [&](Expr operand) { return moves(operand); })) continue;
      moving_.insert(node);
      order_.push_back(node);
      if (tropical_terms(node)) sum_ = node;
    }
    // A gain such as 1 - k would lose most of a small k.
    if (is_float(type_) && sum_ == nullptr) gain_type_ = ir::Type::float64;
  }

  std::optional<ir::ScannedSteps> run(Expr starts, ir::ExprSpan first, std::size_t most_parts) {
    if (sum_ != nullptr && (!is_float(type_) || next_.size() > 1)) return {};
    for (const Expr node : order_) {
      if (node->type == ir::Type::tuple) continue;
      std::optional<LinearValue> value = read(node);
      if (!value) return {};
      values_.emplace(node, std::move(*value));
    }
    const bool is_complex = next_.size() == 2 && multiplies_as_complex(of(next_[0]).gains, of(next_[1]).gains);
    if (next_.size() > 1 && !is_complex) {
      if (next_.size() > most_parts) return {};
      return over_ring(graph_, by_matrix(starts, first));
    }
    ir::LinearStep step{{}, {}, of(next_[0]).forgets};
    for (std::size_t k = 0; k < next_.size(); ++k) {
      const LinearValue value = of(next_[k]);
      const Expr gain = or_zero(value.gains[0], gain_type_), still = k == 0 ? one() : zero(gain_type_);
      if (value.forgets != step.restarts) return {};
      step.gain.push_back(choose(graph_, starts, still, gain));
      step.offset.push_back(choose(graph_, starts, first[k], or_zero(value.offset, type_)));
    }
    step.restarts = choose(graph_, starts, graph_.boolean(false), step.restarts);
    if (sum_ == nullptr) return over_ring(graph_, step);
    // Of equal terms the first gets the gradient, so they keep their sides.
    const bool state_is_first = moves(tropical_terms(sum_)->first);
    return over_semiring(graph_, step, zero(type_),
                         [&](Expr a, Expr b) { return state_is_first ? plus(a, b) : plus(b, a); });
  }

 private:
  bool moves(Expr node) const { return moving_.contains(node); }

  ir::LinearStep by_matrix(Expr starts, ir::ExprSpan first) const {
    ir::LinearStep step;
    for (std::size_t row = 0; row < next_.size(); ++row) {
      const LinearValue value = of(next_[row]);
      for (const Expr gain : value.gains) {
        const bool is_fixed = gain == nullptr || gain == one();
        step.gain.push_back(is_fixed ? or_zero(gain, gain_type_) : choose(graph_, starts, one(), gain));
      }
      step.offset.push_back(choose(graph_, starts, first[row], or_zero(value.offset, type_)));
    }
    return step;
  }

  bool multiplies_as_complex(const Exprs& real, const Exprs& imaginary) const {
    const auto opposite = [&](const auto& self, Expr a, Expr b) -> bool {
      if (a == nullptr || b == nullptr) return false;
      if (a == graph_.prim(Prim::neg, {b}) || (a == b && a == zero(a->type))) return true;
      return (a->op == Op::where || a->op == Op::if_) && a->op == b->op && a->operands[0] == b->operands[0] &&
             self(self, a->operands[1], b->operands[1]) && self(self, a->operands[2], b->operands[2]);
    };
    return real[0] == imaginary[1] && opposite(opposite, real[1], imaginary[0]);
  }

  Expr zero(ir::Type type) const {
    return sum_ == nullptr ? graph_.integer(0, type) : graph_.real(sum_->is(Prim::min) ? HUGE_VAL : -HUGE_VAL, type);
  }
  Expr one() const { return graph_.integer(sum_ == nullptr ? 1 : 0, gain_type_); }
  Expr or_zero(Expr value, ir::Type type) const { return value != nullptr ? value : zero(type); }

  Expr plus(Expr a, Expr b) const {
    if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
    if (sum_ == nullptr) return graph_.add(a, b);
    if (sum_->op == Op::prim) return graph_.prim(sum_->prim, {a, b});
    return graph_.get(graph_.call(*sum_->operands[0]->callee, Exprs{a, b}), 0);
  }

  LinearValue of(Expr node) const {
    return moves(node) ? values_.at(node)
                       : LinearValue{Exprs(next_.size()), graph_.cast(node, type_), graph_.boolean(true)};
  }

  LinearValue added(LinearValue a, const LinearValue& b) const {
    for (std::size_t k = 0; k < a.gains.size(); ++k) a.gains[k] = plus(a.gains[k], b.gains[k]);
    return {a.gains, plus(a.offset, b.offset), graph_.both(a.forgets, b.forgets)};
  }

  // With no factor, the primitive takes one operand.
  LinearValue scaled(LinearValue value, Prim prim, Expr factor = nullptr) const {
    const auto scale = [&](Expr& part) {
      if (part == nullptr) return;
      part = factor != nullptr ? graph_.prim(prim, {part, graph_.cast(factor, part->type)}) : graph_.prim(prim, {part});
    };
    std::ranges::for_each(value.gains, scale);
    scale(value.offset);
    return value;
  }

  std::optional<LinearValue> multiplied(Prim prim, Expr a, Expr b) const {
    if (moves(a) && moves(b)) return {};
    if (!moves(a) && !moves(b)) return of(graph_.prim(prim, {a, b}));
    return moves(a) ? scaled(of(a), prim, b) : scaled(of(b), prim, a);
  }

  std::optional<LinearValue> chosen(Expr condition, Expr first, Expr second) const {
    if (moves(condition)) return {};
    const LinearValue a = of(first), b = of(second);
    const auto either = [&](Expr x, Expr y, ir::Type type) {
      return x == nullptr && y == nullptr ? nullptr : choose(graph_, condition, or_zero(x, type), or_zero(y, type));
    };
    LinearValue value{{}, either(a.offset, b.offset, type_), choose(graph_, condition, a.forgets, b.forgets)};
    for (std::size_t k = 0; k < a.gains.size(); ++k) value.gains.push_back(either(a.gains[k], b.gains[k], gain_type_));
    return value;
  }

  std::optional<LinearValue> read(Expr node) const {
    const ir::ExprSpan x = node->operands;
    // A narrower type would round or wrap at each step.
    if (is_float(node->type) != is_float(type_) || node->type == ir::Type::boolean ||
        size_of(node->type) < size_of(type_))
      return {};
    if (node->op == Op::parameter) {
      LinearValue state{Exprs(next_.size()), nullptr, graph_.boolean(false)};
      state.gains[node->position] = one();
      return state;
    }
    if (node->op == Op::cast) return of(x[0]);
    if (node->op == Op::where || node->op == Op::if_) return chosen(x[0], x[1], x[2]);
    if (node->op == Op::get && x[0]->op == Op::if_) {
      const ir::ExprSpan arms = x[0]->operands;
      return chosen(arms[0], arms[1]->operands[node->position], arms[2]->operands[node->position]);
    }
    return sum_ != nullptr ? read_in_semiring(node) : read_in_ring(node);
  }

  std::optional<LinearValue> read_in_semiring(Expr node) const {
    const ir::ExprSpan x = node->operands;
    if (const auto terms = tropical_terms(node)) {
      if (node->op != sum_->op || node->prim != sum_->prim || node->type != type_) return {};
      return added(of(terms->first), of(terms->second));
    }
    if (node->is(Prim::add)) return multiplied(Prim::add, x[0], x[1]);
    if (node->is(Prim::sub) && !moves(x[1])) return scaled(of(x[0]), Prim::sub, x[1]);
    return {};
  }

  std::optional<LinearValue> read_in_ring(Expr node) const {
    const ir::ExprSpan x = node->operands;
    if (node->is(Prim::add)) return added(of(x[0]), of(x[1]));
    if (node->is(Prim::sub)) return added(of(x[0]), scaled(of(x[1]), Prim::neg));
    if (node->is(Prim::neg)) return scaled(of(x[0]), Prim::neg);
    if (node->is(Prim::mul)) return multiplied(Prim::mul, x[0], x[1]);
    if (node->is(Prim::div) && is_float(type_) && !moves(x[1])) return scaled(of(x[0]), Prim::div, x[1]);
    if (!node->is(Prim::fma)) return {};
    const std::optional<LinearValue> product = multiplied(Prim::mul, x[0], x[1]);
    return product ? std::optional(added(*product, of(x[2]))) : std::nullopt;
  }

  ir::Graph& graph_;
  ir::ExprSpan next_;
  ir::Type type_, gain_type_ = type_;
  /// A node that shows which semiring it is; null for + and ×.
  Expr sum_ = nullptr;
  /// The nodes that depend on the state, operands first.
  Exprs order_;
  std::unordered_set<Expr> moving_;
  std::unordered_map<Expr, LinearValue> values_;
};

}  // namespace

Exprs spelt_step(const ir::Scan& scan) {
  if (!ir::composes_float_steps(scan.monoid) || scan.assignments.empty() ||
      scan.assignments[0].value->op == Op::parameter)
    return {};
  Exprs step;
  for (std::size_t part = 0; part < ir::parts_of_state(scan.monoid); ++part)
    step.push_back(scan.assignments.at(part).value);
  return step;
}

const ir::Buffer* add_states(ir::Program& program, ir::Type type, std::size_t parts, Shape shape) {
  if (parts > 1) shape.insert(shape.begin(), static_cast<std::int64_t>(parts));
  return program.buffer(program.add_temporary(ir::dtype_of(type), shape));
}

Exprs at_part(ir::Graph& graph, Exprs subscripts, std::size_t part, std::size_t parts) {
  if (parts > 1) subscripts.insert(subscripts.begin(), graph.integer(static_cast<std::int64_t>(part)));
  return subscripts;
}

Expr choose(ir::Graph& graph, Expr condition, Expr a, Expr b) {
  return a->speculatable && b->speculatable ? graph.where(condition, a, b) : graph.if_(condition, a, b);
}

std::optional<ir::ScannedSteps> as_scan(ir::Graph& graph, ir::ExprSpan next, Expr starts, ir::ExprSpan first,
                                        std::size_t most_parts) {
  if (std::ranges::any_of(next, [&](Expr part) { return part->type != next[0]->type; }) || is_half(next[0]->type))
    return {};
  std::optional<ir::ScannedSteps> steps = LinearReader(graph, next).run(starts, first, most_parts);
  // Even a plain sum stands for steps here, whose order decides what becomes of an overflow.
  if (steps && is_float(next[0]->type)) steps->monoid.traits = {ir::Reducer::affine};
  return steps;
}

}  // namespace ricci::transform
