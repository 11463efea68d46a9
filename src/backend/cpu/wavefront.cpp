#include "backend/cpu/wavefront.hpp"

#include <algorithm>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cpu {
namespace {

// In a shorter wave, most vectors hold one of its ends.
constexpr std::int64_t fewest_vectors_in_wave = 4;

// Adds the comparisons that a condition joins. False unless each changes at most once along the axis.
bool find_ends(ir::Expr condition, std::size_t axis, ir::Exprs& ends) {
  if (condition->is(ir::Prim::bit_and))
    return find_ends(condition->operands[0], axis, ends) && find_ends(condition->operands[1], axis, ends);
  ends.push_back(condition);
  const auto is_linear = [&](ir::Expr side) {
    return side->type == ir::Type::int64 && (ir::linear_form(side).irregular_axes() >> axis & 1U) == 0 &&
           side->range.within(INT64_MIN / 4, INT64_MAX / 4);
  };
  return (condition->is(ir::Prim::lt) || condition->is(ir::Prim::le)) &&
         std::ranges::all_of(condition->operands, is_linear);
}

}  // namespace

void test_whole_vectors(const schedule::Recurrence& recurrence, ir::Kernel& stage, int lanes) {
  ir::Graph& graph = *recurrence.graph;
  const std::size_t axis = stage.domain.size() - 1, counter = recurrence.first_own_axis() - 1;
  if (axis == counter || stage.domain[axis] < fewest_vectors_in_wave * lanes || ir::contains(stage, ir::Op::fold))
    return;
  ir::Exprs values, ends;
  for (const ir::Assignment& one : *ir::assignments(stage)) values.push_back(one.value);
  const ir::Exprs sure = ir::unconditional_nodes(stage);
  const auto choice = std::ranges::find_if(sure, [&](ir::Expr node) {
    if (node->op != ir::Op::if_ || !node->operands[1]->contains(ir::Op::load)) return false;
    const ir::Expr condition = node->operands[0];
    ends.clear();
    return (condition->axes >> axis & condition->axes >> counter & 1U) != 0 && !condition->contains(ir::Op::load) &&
           condition->speculatable && find_ends(condition, axis, ends);
  });
  if (choice == sure.end()) return;

  const ir::Expr first = graph.index(0, axis + 1, stage.domain[axis]);
  const auto at_lane = [&](ir::Expr end, int lane) {
    ir::Binding binding{0, ir::Exprs(axis + 1)};
    binding.indices[axis] = graph.add(first, graph.integer(lane));
    return ir::substitute(graph, end, binding);
  };
  ir::Expr inside = graph.boolean(true), outside = graph.boolean(false);
  for (const ir::Expr end : ends) {
    inside = graph.both(inside, graph.both(at_lane(end, 0), at_lane(end, lanes - 1)));
    outside = graph.either(outside, graph.negation(graph.either(at_lane(end, 0), at_lane(end, lanes - 1))));
  }
  const auto given = [&](bool holds) {
    return graph.tuple(ir::rewrite(graph, values, [&](ir::Expr node, ir::ExprSpan) {
      return node == (*choice)->operands[0] ? graph.boolean(holds) : nullptr;
    }));
  };
  values = graph.parts(graph.if_(inside, given(true), graph.if_(outside, given(false), graph.tuple(values))));
  for (std::size_t k = 0; k < values.size(); ++k) (*ir::assignments(stage))[k].value = values[k];
}

}  // namespace ricci::backend::cpu
