#include "transform/ragged/point_values.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Op;

std::int64_t largest_argument(const ir::Program& program) {
  std::int64_t largest = 1;
  for (const Array& input : program.inputs) largest = std::max(largest, input.size());
  return largest;
}

// The nodes that are safe at every point: whatever could fail in them, the kernel is sure to evaluate.
std::unordered_set<Expr> safe_nodes(const ir::Kernel& kernel) {
  const Exprs sure = unconditional_nodes(kernel);
  std::unordered_set<Expr> safe(sure.begin(), sure.end());
  for (const Expr node : ir::postorder(roots(kernel))) {
    const bool is_harmless = node->op == Op::load   ? node->proven
                             : node->op == Op::call ? node->callee->speculatable()
                                                    : node->op != Op::check && node->op != Op::while_;
    if (is_harmless && std::ranges::all_of(node->operands, [&](Expr operand) { return safe.contains(operand); }))
      safe.insert(node);
  }
  return safe;
}

// A load forgets an integer's range, which proves the subscripts that it goes into.
Expr within_range_of(ir::Graph& graph, Expr load, Expr value) {
  if (!is_integer(value->type)) return load;
  const auto end = [&](Int128 number) { return graph.constant(load->type, static_cast<ir::Bits>(number), true); };
  return graph.cast(
      graph.prim(ir::Prim::min, {graph.prim(ir::Prim::max, {load, end(value->range.low)}), end(value->range.high)}),
      value->type);
}

}  // namespace

// Gathers come first, so that the folds over features are plain. Whatever is made of those comes last.
void PointValues::store_for(const Builder& out, ir::Kernel& kernel, Expr exists) {
  const auto is_shared = [&](Expr node) {
    return ir::volume(restricted(kernel.domain, ~node->axes)) >= fewest_features;
  };
  if (ir::volume(std::span(kernel.domain).subspan(1)) < fewest_features && !contains(kernel, Op::fold)) return;
  store(out, kernel, exists, [](Expr node) { return node->axes == 1 && !holds_fold(node) && !node->speculatable; });
  store(out, kernel, exists, [&](Expr node) {
    return node->op == Op::get && node->operands[0]->op == Op::fold &&
           (node->axes == 1 || is_shared(node) || stored_.contains(node));
  });
  store(out, kernel, exists, [&](Expr node) {
    return stored_.contains(node) ||
           (is_float(node->type) && is_shared(node) && ir::operation_count({&node, 1}) > fewest_features);
  });
}

void PointValues::store(const Builder& out, ir::Kernel& kernel, Expr exists, FunctionRef<bool(Expr)> is_chosen) {
  ir::Graph& graph = out.graph;
  const std::unordered_set<Expr> safe = safe_nodes(kernel);
  const std::int64_t most_values = std::max(kernel.domain[0], most_growth * largest_argument(out.program));
  std::set<Expr> chosen;
  std::map<std::uint64_t, Exprs> fresh;  // by their axes
  ir::postorder(roots(std::as_const(kernel)), [&](Expr node) {
    const bool is_of_point = (node->axes & 1U) != 0 && node->free_levels == 1 && node->type < ir::Type::token &&
                             ir::volume(restricted(kernel.domain, node->axes)) <= most_values;
    if (!is_of_point || !safe.contains(node) || !is_chosen(node)) return true;
    if (chosen.insert(node).second && !stored_.contains(node)) fresh[node->axes].push_back(node);
    return false;
  });
  for (const auto& [axes, nodes] : fresh) {
    Exprs values;
    for (const Expr node : nodes) {
      const bool is_narrow = node->type == ir::Type::int64 && node->range.within(INT32_MIN, INT32_MAX);
      const Expr value = is_narrow ? graph.cast(node, ir::Type::int32) : node;
      values.push_back(value->speculatable ? value : graph.if_(exists, value, graph.integer(0, value->type)));
    }
    const Exprs loads = out.store(values, kernel.domain);
    for (std::size_t k = 0; k < nodes.size(); ++k) stored_[nodes[k]] = within_range_of(graph, loads[k], nodes[k]);
  }
  ir::rewrite(graph, kernel, [&](Expr node, ExprSpan) { return chosen.contains(node) ? stored_.at(node) : nullptr; });
}

void PointValues::forget(FunctionRef<bool(Expr)> is_stale) {
  std::erase_if(stored_, [&](const auto& entry) { return is_stale(entry.first); });
}

}  // namespace ricci::transform::ragged
