// What the Graph cannot see one node at a time: loads that no store can affect need no ordering, a fold of one term
// is that term, and a guard against -Inf is not worth a branch.
#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Op;

bool writes(Expr node) { return node->contains(Op::store) || node->contains(Op::atomic); }

void relax_ordering(const ir::Program& program, ir::Kernel& kernel) {
  ir::Graph& graph = *program.graph;
  const std::vector<const ir::Buffer*> written = buffers_written(kernel);
  std::unordered_set<Expr> ordered;  // rewritten nodes that read what the kernel may write
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) {
    if (node->op == Op::after && operands[1]->speculatable && !ordered.contains(operands[1])) return operands[0];
    Expr result = nullptr;
    if (node->op == Op::load) {
      const bool at_risk = std::ranges::any_of(
          written, [&](const ir::Buffer* target) { return program.may_overlap(target->slot, node->buffer->slot); });
      Expr token = at_risk ? operands[0] : graph.start();
      while (token->op == Op::after && !writes(token->operands[1])) token = token->operands[0];
      result = graph.load(node->buffer, operands.subspan(1), token);
      if (at_risk) ordered.insert(result);
    } else {
      result = graph.rebuild(node, operands);
    }
    const auto is_ordered = [&](Expr operand) { return ordered.contains(operand); };
    if (std::ranges::any_of(result->operands, is_ordered)) ordered.insert(result);
    return result;
  });
}

// It nearly always holds, and its branch would keep the work of neighbouring points from overlapping.
bool guards_against_infinity(ir::Graph& graph, Expr node) {
  if (node->op != Op::if_ || !node->speculatable || node->type >= ir::Type::token) return false;
  const Expr test = node->operands[0];
  return test->is(ir::Prim::ne) && node->operands[2]->is_constant() && is_float(test->operands[1]->type) &&
         test->operands[1] == graph.real(-HUGE_VAL, test->operands[1]->type);
}

// A mask such as j <= i spares a share of a matrix product's elements, but would leave the rest to plain loops.
bool masks_product(ir::Graph& graph, const ir::Kernel& kernel, Expr node) {
  if (node->op != Op::if_ || !node->speculatable || node->type >= ir::Type::token || !node->contains(Op::fold) ||
      !is_plain_write(kernel) || node->free_levels != 1) {
    return false;
  }
  const auto may_be_rare = [](Expr test) {
    return test->op == Op::load || test->is(ir::Prim::eq) || test->is(ir::Prim::ne);
  };
  const auto is_product = [&](Expr part) {
    return std::popcount(part->axes) == std::ssize(kernel.domain) &&
           schedule::is_contraction(graph, part, kernel.domain);
  };
  return std::ranges::none_of(postorder(node->operands.first(1)), may_be_rare) &&
         std::ranges::any_of(postorder(node->operands, ir::holds_fold), is_product);
}

}  // namespace

void simplify(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  for (ir::Kernel& kernel : program.kernels) {
    if (effects_of(kernel) != nullptr) relax_ordering(program, kernel);
    rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (guards_against_infinity(graph, node) || masks_product(graph, kernel, node))
        return graph.where(operands[0], operands[1], operands[2]);
      if (node->op != Op::fold || !has_fixed_extents(node) || ir::trip_count(node) != 1) return nullptr;
      const Expr fold = graph.rebuild(node, operands);
      const ir::Monoid monoid = monoid_of(fold);
      return graph.tuple(append(graph, monoid, monoid.identity->operands, unroll(graph, fold)));
    });
  }
}

}  // namespace ricci::transform
