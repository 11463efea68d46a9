#include "reach.hpp"

#include <unordered_map>

#include "ir/range.hpp"

namespace ricci::mpi {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

ir::Range held_within(ir::Range range, ir::Range bounds) {
  return {std::clamp(range.low, bounds.low, bounds.high), std::clamp(range.high, bounds.low, bounds.high)};
}

// It leaves out what a failed check falls back on, since nothing that is computed from that is kept.
ir::Range narrow_range(Expr node, std::span<const ir::Range> operands) {
  if (node->op == Op::check) return operands[1];
  const bool decided = (node->op == Op::where || node->op == Op::if_) && operands[0].low == operands[0].high;
  return decided ? operands[operands[0].low != 0 ? 1 : 2] : ir::derive_range(*node, operands);
}

}  // namespace

Share reach(Expr load, std::size_t axis, Expr index, Share share) {
  const Expr subscript = load->subscripts()[axis];
  std::unordered_map<Expr, ir::Range> ranges;
  const auto range_of = [&](Expr node) {
    if (node == index) return ir::Range{share.first, share.end - 1};
    const auto found = ranges.find(node);
    return found != ranges.end() ? found->second : node->range;
  };
  const auto is_arithmetic = [](Expr node) {
    const Op op = node->op;
    return (ir::is_integer(node->type) || node->type == ir::Type::boolean) &&
           (op == Op::prim || op == Op::cast || op == Op::where || op == Op::if_ || op == Op::check);
  };
  for (const Expr node : ir::postorder({&subscript, 1}, is_arithmetic)) {
    std::vector<ir::Range> operands;
    for (const Expr operand : node->operands) operands.push_back(range_of(operand));
    ranges[node] = held_within(narrow_range(node, operands), node->range);
  }
  const ir::Range read = held_within(range_of(subscript), {0, load->buffer->shape[axis] - 1});
  return {static_cast<std::int64_t>(read.low), static_cast<std::int64_t>(read.high) + 1};
}

Box reach(Expr load) {
  Box box;
  for (std::size_t axis = 0; axis < load->subscripts().size(); ++axis) {
    const Share read = reach(load, axis);
    box.first.push_back(read.first);
    box.extent.push_back(read.size());
  }
  return box;
}

std::optional<Exprs> free_indices(Expr value) {
  constexpr std::size_t most_axes = 64;
  Exprs free;
  for (const Expr leaf : ir::postorder({&value, 1})) {
    if ((leaf->op != Op::index && leaf->op != Op::parameter) || !value->uses_level(leaf->level)) continue;
    const auto same_place = [&](Expr known) {
      return known->level == leaf->level && known->position == leaf->position;
    };
    if (leaf->op == Op::parameter || leaf->bits == 0 || std::ranges::any_of(free, same_place)) return std::nullopt;
    free.push_back(leaf);
  }
  std::ranges::sort(free, {}, [](Expr index) { return std::pair(index->level, index->position); });
  return free.size() <= most_axes ? std::optional(free) : std::nullopt;
}

Shape extents_of(ir::ExprSpan indices) {
  Shape extents;
  for (const Expr index : indices) extents.push_back(static_cast<std::int64_t>(index->bits));
  return extents;
}

// The kernel's own indices go first, or the new ones would be taken for them.
Expr lifted(ir::Graph& graph, Expr value, ir::ExprSpan free) {
  const Exprs axes = graph.indices(0, extents_of(free));
  for (std::size_t k = 0; k < free.size();) {
    ir::Binding binding{free[k]->level};
    for (; k < free.size() && free[k]->level == binding.level; ++k) {
      binding.indices.resize(free[k]->position + 1);
      binding.indices.back() = axes[k];
    }
    value = ir::substitute(graph, value, binding);
  }
  return value;
}

ir::Binding narrowing(ir::Graph& graph, unsigned level, std::size_t position, Share share) {
  ir::Binding binding{level, Exprs(position + 1)};
  binding.indices[position] = graph.add(graph.index(level, position, share.size()), graph.size(share.first));
  return binding;
}

Expr lies_in(ir::Graph& graph, Expr position, Share share) {
  return graph.both(graph.le(graph.size(share.first), position), graph.lt(position, graph.size(share.end)));
}

Expr also(ir::Graph& graph, Expr mask, Expr condition) {
  return mask != nullptr ? graph.if_(mask, condition, graph.boolean(false)) : condition;
}

Expr clamped(ir::Graph& graph, Expr position, std::int64_t extent) {
  const Expr last = graph.size(std::max<std::int64_t>(extent - 1, 0));
  return graph.prim(ir::Prim::min, {graph.prim(ir::Prim::max, {position, graph.integer(0)}), last});
}

}  // namespace ricci::mpi
