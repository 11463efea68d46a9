// Storing a fold ahead of its kernel. It may fail, or read what only its range keeps in bounds, so it runs only where
// the kernel would have reached it.
#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Op;

// For each node, the condition on which evaluating it evaluates the target; null for never.
class Paths {
 public:
  Paths(ir::Graph& graph, ExprSpan roots, Expr target)
      : graph_(graph), yes_(graph.boolean(true)), known_{{target, yes_}} {
    for (const Expr node : ir::postorder(roots, [&](Expr part) { return holds_fold(part) && part != target; }))
      known_[node] = derive(node);
  }

  Expr of_any(ExprSpan nodes) const {
    Expr found = nullptr;
    for (const Expr node : nodes) found = either(found, of(node));
    return found;
  }

  Expr under(Expr condition, Expr if_true, Expr if_false = nullptr) const {
    if (condition == nullptr) return if_true;
    const Expr no = graph_.boolean(false);
    const bool matters = if_true != if_false && condition->free_levels <= 1;
    return either(of(condition), matters ? graph_.if_(condition, if_true != nullptr ? if_true : no,
                                                      if_false != nullptr ? if_false : no)
                                         : either(if_true, if_false));
  }

  Expr either(Expr a, Expr b) const {
    if (a == nullptr || b == nullptr || a == b) return a != nullptr ? a : b;
    return a == yes_ || b == yes_ ? yes_ : graph_.if_(a, yes_, b);
  }

 private:
  Expr of(Expr node) const { return known_.contains(node) ? known_.at(node) : nullptr; }

  Expr derive(Expr node) const {
    const ExprSpan x = node->operands;
    if (node->op == Op::if_) return under(x[0], of(x[1]), of(x[2]));
    if (!ir::is_ragged(node)) return of_any(x);
    return either(of(x.back()), under(graph_.lt(graph_.integer(0), x.back()), of_any(x.first(4))));
  }

  ir::Graph& graph_;
  Expr yes_;
  std::unordered_map<Expr, Expr> known_;
};

Expr where_reached(ir::Graph& graph, const ir::Kernel& kernel, Expr fold) {
  const Paths paths(graph, roots(kernel), fold);
  Expr reached = paths.of_any(sure_roots(kernel));
  if (const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) {
    const Expr inside = paths.either(paths.of_any(scatter->term), paths.of_any(scatter->subscripts));
    return paths.either(reached, paths.under(scatter->mask, inside));
  }
  if (assignments(kernel) == nullptr) return reached == graph.boolean(true) ? reached : nullptr;
  for (const ir::Assignment& one : *assignments(kernel)) {
    const Expr inside = paths.either(paths.of_any({&one.value, 1}), paths.of_any(one.subscripts));
    reached = paths.either(reached, paths.under(one.mask, inside));
  }
  return reached;
}

bool needs_the_kernel(Expr condition) {
  const Exprs nodes = ir::postorder({&condition, 1}, [](Expr node) { return node->uses_level(0); });
  return condition->contains(Op::after) || condition->contains(Op::store) || condition->contains(Op::atomic) ||
         std::ranges::any_of(nodes, [](Expr node) { return node->op == Op::parameter; });
}

}  // namespace

bool has_ragged_fold(const ir::Kernel& kernel) {
  return std::ranges::any_of(ir::postorder(roots(kernel), holds_fold), ir::is_ragged);
}

Exprs standing_folds(const ir::Kernel& kernel) {
  Exprs folds = ir::postorder(roots(kernel), holds_fold);
  std::erase_if(folds, [](Expr node) { return !stands_alone(node); });
  std::ranges::reverse(folds);
  return folds;
}

Expr store_where_needed(const Builder& out, const ir::Kernel& kernel, Expr fold) {
  ir::Graph& graph = out.graph;
  const ir::Monoid monoid = ir::monoid_of(fold);
  Expr needed = fold->speculatable && !ir::is_ragged(fold) ? graph.boolean(true) : where_reached(graph, kernel, fold);
  if (needed == nullptr || needs_the_kernel(needed)) return nullptr;
  // A condition that holds the fold counts only where it does not evaluate it.
  needed = ir::rewrite(graph, {&needed, 1},
                       [&](Expr node, ExprSpan) { return node == fold ? monoid.identity : nullptr; })[0];
  const ir::Monoid any = ir::primitive_monoid(graph, ir::Prim::bit_or, {&needed->type, 1}, 1);
  needed = narrow_folds(graph, fold_axes(graph, any, {&needed, 1}, kernel.domain, needed->axes & ~fold->axes),
                        Narrowing::by_data)[0];

  Exprs extents(fold->extents().begin(), fold->extents().end()), term = graph.parts(fold->operands[0]);
  if (ir::is_ragged(fold)) {
    extents[0] = graph.if_(needed, extents[0], graph.integer(0));
  } else {
    term = graph.parts(graph.if_(needed, fold->operands[0], monoid.identity));
  }
  return graph.tuple(out.store(graph.parts(graph.fold(monoid, extents, term)), kernel.domain));
}

void replace_node(ir::Graph& graph, ir::Kernel& kernel, Expr old, Expr replacement) {
  ir::rewrite(graph, kernel, [&](Expr node, ExprSpan) { return node == old ? replacement : nullptr; });
}

}  // namespace ricci::transform::ragged
