#include "backend/cpu/plan/panels.hpp"

#include <algorithm>
#include <set>

namespace ricci::backend::cpu {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::size_t most_panels = 16;

bool uses_axis(Expr node, std::size_t axis) { return (node->axes >> axis & 1U) != 0; }
bool is_scalar(Expr node) { return node->type < ir::Type::token; }

// Visits nodes from the roots down, each once for every fold that it is directly in, while `visit` asks for operands.
// It keeps out of arms and while loops, and goes into the terms of folds only `folds_deep` times.
void descend(ir::ExprSpan roots, int folds_deep, FunctionRef<bool(Expr node, Expr fold)> visit) {
  std::vector<std::pair<Expr, Expr>> waiting;
  std::set<std::pair<Expr, Expr>> seen;
  for (const Expr root : roots) waiting.emplace_back(root, nullptr);
  while (!waiting.empty()) {
    const auto [node, fold] = waiting.back();
    waiting.pop_back();
    if (!seen.emplace(node, fold).second || !visit(node, fold) || node->op == Op::while_) continue;
    if (node->op == Op::fold) {
      if (fold == nullptr && folds_deep > 0) waiting.emplace_back(node->operands[0], node);
      continue;
    }
    const bool lazy = node->op == Op::if_ && !node->speculatable;
    for (const Expr operand : lazy ? node->operands.first(1) : node->operands) waiting.emplace_back(operand, fold);
  }
}

bool has_fixed_extents(Expr fold) {
  return std::all_of(fold->extents().begin(), fold->extents().end(), [](Expr extent) {
    return extent->type == ir::Type::int64 && (extent->is_constant() || extent->op == Op::argument);
  });
}

}  // namespace

std::vector<Panel> find_panels(ir::ExprSpan roots, std::size_t along, std::uint64_t reuse) {
  std::vector<Panel> panels;
  bool ambiguous = false;
  descend(roots, 1, [&](Expr node, Expr fold) {
    if (!node->contains(Op::load) || !uses_axis(node, along)) return false;
    // Integers stay narrow in a panel, where a multiplication can still see that they are.
    const bool widens =
        node->op == Op::cast && is_integer(node->type) && size_of(node->type) > size_of(node->operands[0]->type);
    if ((node->axes & reuse) != 0 || !node->speculatable || !is_scalar(node) || widens) return true;
    const Panel panel{node, fold != nullptr && node->uses_level(fold->level) ? fold : nullptr};
    if (panel.fold != nullptr && !has_fixed_extents(fold)) {
      ambiguous = true;
      return false;
    }
    const auto same = std::find_if(panels.begin(), panels.end(), [&](const Panel& p) { return p.value == node; });
    if (same == panels.end()) {
      panels.push_back(panel);
    } else if (panel.fold != same->fold) {
      ambiguous = ambiguous || !std::ranges::equal(panel.fold->extents(), same->fold->extents());
    }
    return panels.size() <= most_panels;
  });
  return ambiguous || panels.size() > most_panels ? std::vector<Panel>{} : panels;
}

ir::Exprs find_row_work(ir::ExprSpan roots, std::size_t column) {
  ir::Exprs found;
  descend(roots, 0, [&](Expr node, Expr /*fold*/) {
    if (!node->contains(Op::fold)) return false;
    if (uses_axis(node, column) || !is_scalar(node)) return true;
    found.push_back(node);
    return false;
  });
  return found;
}

ir::Exprs hot_roots(const ir::Kernel& kernel) {
  const auto* reduce = std::get_if<ir::Reduce>(&kernel.sink);
  return reduce != nullptr ? reduce->term : ir::roots(kernel);
}

}  // namespace ricci::backend::cpu
