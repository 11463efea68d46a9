// Each operator is a Sort into a temporary, which the statement then reads. Fusion moves that reader in.
#include "frontend/notation/order.hpp"

#include <cmath>

#include "array/access.hpp"
#include "frontend/trace/keys.hpp"
#include "frontend/trace/library.hpp"
#include "ir/order.hpp"

namespace ricci::notation {
namespace {

ir::Exprs followed_by(ir::Exprs subscripts, ir::Expr last) {
  subscripts.push_back(last);
  return subscripts;
}

ir::Exprs keys_of_terms(const Vectors& vectors) {
  ir::Exprs keys;
  if (vectors.segments) keys.push_back(vectors.segments->number);
  for (const Value& term : vectors.terms)
    std::ranges::copy(trace::keys_of(term, trace::type_of(term), vectors.name), std::back_inserter(keys));
  return keys;
}

// Adds the Sort that stores `chosen` for each of the ranks, and gives the array that it fills.
Array store_ranks(const Vectors& vectors, ir::Exprs keys, Interval ranks, const Value& chosen, Symbols& symbols) {
  trace::Context& context = trace::Context::current();
  const Shape rows(std::span(vectors.domain).first(vectors.rows()));
  detail::Layout like;
  like.shape = rows;
  like.shape.push_back(ranks.extent);
  like.origin.resize(like.shape.size());
  const trace::ValueType type = trace::type_of(chosen);
  const bool weak = type.weak && type.is_number();
  const Array stored = symbols.make_array(weak ? trace::number_type(type.dtype, true) : trace::strengthen(type), like,
                                          Storage::unrounded);
  ir::Sort sort{vectors.folded, std::move(keys), ranks.first, ranks.extent, {}};
  symbols.assign(sort.assignments, stored, followed_by(context.graph.indices(0, rows), rank_parameter(context.graph)),
                 chosen);
  context.program.kernels.push_back({vectors.domain, std::move(sort)});
  return stored;
}

Value load_rank(const Vectors& vectors, const Array& stored, Symbols& symbols) {
  ir::Graph& graph = trace::Context::current().graph;
  return symbols.load(stored, followed_by(vectors.row, graph.sub(vectors.rank, graph.size(vectors.ranks.first))));
}

}  // namespace

Value sorted_term(const Vectors& vectors, const Reducing* /*reducing*/, Symbols& symbols) {
  const ir::Exprs keys = keys_of_terms(vectors);
  const ir::Exprs sorted = key_parameters(trace::Context::current().graph, keys);
  const Value chosen =
      trace::wrap(trace::type_of(vectors.terms[0]), std::span(sorted).subspan(vectors.segments ? 1 : 0));
  return load_rank(vectors, store_ranks(vectors, keys, vectors.ranks, chosen, symbols), symbols);
}

Value sorted_label(const Vectors& vectors, const Reducing* /*reducing*/, Symbols& symbols) {
  return load_rank(vectors,
                   store_ranks(vectors, keys_of_terms(vectors), vectors.ranks, trace::wrap(vectors.label), symbols),
                   symbols);
}

bool is_search(Symbols& symbols, const Node& call) {
  return call.is(Node::Kind::call) && call.name == "searchsorted" && symbols.peek(call.name) == nullptr &&
         symbols.function(call.name) == nullptr && !trace::is_function(call.name);
}

const Array& searched_vector(const Analysis& analysis, const Node& call) {
  if (call.children.size() != 2 ||
      !(call.children[0].is(Node::Kind::name) || call.children[0].is(Node::Kind::argument)))
    analysis.fail(ErrorKind::type, {call.place},
                  "searchsorted takes a vector's name and a value, as in searchsorted(a, v[i])");
  const Node& name = call.children[0];
  const Variable& variable = analysis.require_array(name);
  if (variable.kind != Variable::Kind::array || variable.arrays[0].rank() != 1)
    analysis.fail(ErrorKind::shape, {name.place}, "searchsorted looks in a vector, and {} is not one", name.name);
  return variable.arrays[0];
}

Value search_sorted(Symbols& symbols, const Array& vector, const Value& wanted) {
  ir::Graph& graph = trace::Context::current().graph;
  const std::int64_t length = vector.shape()[0];
  const trace::ValueType type = trace::promote(trace::element_type(vector), trace::type_of(wanted));
  const ir::Exprs keys = trace::keys_of(wanted, type, "searchsorted");
  const ir::Expr found = partition_point(graph, ir::level_above(keys), graph.size(length), [&](ir::Expr position) {
    const Value element = symbols.load(vector, ir::Exprs{known_below(graph, position, length)});
    return keys_precede(graph, trace::flatten(element, type), keys);
  });
  return trace::wrap(graph.add(known_below(graph, found, length + 1), graph.size(vector.origin()[0])));
}

}  // namespace ricci::notation
