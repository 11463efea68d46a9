#include "transform/ragged/points.hpp"

#include <map>

#include "ir/rewrite.hpp"

namespace ricci::transform::ragged {

using ir::Prim;

Exprs in_row(ir::Graph& graph, const Rows& rows, std::size_t count, Expr row) {
  Exprs indices = rows.indices(graph, row);
  indices.resize(count);
  for (Expr& index : indices) index = index != nullptr ? index : graph.integer(0);
  return indices;
}

Exprs at_point(ir::Graph& graph, const RaggedKernel& ragged, const Rows& rows, const ir::Segments& segments,
               const ir::Buffer* table) {
  const Extents& domain = ragged.kernel.domain;
  const Expr point = graph.index(0, 0, table->shape[0]), row = segments.row_in(table, point);
  Exprs images = in_row(graph, rows, ragged.axis, row);
  const Expr place = graph.prim(Prim::max, {graph.sub(point, segments.start(row)), graph.integer(0)});
  images.push_back(graph.prim(Prim::min, {place, graph.size(domain[ragged.axis] - 1)}));
  for (std::size_t axis = ragged.axis + 1; axis < domain.size(); ++axis)
    images.push_back(graph.index(0, axis - ragged.axis, domain[axis]));
  return images;
}

RaggedKernel back_in_rows(ir::Graph& graph, ir::Kernel flat, const RaggedKernel& ragged, const Exprs& images,
                          const ir::Segments& segments) {
  const Extents& domain = ragged.kernel.domain;
  const Exprs own = graph.indices(0, domain);
  const Expr start = segments.start(Rows(domain, (std::uint64_t{1} << ragged.axis) - 1).number(graph));
  const Expr capacity = graph.size(flat.domain[0]);
  const Expr first = graph.prim(Prim::min, {graph.prim(Prim::max, {start, graph.integer(0)}), capacity});
  std::map<Expr, Expr> back{{graph.index(0, 0, flat.domain[0]), graph.add(first, own[ragged.axis])}};
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (!images[axis]->is_constant()) back[images[axis]] = own[axis];
  }
  ir::rewrite(graph, flat, [&](Expr node, ExprSpan) { return back.contains(node) ? back.at(node) : nullptr; });
  flat.domain = domain;
  return {std::move(flat), ragged.axis, graph.prim(Prim::min, {ragged.length, graph.sub(capacity, first)})};
}

}  // namespace ricci::transform::ragged
