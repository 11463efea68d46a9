#include "ir/free_indices.hpp"

#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"

namespace ricci::ir {

Exprs free_indices(ExprSpan roots, unsigned level) {
  Exprs leaves;
  for (unsigned outer = 0; outer < level; ++outer) {
    for (const Expr node : postorder(roots, [&](Expr part) { return part->uses_level(outer); })) {
      if (node->op == Op::index) leaves.push_back(node);
    }
  }
  std::ranges::sort(leaves, {}, [](Expr leaf) { return std::pair(leaf->level, leaf->position); });
  return leaves;
}

Exprs replace_indices(Graph& graph, Exprs roots, ExprSpan indices, ExprSpan images) {
  for (std::size_t k = 0; k < indices.size();) {
    Binding binding{indices[k]->level};
    for (; k < indices.size() && indices[k]->level == binding.level; ++k) {
      binding.indices.resize(indices[k]->position + 1);
      binding.indices.back() = images[k];
    }
    roots = substitute(graph, roots, binding);
  }
  return roots;
}

}  // namespace ricci::ir
