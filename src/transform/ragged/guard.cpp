// What may fail or read out of bounds leaves a loop only if the loop is sure to run. So a ragged fold is entered under
// a test for an empty range, and what its terms share, such as a softmax's total, is then computed once.
#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {

void guard_ragged_folds(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  const auto shares_unsafe_work = [](ir::Expr fold) {
    bool found = false;
    ir::postorder(fold->operands.first(1), [&](ir::Expr node) {
      found = found || (!node->uses_level(fold->level) && !node->speculatable);
      return node->uses_level(fold->level);
    });
    return found;
  };
  for (ir::Kernel& kernel : program.kernels) {
    if (!ragged::has_ragged_fold(kernel)) continue;
    rewrite(graph, kernel, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      if (!ir::is_ragged(node) || operands.back()->range.low > 0 || !shares_unsafe_work(node)) return nullptr;
      ir::Exprs entered(operands.begin(), operands.end());
      entered.back() = graph.prim(ir::Prim::max, {operands.back(), graph.integer(1)});
      return graph.if_(graph.lt(graph.integer(0), operands.back()), graph.rebuild(node, entered), operands[1]);
    });
  }
}

}  // namespace ricci::transform
