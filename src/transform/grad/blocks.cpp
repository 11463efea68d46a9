// Sums whose terms hold inner sums, run a block of rows at a time.
#include <algorithm>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "transform/grad/sums.hpp"

namespace ricci::transform::grad {
namespace {

constexpr std::int64_t fewest_repeats = 4, fewest_blocks = 8, ample_block = 1 << 22;

bool holds_long_inner_sum(Expr value) {
  const Exprs nodes = ir::postorder({&value, 1}, [](Expr node) { return node->contains(ir::Op::fold); });
  return std::ranges::any_of(nodes, [](Expr node) {
    return node->op == ir::Op::fold && node->uses_level(1) && node->axes != 0 &&
           ir::trip_count(node) > longest_short_sum;
  });
}

/// The greatest parts of a sum's terms that hold inner sums and that several points share.
Exprs repeated_parts(const Extents& domain, Expr sum) {
  Exprs parts;
  std::uint64_t axes = 0;
  ir::postorder(sum->operands[0]->operands, [&](Expr node) {
    if (!node->contains(ir::Op::fold) || !node->uses_level(1)) return false;
    const bool is_shared = node->type != ir::Type::tuple && node->speculatable &&
                           ir::volume(restricted(domain, sum->axes & ~(axes | node->axes))) >= fewest_repeats;
    if (!is_shared) return node->op != ir::Op::fold && node->op != ir::Op::while_;
    if (holds_long_inner_sum(node)) {
      parts.push_back(node);
      axes |= node->axes;
    }
    return false;
  });
  return parts;
}

}  // namespace

bool repeats_inner_sums(const Extents& domain, Expr sum) {
  return domain.size() + sum->extents().size() <= 64 && !repeated_parts(domain, sum).empty();
}

Run in_blocks(ir::Program& program, ir::Kernel kernel, Expr sum, std::int64_t budget) {
  ir::Graph& graph = *program.graph;
  const Exprs parts = repeated_parts(kernel.domain, sum);
  const std::size_t rank = kernel.domain.size();
  Extents pairs = restricted(kernel.domain, axes_of(parts));
  const auto axis = static_cast<std::size_t>(std::ranges::max_element(pairs) - pairs.begin());
  const std::int64_t all_rows = std::exchange(pairs[axis], 1);
  for (const Expr extent : sum->extents()) pairs.push_back(extent->integer());
  const std::int64_t row = ir::volume(pairs);
  const std::int64_t most_rows =
      std::max({budget / row, std::min(ample_block / row, all_rows / fewest_blocks), std::int64_t{1}});
  const std::int64_t steps = (all_rows + most_rows - 1) / most_rows, rows = (all_rows + steps - 1) / steps;
  pairs[axis] = rows;

  // The last block may repeat some rows of the one before.
  const Expr first =
      graph.prim(ir::Prim::min, {graph.mul(graph.step(steps), graph.size(rows)), graph.size(all_rows - rows)});
  Exprs in_block = graph.indices(0, kernel.domain);
  in_block[axis] = graph.add(graph.index(0, axis, rows), first);
  const Exprs pair = graph.indices(0, pairs);
  const Exprs summed(pair.begin() + static_cast<std::ptrdiff_t>(rank), pair.end());

  Run run{{}, steps};
  const Stream out(program, run.kernels);
  const Exprs stored =
      out.store(ir::substitute(graph, ir::substitute(graph, parts, {0, in_block}), {1, summed}), pairs);
  ir::Binding back{0, Exprs(rank)};
  for (std::size_t k = rank; k < pairs.size(); ++k) back.indices.push_back(graph.index(1, k - rank, pairs[k]));
  const Exprs loads = ir::substitute(graph, stored, back);

  const Expr own_row = graph.index(0, axis, all_rows);
  ir::rewrite(graph, kernel, [&](Expr node, ExprSpan) -> Expr {
    const auto part = std::ranges::find(parts, node);
    if (part != parts.end()) return loads[static_cast<std::size_t>(part - parts.begin())];
    return node == own_row ? in_block[axis] : nullptr;
  });
  kernel.domain[axis] = rows;
  out.add(std::move(kernel));
  return run;
}

}  // namespace ricci::transform::grad
