// Tiles are skipped by what a mask can be over a whole tile, and a number from an array, such as the start of a token's
// sequence, could be anything. Here it is clamped to the least and greatest in its block, which changes no value, and
// tells `schedule::interval_of` where to look.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {
namespace ragged {
namespace {

using ir::Op;
using ir::Prim;

// The integers from memory that a comparison between rows and columns is made of.
Exprs compared_loads(const ir::Kernel& kernel) {
  Exprs loads;
  for (const Expr test : ir::postorder(sink_term(kernel))) {
    if (test->op != Op::prim || !ir::is_comparison(test->prim) || !is_integer(test->operands[0]->type) ||
        !test->speculatable || test->free_levels != 1 || holds_fold(test))
      continue;
    ir::postorder(test->operands, [&](Expr node) {
      if (node->op == Op::load && is_integer(node->type) && node->axes != 0 && node->axes != test->axes)
        loads.push_back(node);
      return node->op != Op::load;
    });
  }
  return loads;
}

Expr clamped_to_block(const Builder& out, const Extents& domain, Expr load) {
  ir::Graph& graph = out.graph;
  const Extents own = restricted(domain, load->axes);
  const auto axis = static_cast<std::size_t>(std::ranges::max_element(own) - own.begin());
  if (own[axis] < shortest_blocked_axis) return load;
  Extents blocks = own;
  blocks[axis] = (own[axis] + block_length - 1) / block_length;
  const Expr length = graph.integer(block_length);
  Exprs images(domain.size());
  images[axis] = graph.prim(
      Prim::min, {graph.add(graph.mul(graph.index(0, axis, blocks[axis]), length), graph.index(1, 0, block_length)),
                  graph.size(own[axis] - 1)});
  const Expr term = ir::substitute(graph, load, {0, images});
  Exprs extremes;
  for (const Prim prim : {Prim::min, Prim::max})
    extremes.push_back(
        graph.get(graph.fold(ir::primitive_monoid(graph, prim, {&term->type, 1}, 1), {&length, 1}, {&term, 1}), 0));
  images[axis] = graph.prim(Prim::div, {graph.index(0, axis, own[axis]), length});
  extremes = ir::substitute(graph, out.store(extremes, blocks), {0, images});
  return graph.prim(Prim::min, {graph.prim(Prim::max, {load, extremes[0]}), extremes[1]});
}

}  // namespace
}  // namespace ragged

void bound_masks_by_blocks(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    std::map<ir::Expr, ir::Expr> clamped;
    for (const ir::Expr load : ir::is_tiled(kernel) ? ragged::compared_loads(kernel) : ir::Exprs()) {
      if (!clamped.contains(load)) clamped[load] = ragged::clamped_to_block({program, out}, kernel.domain, load);
    }
    if (!clamped.empty()) {
      rewrite(*program.graph, kernel,
              [&](ir::Expr node, ir::ExprSpan) { return clamped.contains(node) ? clamped.at(node) : nullptr; });
    }
    out.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform
