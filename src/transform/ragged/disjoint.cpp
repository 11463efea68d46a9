// A scatter to the elements of its own ranges, as in `w[k] := …` or the gradient of `v[k]`, brings each element one
// term if the ranges follow one another. That is tested at run time, and plain stores then do the work.
#include <algorithm>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

// The element where a row starts, along the axis of the targets that the ragged index walks; null if none does.
Expr start_of_row(ir::Graph& graph, const RaggedKernel& ragged) {
  const Exprs own = graph.indices(0, ragged.kernel.domain);
  const Exprs& subscripts = std::get<ir::Scatter>(ragged.kernel.sink).subscripts;
  for (std::size_t axis = ragged.axis + 1; axis < own.size(); ++axis) {
    if (std::ranges::count(subscripts, own[axis]) == 0) return nullptr;
  }
  for (const Expr subscript : subscripts) {
    ir::Linear form = ir::linear_form(subscript);
    form.add(ir::linear_form(own[ragged.axis]), -1);
    const Expr start = build(graph, form);
    if (start->axes >> ragged.axis == 0 && start->speculatable && start->range.within(0, ir::longest_ragged_range))
      return start;
  }
  return nullptr;
}

}  // namespace

Expr test_that_rows_are_apart(const Builder& out, const RaggedKernel& ragged, const ir::Segments& segments) {
  ir::Graph& graph = out.graph;
  const Expr start = ragged.axis == 1 ? start_of_row(graph, ragged) : nullptr;
  if (start == nullptr) return nullptr;
  const Expr pairs = graph.size(ragged.kernel.domain[0] - 1), row = graph.index(1, 0, pairs->integer());
  const Expr next = graph.add(row, graph.integer(1));
  const Expr gap = graph.sub(ir::substitute(graph, start, {0, {next}}), ir::substitute(graph, start, {0, {row}}));
  const Expr ends_in_time = graph.le(graph.sub(segments.start(next), segments.start(row)), gap);
  const ir::Monoid all = ir::primitive_monoid(graph, ir::Prim::bit_and, {&ends_in_time->type, 1}, 1);
  return out.store(graph.parts(graph.fold(all, {&pairs, 1}, {&ends_in_time, 1})), {}).front();
}

ir::Kernel as_stores(ir::Graph& graph, const ir::Kernel& kernel, ExprSpan old) {
  const auto& scatter = std::get<ir::Scatter>(kernel.sink);
  const Exprs totals = ir::append(graph, scatter.monoid, old, scatter.term);
  ir::Write write;
  for (std::size_t k = 0; k < totals.size(); ++k)
    write.assignments.push_back({scatter.targets[k], scatter.subscripts, totals[k], scatter.mask});
  return {kernel.domain, std::move(write), kernel.statements};
}

}  // namespace ricci::transform::ragged
