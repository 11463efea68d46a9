#include "transform/grad/linear_systems.hpp"

#include <algorithm>

#include "ir/cycles.hpp"
#include "ir/linear_steps.hpp"

namespace ricci::transform::grad {
namespace {

using Unknowns = std::vector<std::size_t>;

ir::ScannedSteps steps_of_block(ir::Graph& graph, std::span<const Exprs> gains, const Unknowns& block, Exprs offsets) {
  ir::Type type = ir::Type::float32;
  for (const Expr offset : offsets) type = offset != nullptr && offset->type == ir::Type::float64 ? offset->type : type;
  const auto typed = [&](Expr value) { return value != nullptr ? graph.cast(value, type) : graph.real(0, type); };
  std::ranges::transform(offsets, offsets.begin(), typed);
  Exprs matrix, whole;
  const Expr restarts = by_arms(graph, gains[block[0]][block[0]]).vanishes;
  bool restart_together = true;
  for (const std::size_t row : block) {
    for (const std::size_t column : block) {
      const ArmedGain gain = by_arms(graph, gains[row][column]);
      restart_together = restart_together && (gain.vanishes == restarts || gain.value == nullptr);
      matrix.push_back(typed(gain.value));
      whole.push_back(typed(gains[row][column]));
    }
  }
  if (!restart_together) matrix = whole;
  const Expr flag = restart_together ? restarts : graph.boolean(false);
  if (block.size() == 1) return ir::over_ring(graph, {matrix, offsets, flag});
  if (block.size() == 2 && matrix[0] == matrix[3] && matrix[1] == graph.prim(ir::Prim::neg, {matrix[2]}))
    return ir::over_ring(graph, {{matrix[0], matrix[2]}, offsets, flag});
  // Such a state may be too long to keep in float64.
  ir::ScannedSteps steps = ir::over_ring(graph, {matrix, offsets, flag});
  steps.monoid.traits = {};
  return steps;
}

}  // namespace

ArmedGain by_arms(ir::Graph& graph, Expr gain, int depth) {
  constexpr int deepest = 6;
  if (gain == nullptr || gain == graph.real(0, gain->type)) return {nullptr, graph.boolean(true)};
  const Expr choice = gain->op == ir::Op::get ? gain->operands[0] : gain;
  if ((choice->op != ir::Op::where && choice->op != ir::Op::if_) || depth == deepest)
    return {gain, graph.boolean(false)};
  const auto arm = [&](std::size_t k) {
    return by_arms(graph, choice == gain ? choice->operands[k] : graph.get(choice->operands[k], gain->position),
                   depth + 1);
  };
  const ArmedGain a = arm(1), b = arm(2);
  const Expr only = a.value == nullptr || a.value == b.value ? b.value : b.value == nullptr ? a.value : gain;
  return {only == nullptr || only->speculatable ? only : gain, graph.if_(choice->operands[0], a.vanishes, b.vanishes)};
}

Exprs solve_recurrence(const Builder& out, const Extents& domain, std::size_t folded, std::span<const Exprs> gains,
                       ExprSpan offsets, Direction direction) {
  ir::Graph& graph = out.graph;
  Exprs found(offsets.size());
  const auto needs = [&](std::size_t row, std::size_t column) { return gains[row][column] != nullptr; };
  for (const Unknowns& block : ir::strong_components(gains.size(), needs)) {
    Exprs own;
    for (const std::size_t row : block) {
      Expr offset = offsets[row];
      for (std::size_t column = 0; column < found.size(); ++column) {
        const auto [gain, vanishes] = by_arms(graph, gains[row][column]);
        if (gain == nullptr || found[column] == nullptr) continue;
        const Expr product = graph.mul(graph.cast(gain, found[column]->type), found[column]);
        const Expr share = graph.if_(vanishes, graph.real(0, product->type), product);
        offset = offset != nullptr ? graph.add(offset, graph.cast(share, offset->type)) : share;
      }
      own.push_back(offset);
    }
    if (std::ranges::none_of(own, std::identity())) continue;
    const ir::ScannedSteps steps = steps_of_block(graph, gains, block, own);
    const Exprs states = store_scan(out, domain, folded, steps.monoid, steps.term, direction);
    for (std::size_t k = 0; k < block.size(); ++k) found[block[k]] = states[k];
  }
  return found;
}

}  // namespace ricci::transform::grad
