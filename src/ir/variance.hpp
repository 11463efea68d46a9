// A variance in one pass, by Chan, Golub and LeVeque's rule for joining two samples.
//
// The state is (count, sum of squared deviations), and then (anchor, offset) for each real component of a term. Their
// sum is the mean. The anchor is one of the terms, so data far from 0 lose no digits to the mean's rounding.
#pragma once

#include "ir/monoid.hpp"

namespace ricci::ir {

inline constexpr std::size_t variance_count = 0, variance_squares = 1, variance_first_anchor = 2;

Monoid variance_monoid(Graph& graph, Type type, std::size_t components, unsigned level);
/// The state of one term.
Exprs variance_state(Graph& graph, ExprSpan components);
/// Divided by the count. NaN if there is no term, or one that is not finite.
Expr variance_of(Graph& graph, ExprSpan state);
/// The mean of `to` less that of `from`, in the component whose anchor is part `k`.
Expr gap_between_means(Graph& graph, ExprSpan from, ExprSpan to, std::size_t k);

}  // namespace ricci::ir
