#include "transform/grad/reducers.hpp"

#include <limits>

#include "ir/products.hpp"
#include "ir/tangent.hpp"
#include "ir/variance.hpp"
#include "ir/zeros.hpp"

namespace ricci::transform::grad {
namespace {

// Only anchor + offset means anything, so the total's anchor may count as fixed, and a term's two parts share alike.
Exprs shares_of_variance(ir::Graph& graph, ExprSpan term, ExprSpan total, ExprSpan adjoints, bool is_steep) {
  const Expr count = term[ir::variance_count], of_squares = adjoints[ir::variance_squares];
  Exprs shares{nullptr, of_squares};
  for (std::size_t k = ir::variance_first_anchor; k < term.size(); k += 2) {
    Expr share = nullptr;
    if (of_squares != nullptr) {
      const Expr slope = graph.mul(graph.add(count, count), ir::gap_between_means(graph, total, term, k));
      share = graph.mul(is_steep ? ir::yielding_to(graph, slope, of_squares) : of_squares, slope);
    }
    if (const Expr of_mean = adjoints[k + 1]; of_mean != nullptr) {
      const Expr weight = graph.prim(ir::Prim::div, {count, total[ir::variance_count]});
      share = ir::add_tangents(graph, share, graph.mul(of_mean, weight));
    }
    shares.push_back(share);
    shares.push_back(share);
  }
  return shares;
}

}  // namespace

Exprs terms_where(ir::Graph& graph, const ir::Monoid& monoid, Expr keep, ExprSpan term) {
  return keep == nullptr ? Exprs(term.begin(), term.end())
                         : graph.parts(graph.if_(keep, graph.tuple(term), monoid.identity));
}

Adjoints share_among_terms(ir::Graph& graph, Masks& masks, const Groups& groups, ExprSpan adjoints, Expr mask,
                           bool is_steep) {
  const ir::Reducer reducer = groups.monoid.traits.reducer;
  Exprs shares(adjoints.begin(), adjoints.end());
  if (picks_a_winner(reducer)) {
    const Expr ranked[] = {groups.term[0], groups.position};
    mask = masks.narrowed(mask,
                          graph.eq(groups.position, groups.total(ir::winner_monoid(graph, groups.monoid), ranked)[1]));
  } else if (reducer == ir::Reducer::logsumexp) {
    // Only m + log1p(s) means anything, so m may count as fixed, and 1 + s as the sum of the weights.
    if (adjoints[1] == nullptr) return Adjoints(2);
    const Expr weight = ir::logsumexp_weight(graph, groups.monoid, groups.term[0], groups.own_total()[0]);
    shares[1] = graph.mul(is_steep ? ir::yielding_to(graph, weight, adjoints[1]) : adjoints[1], weight);
    shares[0] = graph.mul(shares[1], graph.add(groups.term[1], graph.real(1, weight->type)));
    // A term of -Inf has no weight, though its own derivative may be infinite.
    mask = masks.narrowed(mask,
                          graph.ne(groups.term[0], graph.real(-std::numeric_limits<double>::infinity(), weight->type)));
  } else if (reducer == ir::Reducer::variance) {
    shares = shares_of_variance(graph, groups.term, groups.own_total(), adjoints, is_steep);
  } else if (reducer == ir::Reducer::product) {
    for (Expr& share : shares) share = share != nullptr ? share : graph.real(0, groups.term[0]->type);
    const auto most_factors = static_cast<double>(groups.position->range.high + 1);
    const auto few = groups.fold != nullptr ? ir::few_other_factors(graph, groups.fold, groups.position) : std::nullopt;
    Exprs others = few ? *few : ir::other_factors(graph, groups.monoid, groups.term, most_factors, groups.total);
    if (others.size() == 2) others[1] = graph.prim(ir::Prim::neg, {others[1]});
    shares = ir::times_others(graph, groups.monoid, shares, others);
  }
  Adjoints result;
  for (const Expr share : shares) result.push_back({share, mask, is_steep});
  return result;
}

}  // namespace ricci::transform::grad
