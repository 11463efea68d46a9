// `cumsum` and the other running reductions, each as a Scan into a temporary. Fusion then moves its reader in.
#include <algorithm>
#include <bit>

#include "array/access.hpp"
#include "frontend/notation/vectors.hpp"
#include "ir/linear_steps.hpp"

namespace ricci::notation {
namespace {

// Where the rank stands among the axes of the temporary, so that it lies in the order in which it is read.
std::ptrdiff_t axis_of_rank(const Vectors& vectors) {
  if (vectors.rank->free_levels != 1) return std::ssize(vectors.row);
  const auto fastest = static_cast<std::uint32_t>(std::bit_width(vectors.rank->axes));
  return std::ranges::count_if(vectors.row,
                               [&](ir::Expr index) { return index->level == 0 && index->position < fastest; });
}

template <class T>
std::vector<T> with_inserted(std::vector<T> items, std::ptrdiff_t place, T item) {
  items.insert(items.begin() + place, item);
  return items;
}

}  // namespace

Value running_reduction(const Vectors& vectors, const Reducing* reducing, Symbols& symbols) {
  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  const trace::ValueType type = reducing->accumulator(trace::type_of(vectors.terms[0]));
  const trace::Reduction reduction(reducing->reducer, type, 1);
  const ir::Expr position = vectors.segments ? vectors.segments->position : vectors.position;
  const auto [monoid, term] = ir::with_restarts(graph, {reduction.monoid(), reduction.lift(vectors.terms[0])},
                                                vectors.segments ? graph.eq(position, graph.integer(0)) : nullptr);
  ir::Scan scan{vectors.folded, monoid, term, {}};
  ir::Exprs state = ir::append(graph, monoid, graph.parameters(0, monoid.identity->parts), term);
  state.resize(reduction.monoid().size());
  const Value total =
      reduction.finish(state, graph.add(graph.prim(ir::Prim::max, {position, graph.integer(0)}), graph.integer(1)));

  const std::ptrdiff_t axis = axis_of_rank(vectors);
  const Shape rows(std::span(vectors.domain).first(vectors.rows()));
  detail::Layout like;
  like.shape = with_inserted(rows, axis, vectors.ranks.extent);
  like.origin.resize(like.shape.size());
  const bool weak = type.weak && trace::is_number(total);
  const Array totals = symbols.make_array(weak ? trace::number_type(total.dtype(), true) : trace::type_of(total), like,
                                          Storage::unrounded);

  const ir::Expr first = graph.size(vectors.ranks.first), offset = graph.sub(vectors.position, first);
  const ir::Expr wanted =
      graph.both(graph.le(graph.integer(0), offset), graph.lt(offset, graph.size(vectors.ranks.extent)));
  symbols.assign(scan.assignments, totals, with_inserted(graph.indices(0, rows), axis, offset), total,
                 wanted->is_constant() ? nullptr : wanted);
  context.program.kernels.push_back({vectors.domain, std::move(scan)});
  return symbols.load(totals, with_inserted(vectors.row, axis, graph.sub(vectors.rank, first)));
}

}  // namespace ricci::notation
