#include "transform/sums/groups.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"

namespace ricci::transform::sums {

std::optional<Contribution> in_groups(ir::Graph& graph, Contribution owed) {
  const auto is_grouped = [&](Expr subscript) {
    if (!subscript->is(ir::Prim::div) && !subscript->is(ir::Prim::rem)) return false;
    const Expr index = subscript->operands[0], size = subscript->operands[1];
    return index->op == ir::Op::index && size->is_constant() && size->integer() > 1 &&
           size->integer() < owed.domain[index->position] && owed.domain[index->position] % size->integer() == 0;
  };
  const auto found = std::ranges::find_if(owed.subscripts, is_grouped);
  if (found == owed.subscripts.end() || owed.domain.size() >= 32) return std::nullopt;
  const Expr whole = (*found)->operands[0], size = (*found)->operands[1];
  const std::size_t axis = whole->position;

  // The member comes right after its group, so that sums keep their order.
  ir::Binding apart{0, graph.indices(0, owed.domain)};
  owed.domain[axis] /= size->integer();
  owed.domain.insert(owed.domain.begin() + static_cast<std::ptrdiff_t>(axis) + 1, size->integer());
  const Exprs indices = graph.indices(0, owed.domain);
  const Expr group = indices[axis], member = indices[axis + 1], both = graph.add(graph.mul(group, size), member);
  std::copy(indices.begin() + static_cast<std::ptrdiff_t>(axis) + 1, indices.end(),
            apart.indices.begin() + static_cast<std::ptrdiff_t>(axis));
  apart.indices[axis] = both;

  Exprs all = owed.subscripts;
  all.insert(all.end(), {owed.value, owed.mask});
  all = ir::rewrite(graph, ir::substitute(graph, all, apart), [&](Expr node, ExprSpan operands) -> Expr {
    const bool divides = node->is(ir::Prim::div) || node->is(ir::Prim::rem);
    if (!divides || operands[0] != both || !operands[1]->is_constant() || operands[1]->bits != size->bits)
      return nullptr;
    return node->is(ir::Prim::div) ? group : member;
  });
  owed.subscripts.assign(all.begin(), all.end() - 2);
  owed.value = all[all.size() - 2];
  owed.mask = all.back();
  return owed;
}

}  // namespace ricci::transform::sums
