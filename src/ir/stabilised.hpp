// Monoids that keep exponentials from overflowing. A state is a peak `m` and then totals, each of which stands for
// itself times `exp(m)`. Two states combine at the greater peak, once the other's totals are rescaled by the weight of
// the gap. A schedule that finds the peak of many terms first needs one exponential for each and no comparison.
#pragma once

#include "base/function_ref.hpp"
#include "ir/graph.hpp"

namespace ricci::ir {

/// Its traits say `stabilised`. `exponential` makes a call, so that overrides reach it.
Monoid stabilised_monoid(Graph& graph, Reducer reducer, Type type, std::size_t totals, unsigned level,
                         FunctionRef<Expr(Expr)> exponential);

/// Whether its totals are plain sums of weighted terms, with no further meaning.
inline bool has_weighted_sums(const Monoid& monoid) {
  return monoid.traits.stabilised && monoid.traits.reducer == Reducer::custom;
}

/// The weight of a term that lies `gap` above the peak: the monoid's own exponential, with overrides applied.
Expr weight_of_gap(Graph& graph, const Monoid& monoid, Expr gap);

inline bool is_logsumexp(Expr node) {
  return node->op == Op::fold && node->traits.reducer == Reducer::logsumexp && node->parts.size() == 2;
}

/// Such a fold as a maximum and then sums. No total is ever rescaled, and the weights are the nodes that a gradient
/// has.
Expr peak_then_sum(Graph& graph, Expr fold);

/// What `combine` gives when `leader` has the greater peak: that peak, and the totals with `other`'s rescaled to it.
Exprs rescaled_into(Graph& graph, const Monoid& monoid, ExprSpan leader, ExprSpan other);

/// The tests in `combine` that hold when the left peak is the greater and is finite, for a back end that runs `combine`
/// itself. They are given as digests, which are equal across graphs.
std::vector<Digest> tests_of_finite_leader(const Monoid& monoid);

}  // namespace ricci::ir
