#include "backend/cuda/tensor/shortcuts.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "backend/cuda/codegen/statements.hpp"
#include "ir/evaluate.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Monomial;
using ir::Op;
using ir::Prim;

// Literals and indices meet in float64, as in the bias (i - j) / 256, and converting each point's takes as long as two
// exponentials. An integer times a number is as good in float32.
Expr in_single_precision(ir::Graph& graph, Expr value) {
  const auto is_whole = [](Expr node) { return node->op == Op::cast && !is_float(node->operands[0]->type); };
  if (is_whole(value)) return graph.cast(value->operands[0], ir::Type::float32);
  if (value->is(Prim::neg) || value->is(Prim::abs)) {
    const Expr operand = in_single_precision(graph, value->operands[0]);
    return operand != nullptr ? graph.prim(value->prim, {operand}) : nullptr;
  }
  for (std::size_t k = 0; k < (value->is(Prim::mul) ? 2 : value->is(Prim::div) ? 1 : 0); ++k) {
    const Expr whole = in_single_precision(graph, value->operands[k]);
    Expr other = value->operands[1 - k];
    if (whole == nullptr || (value->operands[k]->axes & ~other->axes) == 0) continue;
    if (value->is(Prim::div)) other = graph.prim(Prim::div, {graph.real(1, other->type), other});
    return graph.prim(Prim::mul_rounded, {whole, graph.cast(other, ir::Type::float32)});
  }
  return nullptr;
}

/// A value as a sum of monomials that each have `factor` once, which is left out of them.
std::optional<std::vector<Monomial>> multiples_of(ir::Graph& graph, Expr factor, Expr value) {
  std::unordered_set<Expr> holders;
  for (const Expr node : ir::postorder({&value, 1})) {
    if (node == factor || std::ranges::any_of(node->operands, [&](Expr operand) { return holders.contains(operand); }))
      holders.insert(node);
  }
  const auto holds = [&](Expr node) { return holders.contains(node); };
  std::optional<std::vector<Monomial>> sum = monomials(
      graph, value, [&](Expr node) { return holds(node) || (node->is(Prim::mul) && node->contains(Op::parameter)); });
  if (!sum || sum->empty()) return std::nullopt;
  for (Monomial& one : *sum) {
    const Monomial own = extract(one, holds);
    if (own.factors != Exprs{factor} || !own.guards.empty() || !own.divisors.empty()) return std::nullopt;
  }
  return sum;
}

// Each tile waits for its columns' values, whose loads overlap only if no branch parts them. An exact quotient has one.
Expr without_branches(ir::Graph& graph, Monomial product, bool may_be_rough) {
  constexpr ir::Type single = ir::Type::float32;
  if (may_be_rough) {
    for (const Expr divisor : std::exchange(product.divisors, {}))
      product.factors.push_back(graph.prim(Prim::div, {graph.real(1, single), divisor}));
    for (Expr& factor : product.factors)
      factor = factor->is(Prim::div) ? graph.intrinsic(rough_divide, single, factor->operands) : factor;
  }
  const Expr value = build(graph, product, single);
  return straightened(graph, {&value, 1}, {}, nullptr, false).front();
}

Expr with_common_factors(ir::Graph& graph, const Chain& chain, Expr exponential, std::vector<Monomial> sum,
                         bool may_be_rough) {
  constexpr ir::Type single = ir::Type::float32;
  const auto lacks = [](Expr node, const Axes& side) {
    return !node->contains(Op::parameter) && (node->axes & mask_of(side)) == 0;
  };
  Monomial common{.factors = {exponential}};
  for (const auto list : {&Monomial::guards, &Monomial::factors, &Monomial::divisors}) {
    for (const Expr node : Exprs(sum[0].*list)) {
      const auto has_it = [&](const Monomial& one) { return std::ranges::count(one.*list, node) != 0; };
      const bool is_of_a_side = list != &Monomial::guards && (lacks(node, chain.rows) || lacks(node, chain.columns));
      if (is_of_a_side || !std::ranges::all_of(sum, has_it)) continue;
      for (Monomial& one : sum) (one.*list).erase(std::ranges::find(one.*list, node));
      (common.*list).push_back(node);
    }
  }
  Expr total = nullptr;
  for (Monomial& one : sum) {
    std::erase(one.guards, graph.ne(exponential->operands[0]->operands[0], graph.real(-HUGE_VAL, single)));
    // Constants join what is loaded, which is staged.
    const auto is_loaded_for_row = [&](Expr node) { return node->contains(Op::load) && lacks(node, chain.columns); };
    const bool rows_first = std::ranges::any_of(one.factors, is_loaded_for_row);
    Exprs sides;
    for (const bool of_row : {rows_first, !rows_first}) {
      const Monomial part = extract(one, [&](Expr node) { return lacks(node, of_row ? chain.columns : chain.rows); });
      if (!part.guards.empty() || !part.factors.empty() || !part.divisors.empty())
        sides.push_back(without_branches(graph, part, may_be_rough));
    }
    one.factors.insert(one.factors.end(), sides.begin(), sides.end());
    total = add_if_any(graph, total, build(graph, one, single));
  }
  common.factors.push_back(total);
  return build(graph, common, single);
}

