#include "transform/grad/factors.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"

namespace ricci::transform::grad {
namespace {

using ir::Prim;

constexpr int deepest_factor = 6;

bool is_earlier_result(const ir::Program& program, Expr value) {
  if (value->uses_level(1) || !value->speculatable) return false;
  constexpr int most_searched = 32;
  int searched = 0;
  const Exprs nodes = ir::postorder({&value, 1}, [&](Expr) { return searched++ < most_searched; });
  return std::ranges::any_of(nodes, [&](Expr node) {
    return node->op == ir::Op::load && program.slots[node->buffer->slot].role != ir::Slot::Role::input;
  });
}

Expr without_factors(const ir::Program& program, Expr term, int depth, Exprs& factors) {
  if (depth == deepest_factor || !term->uses_level(1)) return term;
  // The derivative of a square has this form.
  if (term->is(Prim::add) && term->operands[0] == term->operands[1]) {
    const Expr half = without_factors(program, term->operands[0], depth + 1, factors);
    return program.graph->add(half, half);
  }
  if (!term->is(Prim::neg) && !term->is(Prim::mul)) return term;
  Exprs operands;
  for (const Expr operand : term->operands) {
    if (is_earlier_result(program, operand)) {
      factors.push_back(operand);
    } else {
      operands.push_back(without_factors(program, operand, depth + 1, factors));
    }
  }
  return operands.size() < term->operands.size() ? operands.front() : program.graph->prim(term->prim, operands);
}

}  // namespace

Factored factor_out(const ir::Program& program, Expr term) {
  Exprs factors;
  const Expr rest = without_factors(program, term, 0, factors);
  return {rest, std::move(factors)};
}

Expr scaled(ir::Graph& graph, Expr total, ExprSpan factors) {
  for (const Expr factor : factors) total = graph.mul(total, factor);
  return total;
}

}  // namespace ricci::transform::grad
