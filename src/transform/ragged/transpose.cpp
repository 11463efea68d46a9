// The gradient of a read under a range sums, for each element, over the rows whose ranges hold it. No comparison bounds
// those rows, so two scans find the first and the last. Where ranges are in order, all the rows between do hold it.
#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Prim;

// For each place, the greatest of the marks at it or before it; 0 if there is none. `place` and `mark` are in the index
// of a kernel over `rows`.
const ir::Buffer* greatest_up_to(const Builder& out, std::int64_t rows, std::int64_t places, Expr place, Expr mark,
                                 Expr mask) {
  ir::Graph& graph = out.graph;
  const ir::Monoid greatest = ir::primitive_monoid(graph, Prim::max, {&mark->type, 1}, 1);
  const ir::Buffer* const marks = out.program.buffer(out.program.add_temporary(int64, {places}));
  const ir::Buffer* const found = out.buffer_like(*marks);
  out.fill(marks->slot, {});
  out.add({{rows}, ir::Scatter{greatest, {mark}, {marks}, {place}, mask}});
  const Expr index = graph.index(0, 0, places), own = graph.load(marks, {&index, 1});
  out.add(
      {{places},
       ir::Scan{
           1, greatest, {own}, {{found, {index}, graph.prim(Prim::max, {graph.parameter(0, 0, own->type), own})}}}});
  return found;
}

Expr within_its_rows(const Builder& out, const Extents& domain, Expr fold) {
  ir::Graph& graph = out.graph;
  const std::int64_t rows = fold->extents()[0]->integer();
  const Expr row = graph.index(0, 0, rows), last_row = graph.size(rows - 1), one = graph.integer(1);
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (ir::volume(Extents{rows, domain[axis]}) < fewest_pairs_to_transpose) continue;
    const Expr index = graph.index(0, axis, domain[axis]), last = graph.size(domain[axis] - 1);
    const auto support = schedule::support_of(graph, fold->operands[0]->operands, fold->operands[1]->operands, index);
    if (!support || is_regular(*support)) continue;
    const Expr ends = graph.tuple(Exprs{support->first, support->end});
    if (!ends->speculatable || ends->axes != 0 || !ends->uses_level(fold->level)) continue;

    const Exprs own = ir::substitute(graph, ends->operands, {fold->level, {row}});
    const Expr has_points = graph.lt(own[0], own[1]);
    const ir::Buffer* const latest = greatest_up_to(out, rows, domain[axis], own[0], graph.add(row, one), has_points);
    // The same from the far end of both axes.
    const ir::Buffer* const earliest = greatest_up_to(out, rows, domain[axis], graph.sub(last, graph.sub(own[1], one)),
                                                      graph.add(graph.sub(last_row, row), one), has_points);
    const Expr other = ir::indices_of(graph, fold)[0];
    const Expr from_last = graph.load(earliest, Exprs{graph.sub(last, index)});
    const Expr inside =
        graph.both(graph.lt(other, graph.load(latest, {&index, 1})), graph.lt(graph.sub(last_row, other), from_last));
    return graph.fold(ir::monoid_of(fold), fold->extents(),
                      graph.parts(graph.if_(inside, fold->operands[0], fold->operands[1])));
  }
  return nullptr;
}

}  // namespace

void mask_transposed_ranges(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    for (const Expr fold : is_plain_write(kernel) ? standing_folds(kernel) : Exprs()) {
      if (fold->extents().size() != 1 || !has_fixed_extents(fold)) continue;
      if (const Expr masked = within_its_rows({program, out}, kernel.domain, fold))
        replace_node(*program.graph, kernel, fold, masked);
    }
    out.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform::ragged