// Only its absolute error matters to a tanh that caps an exponent, if constants alone scale it there.
void find_caps(Expr node, double gain, std::unordered_set<Expr>& caps, int depth = 0) {
  constexpr double most_gain = 128;
  constexpr int deepest = 8;
  if (gain > most_gain || depth > deepest) return;
  if (node->op == Op::intrinsic && node->name == "tanhf") caps.insert(node);
  const bool multiplies = node->is(Prim::mul) || node->is(Prim::fma);
  const bool passes_on =
      node->is(Prim::add) || node->is(Prim::sub) || node->is(Prim::neg) || node->op == Op::if_ || node->op == Op::where;
  for (std::size_t k = 0; k < node->operands.size() && (multiplies || passes_on); ++k) {
    const Expr other = multiplies && k < 2 ? node->operands[1 - k] : nullptr;
    if (other != nullptr && !other->is_constant()) continue;
    find_caps(node->operands[k], other != nullptr ? gain * std::abs(to_double(other->bits, other->type)) : gain, caps,
              depth + 1);
  }
}

}  // namespace

bool is_exponential(Expr node) { return node->op == Op::intrinsic && (node->name == "expf" || node->name == "__expf"); }

Exprs with_single_biases(ir::Graph& graph, ir::ExprSpan roots) {
  return rewrite(graph, roots, [&](Expr node, ir::ExprSpan operands) -> Expr {
    const bool adds = node->is(Prim::add) || node->is(Prim::sub) || node->is(Prim::fma);
    if (!adds || node->type != ir::Type::float32 || !node->contains(Op::parameter)) return nullptr;
    Exprs changed(operands.begin(), operands.end());
    for (Expr& operand : changed) {
      const bool is_negated = operand->is(Prim::neg);
      const Expr term = is_negated ? operand->operands[0] : operand;
      const bool narrows = term->op == Op::cast && term->operands[0]->type == ir::Type::float64;
      const Expr single = narrows ? in_single_precision(graph, term->operands[0]) : nullptr;
      if (single != nullptr) operand = is_negated ? graph.prim(Prim::neg, {single}) : single;
    }
    return graph.rebuild(node, changed);
  });
}

// A softmax's gradient weighs by exp(x - c) × (score × a + b), where a and b belong to a row or a column, but it comes
// as a sum of guarded products. Where a guard has become a factor of 0 and that matters, the total is not finite, and
// its row is computed as it is written.
Expr regrouped(ir::Graph& graph, const Chain& chain, Expr weight, bool may_be_rough) {
  for (const Expr node : weight->speculatable ? ir::postorder({&weight, 1}) : Exprs()) {
    if (!is_exponential(node) || !node->operands[0]->is(Prim::sub)) continue;
    if (std::optional<std::vector<Monomial>> sum = multiples_of(graph, node, weight))
      return with_common_factors(graph, chain, node, std::move(*sum), may_be_rough);
  }
  return weight;
}

// A branch or a call for each point would keep the work of neighbouring points from overlapping. Exponentials that are
// factors of a weight may be rough, since the weight is rounded to 16 bits.
Exprs straightened(ir::Graph& graph, ir::ExprSpan roots, ir::ExprSpan weights, Expr exponent, bool may_be_rough) {
  std::unordered_set<Expr> rough, caps;
  ir::postorder(weights, [&](Expr node) {
    if (is_exponential(node)) rough.insert(node);
    return node->type == ir::Type::float32 && (node->op == Op::prim || node->op == Op::if_ || node->op == Op::where);
  });
  if (exponent != nullptr) find_caps(exponent, 1, caps);
  for (const Expr exponential : rough) find_caps(exponential->operands[0], 1, caps);
  return rewrite(graph, roots, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (may_be_rough && caps.contains(node)) return graph.intrinsic(rough_tanh, node->type, operands);
    if (may_be_rough && rough.contains(node)) return graph.intrinsic(rough_exp, node->type, operands);
    if (may_be_rough && node->is(Prim::div) && node->type == ir::Type::float32 && node->contains(Op::parameter)) {
      const float inverse =
          operands[1]->is_constant() ? 1 / static_cast<float>(to_double(operands[1]->bits, node->type)) : 0;
      return std::isnormal(inverse) ? graph.prim(Prim::mul_rounded, {operands[0], graph.real(inverse, node->type)})
                                    : graph.intrinsic(rough_divide, node->type, operands);
    }
    const auto is_light = [](Expr arm) { return arm->speculatable && !arm->contains(Op::fold); };
    if (node->op != Op::if_ || node->type >= ir::Type::token || !std::ranges::all_of(operands, is_light))
      return nullptr;
    return graph.where(operands[0], operands[1], operands[2]);
  });
}

}  // namespace ricci::backend::cuda
