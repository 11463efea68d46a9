#include "ir/variance.hpp"

#include <limits>

#include "ir/graph.hpp"
#include "ir/zeros.hpp"

namespace ricci::ir {

Expr gap_between_means(Graph& graph, ExprSpan from, ExprSpan to, std::size_t k) {
  return graph.add(graph.sub(to[k], from[k]), graph.sub(to[k + 1], from[k + 1]));
}

Monoid variance_monoid(Graph& graph, Type type, std::size_t components, unsigned level) {
  const std::vector<Type> types(variance_first_anchor + 2 * components, type);
  Exprs left = graph.parameters(level, types);
  const Exprs right = graph.parameters(level, types, types.size());
  const Expr zero = graph.real(0, type), one = graph.real(1, type);
  const Expr count = graph.add(left[variance_count], right[variance_count]);
  const Expr share = graph.prim(Prim::div, {right[variance_count], graph.where(graph.lt(count, one), one, count)});
  Exprs joined{count, graph.add(left[variance_squares], right[variance_squares])};
  for (std::size_t k = variance_first_anchor; k < types.size(); k += 2) {
    left[k] = graph.where(graph.eq(left[variance_count], zero), right[k], left[k]);
    const Expr gap = gap_between_means(graph, left, right, k), step = graph.mul(gap, share);
    joined[variance_squares] =
        graph.add(joined[variance_squares], graph.mul(graph.mul(step, left[variance_count]), gap));
    joined.push_back(left[k]);
    joined.push_back(graph.add(left[k + 1], step));
  }
  const Expr operation = graph.tuple(joined);
  return {{Reducer::variance, true, false}, level, graph.tuple(Exprs(types.size(), zero)), operation, operation};
}

Exprs variance_state(Graph& graph, ExprSpan components) {
  const Expr zero = graph.real(0, components[0]->type);
  Exprs state{graph.real(1, zero->type), zero};
  for (const Expr component : components) {
    state.push_back(component);
    state.push_back(zero);
  }
  return state;
}

Expr variance_of(Graph& graph, ExprSpan state) {
  Expr variance = graph.prim(Prim::div, {state[variance_squares], state[variance_count]});
  const Expr nan = graph.real(std::numeric_limits<double>::quiet_NaN(), variance->type);
  for (std::size_t k = variance_first_anchor; k < state.size(); k += 2)
    variance = graph.where(is_not_finite(graph, graph.add(state[k], state[k + 1])), nan, variance);
  return variance;
}

}  // namespace ricci::ir
