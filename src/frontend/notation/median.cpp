#include "frontend/notation/median.hpp"

#include <cmath>

#include "frontend/notation/vectors.hpp"
#include "ir/order.hpp"

namespace ricci::notation {
namespace {

using ir::Expr;
using ir::Exprs;

Expr median_key(const Value& term) {
  const trace::ValueType type = trace::type_of(term);
  if (!type.is_number() || is_complex(type.dtype))
    fail(ErrorKind::type, "median needs real numbers, which have an order, not a {}", to_string(type));
  return trace::flatten(term).front();
}

const ir::Buffer* new_buffer(ir::Type type, const Shape& shape) {
  ir::Program& program = trace::Context::current().program;
  return program.buffer(program.add_temporary(ir::dtype_of(type), shape));
}

// From the middle two terms, which are one term if `is_odd`.
Value middle_of(const Value& term, Expr low, Expr high, Expr is_odd, Expr is_nan) {
  ir::Graph& graph = trace::Context::current().graph;
  const trace::ValueType type = trace::number_type(is_float(term.dtype()) ? term.dtype() : float64, term.is_weak());
  const ir::Type real = trace::node_type(type.dtype);
  const Expr a = graph.cast(low, real), b = graph.cast(high, real);
  const Expr middle =
      graph.where(is_odd, a, graph.prim(ir::Prim::mul_rounded, {graph.add(a, b), graph.real(0.5, real)}));
  return trace::wrap(type, Exprs{graph.where(is_nan, graph.real(NAN, real), middle)});
}

// A fold of its own, since to ask a Sort for its last rank too would rule out a selection.
Expr holds_nan(const Vectors& vectors, Expr key) {
  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  if (!ir::is_float(key->type)) return graph.boolean(false);
  const Shape rows(std::span(vectors.domain).first(vectors.rows()));
  Exprs indices(rows.size()), extents;
  for (const std::int64_t extent : std::span(vectors.domain).last(vectors.folded)) {
    indices.push_back(graph.index(1, extents.size(), extent));
    extents.push_back(graph.size(extent));
  }
  Expr any = ir::substitute(graph, graph.ne(key, key), {0, indices});
  if (!extents.empty())
    any =
        graph.get(graph.fold(ir::primitive_monoid(graph, ir::Prim::bit_or, {&any->type, 1}, 1), extents, {&any, 1}), 0);
  const ir::Buffer* const flags = new_buffer(any->type, rows);
  context.program.kernels.push_back({rows, ir::Write{{{flags, graph.indices(0, rows), any}}}});
  return graph.load(flags, vectors.row);
}

// Of the `count` sorted values from `start` on, among which NaN comes last.
Value median_of_run(const Value& term, const ir::Buffer* values, Expr start, Expr count) {
  ir::Graph& graph = trace::Context::current().graph;
  const auto value = [&](Expr offset) {
    return graph.load(values, Exprs{known_below(graph, graph.add(start, offset), values->shape[0])});
  };
  const Expr one = graph.integer(1), last = graph.sub(count, one);
  const auto half = [&](Expr number) { return graph.prim(ir::Prim::shr, {number, one}); };
  return middle_of(term, value(half(last)), value(half(count)), graph.eq(half(last), half(count)),
                   graph.either(graph.lt(count, one), graph.ne(value(last), value(last))));
}

Value median_of_segments(const Vectors& vectors) {
  trace::Context& context = trace::Context::current();
  const Exprs keys{vectors.segments->number, median_key(vectors.terms[0])};
  const ir::Buffer* const values = new_buffer(keys[1]->type, vectors.domain);
  const ir::Assignment in_order{values, {rank_parameter(context.graph)}, key_parameters(context.graph, keys)[1]};
  context.program.kernels.push_back({vectors.domain, ir::Sort{1, keys, 0, vectors.length, {in_order}}});
  return median_of_run(vectors.terms[0], values, vectors.segments->start, vectors.segments->length);
}

Value median_of_rows(const Vectors& vectors) {
  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  const Expr key = median_key(vectors.terms[0]), is_nan = holds_nan(vectors, key);
  const std::int64_t count = 2 - vectors.length % 2;
  Shape shape(std::span(vectors.domain).first(vectors.rows()));
  shape.push_back(count);
  const ir::Buffer* const middles = new_buffer(key->type, shape);
  Exprs place = graph.indices(0, shape);
  place.back() = rank_parameter(graph);
  context.program.kernels.push_back(
      {vectors.domain, ir::Sort{vectors.folded,
                                {key},
                                (vectors.length - 1) / 2,
                                count,
                                {{middles, place, key_parameters(graph, {&key, 1})[0]}}}});
  const auto middle = [&](std::int64_t rank) {
    Exprs subscripts = vectors.row;
    subscripts.push_back(graph.integer(rank));
    return graph.load(middles, subscripts);
  };
  return middle_of(vectors.terms[0], middle(0), middle(count - 1), graph.boolean(count == 1), is_nan);
}

}  // namespace

bool is_median(std::string_view name) { return name == "median" && !trace::find_reducer(name); }

Value Evaluator::median(const Reducing& reducing, const Node& body, const IndexIds& over) {
  const std::size_t kernels = context_.program.kernels.size();
  const Vectors terms = vectors(reducing.name, reducing.place, {&body, 1}, over, nullptr);
  const Value result = at(reducing.place, [&] {
    if (terms.segments) return median_of_segments(terms);
    if (!any_empty(over)) return median_of_rows(terms);
    const Expr key = median_key(terms.terms[0]);
    return middle_of(terms.terms[0], key, key, graph_.boolean(true), graph_.boolean(true));
  });
  if (only_for_type_) context_.program.kernels.resize(kernels);
  return result;
}

// One Sort of all the terms, by bin and then by value. Points that are masked come after the last bin.
Value median_of_bin(const ScatteredTerms& terms, ir::ExprSpan bin, Expr count) {
  trace::Context& context = trace::Context::current();
  ir::Graph& graph = context.graph;
  const std::int64_t points = ir::volume(terms.points.domain);
  Exprs keys{flat_position(graph, terms.shape, terms.bin), median_key(terms.term)};
  if (const Expr mask = terms.points.mask) {
    keys = {graph.if_(mask, keys[0], graph.size(ir::volume(terms.shape))),
            graph.if_(mask, keys[1], graph.integer(0, keys[1]->type))};
  }
  const ir::Buffer *const bins = new_buffer(keys[0]->type, {points}), *const values =
                                                                          new_buffer(keys[1]->type, {points});
  const Exprs rank{rank_parameter(graph)}, sorted = key_parameters(graph, keys);
  context.program.kernels.push_back(
      {terms.points.domain,
       ir::Sort{terms.points.domain.size(), keys, 0, points, {{bins, rank, sorted[0]}, {values, rank, sorted[1]}}}});

  const Expr own = flat_position(graph, terms.shape, bin);
  const Expr start = partition_point(graph, 1, graph.size(points), [&](Expr position) {
    return graph.lt(graph.load(bins, Exprs{known_below(graph, position, points)}), own);
  });
  return median_of_run(terms.term, values, start, count);
}

}  // namespace ricci::notation
