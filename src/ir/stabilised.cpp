#include "ir/stabilised.hpp"

#include <cmath>
#include <limits>

#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

// How `combine` compares two peaks. Nodes are hash-consed, so building this again gives the very nodes that it holds.
struct PeakTests {
  PeakTests(Graph& graph, Expr left, Expr right) : left_leads(graph.le(right, left)) {
    // With `abs`, a tie would lose its gradient.
    const Expr below_left = graph.sub(right, left);
    difference = graph.where(left_leads, below_left, graph.sub(left, right));
    is_number = graph.eq(difference, difference);
  }

  PeakTests(Graph& graph, const Monoid& monoid)
      : PeakTests(graph, graph.parameter(monoid.level, 0, monoid.identity->parts[0]),
                  graph.parameter(monoid.level, monoid.size(), monoid.identity->parts[0])) {}

  Expr left_leads, difference = nullptr, is_number = nullptr;
};

Exprs assuming(Graph& graph, ExprSpan roots, Expr test, Expr other_test = nullptr) {
  return rewrite(graph, roots, [&](Expr node, ExprSpan) {
    return node == test || node == other_test ? graph.boolean(true) : nullptr;
  });
}

}  // namespace

Monoid stabilised_monoid(Graph& graph, Reducer reducer, Type type, std::size_t totals, unsigned level,
                         FunctionRef<Expr(Expr)> exponential) {
  const std::vector<Type> types(1 + totals, type);
  const Exprs left = graph.parameters(level, types), right = graph.parameters(level, types, types.size());
  const PeakTests tests(graph, left[0], right[0]);
  // Equal infinities differ by 0 here, not by NaN.
  const Expr weight = exponential(graph.where(tests.is_number, tests.difference, graph.real(0, type)));
  // The total of a logsumexp leaves out the weight of the peak itself, 1, beside which a small term would be lost.
  const bool omits_peak = reducer == Reducer::logsumexp;
  Exprs identity(types.size(), graph.real(omits_peak ? -1 : 0, type)), combined(types.size());
  for (std::size_t k = 1; k < types.size(); ++k) {
    const Expr leading = graph.where(tests.left_leads, left[k], right[k]);
    const Expr other = graph.where(tests.left_leads, right[k], left[k]);
    combined[k] = graph.add(leading, graph.mul(omits_peak ? graph.add(other, graph.real(1, type)) : other, weight));
  }
  identity[0] = graph.real(-std::numeric_limits<double>::infinity(), type);
  combined[0] = graph.prim(Prim::max, {left[0], right[0]});
  const Expr operation = graph.tuple(combined);
  return {{reducer, true, false, true}, level, graph.tuple(identity), operation, operation};
}

Expr weight_of_gap(Graph& graph, const Monoid& monoid, Expr gap) {
  const PeakTests tests(graph, monoid);
  Monoid plain = monoid;
  plain.combine = assuming(graph, {&monoid.combine, 1}, tests.left_leads, tests.is_number).front();
  // Adding to -0 changes nothing, not even a zero's sign, so the sum folds away.
  Exprs empty(monoid.size(), graph.real(-0.0, gap->type));
  Exprs term(monoid.size(), graph.add(monoid.identity->operands[1], graph.real(1, gap->type)));
  empty[0] = graph.real(0, gap->type);
  term[0] = gap;
  return combine(graph, plain, empty, term)[1];
}

Expr peak_then_sum(Graph& graph, Expr fold) {
  const Type type = fold->parts[0];
  const auto fold_by = [&](Prim prim, unsigned level, Expr term) {
    return graph.get(graph.fold(primitive_monoid(graph, prim, {&type, 1}, level), fold->extents(), {&term, 1}), 0);
  };
  const ExprSpan term = fold->operands[0]->operands;
  const Expr peak = fold_by(Prim::max, fold->level, term[0]);
  const Expr infinity = graph.real(HUGE_VAL, type), is_empty = graph.eq(peak, graph.real(-HUGE_VAL, type));
  const Expr weight = weight_of_gap(graph, monoid_of(fold), graph.sub(term[0], graph.where(is_empty, infinity, peak)));
  // Terms at the peak are counted apart, so that taking 1 from the total rounds nothing away.
  const Expr at_peak = graph.eq(term[0], peak), count = graph.add(term[1], graph.real(1, type)),
             zero = graph.real(0, type);
  const Expr below = fold_by(Prim::add, fold->level, graph.where(at_peak, zero, graph.mul(weight, count)));
  const Expr peaks = fold_by(Prim::add, fold->level, graph.where(at_peak, count, zero));
  return graph.tuple(Exprs{peak, graph.add(below, graph.sub(peaks, graph.real(1, type)))});
}

Exprs rescaled_into(Graph& graph, const Monoid& monoid, ExprSpan leader, ExprSpan other) {
  const Exprs combined = combine(graph, monoid, leader, other);
  Exprs state = assuming(graph, combined, PeakTests(graph, leader[0], other[0]).left_leads);
  state[0] = leader[0];
  return state;
}

std::vector<Digest> tests_of_finite_leader(const Monoid& monoid) {
  Graph graph;
  const PeakTests tests(graph, monoid);
  return {tests.left_leads->digest, tests.is_number->digest};
}

}  // namespace ricci::ir
