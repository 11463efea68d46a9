#include "ir/cost.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/work.hpp"

namespace ricci::ir {
namespace {

constexpr double guessed_trips = 32;

}  // namespace

double trip_count(Expr fold) {
  double trips = 1;
  for (const Expr extent : fold->extents()) {
    trips *= extent->is_constant() ? static_cast<double>(extent->integer())
                                   : std::max(typical_value(extent).value_or(0), guessed_trips);
  }
  return trips;
}

std::unordered_map<Expr, double> evaluation_counts(ExprSpan roots) {
  const Exprs order = postorder(roots);
  // For each node, how often each level that it uses is bound anew; entry 0 is the roots' one evaluation.
  std::unordered_map<Expr, std::vector<double>> bindings(order.size());
  std::unordered_map<Expr, double> counts(order.size());
  for (auto user = order.rbegin(); user != order.rend(); ++user) {
    const Expr node = *user;
    std::vector<double> levels = std::move(bindings[node]);
    levels.resize(std::max<std::size_t>(std::bit_width(node->free_levels), 1), 1.0);
    const double count = counts[node] = levels.back();
    if (node->op == Op::fold || node->op == Op::while_) {
      levels.resize(node->level + 1U, 1.0);
      levels.back() = count * (node->op == Op::fold ? trip_count(node) : guessed_trips);
    }
    for (std::size_t k = 0; k < node->operands.size(); ++k) {
      if (node->operands[k]->free_levels <= 1 || (node->op == Op::fold && k == 2)) continue;
      std::vector<double>& known = bindings[node->operands[k]];
      known.resize(std::max(known.size(), levels.size()), 1.0);
      for (std::size_t level = 0; level < levels.size(); ++level) known[level] = std::max(known[level], levels[level]);
    }
  }
  return counts;
}

double operation_count(ExprSpan roots) {
  const auto counts = evaluation_counts(roots);
  double total = 0;
  for (const Expr node : postorder(roots)) total += counts.at(node) * weight(*node);
  return total;
}

}  // namespace ricci::ir
