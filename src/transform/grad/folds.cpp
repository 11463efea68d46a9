// The pullback's way into a fold, and into other values that several points share.
#include <algorithm>
#include <bit>

#include "ir/linear_steps.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/pullback.hpp"
#include "transform/grad/reducers.hpp"
#include "transform/grad/scans.hpp"

namespace ricci::transform::grad {
namespace {

// Up to this many terms, each one folds those on either side of it afresh, which stores nothing.
constexpr std::int64_t most_refolded = 64;
// Visiting every term to find the winner needs no atomics, and pays while there are only this many for each element.
constexpr std::int64_t most_visits = 16;

Exprs last_indices(ir::Graph& graph, const Extents& domain, std::size_t count) {
  const Exprs all = graph.indices(0, domain);
  return {all.end() - static_cast<std::ptrdiff_t>(count), all.end()};
}

}  // namespace

Pullback::Total Pullback::gather_adjoints(const Extents& domain, Expr node, const Adjoints& adjoints) {
  const Expr mask = masks.of_any(adjoints);
  Exprs values;
  for (const Adjoint& part : adjoints)
    values.push_back(part.value != nullptr ? guarded(graph_, part.mask, part.value) : nullptr);
  values.push_back(mask);
  values = with_stored_folds(values, domain);

  const auto over_other_axes = [&](ir::Prim prim, Expr value) {
    return fold_axes(graph_, ir::primitive_monoid(graph_, prim, {&value->type, 1}, 1), {&value, 1}, domain, ~node->axes)
        .front();
  };
  for (Expr& value : values) {
    if (value != nullptr && value->type != ir::Type::boolean) value = over_other_axes(ir::Prim::add, value);
  }
  if (mask != nullptr && (values.back()->axes & ~node->axes) != 0)
    values.back() = over_other_axes(ir::Prim::bit_or, values.back());

  Total total{restricted(domain, node->axes), {}, nullptr, std::ranges::any_of(adjoints, &Adjoint::is_steep)};
  total.domain.resize(static_cast<std::size_t>(std::bit_width(node->axes)));
  total.adjoints = stored_if_small(values, total.domain);
  total.mask = total.adjoints.back();
  total.adjoints.pop_back();
  return total;
}

void Pullback::enter_shared(const Extents& domain, std::span<const std::pair<Expr, Adjoint>> values) {
  std::map<Extents, std::pair<Exprs, Adjoints>> scopes;
  for (const auto& [value, adjoint] : values) {
    const Total total = gather_adjoints(domain, value, {adjoint});
    scopes[total.domain].first.push_back(value);
    scopes[total.domain].second.push_back({total.adjoints[0], total.mask, total.is_steep});
  }
  for (const auto& [smaller, scope] : scopes) run(smaller, scope.first, scope.second, false);
}

void Pullback::enter(const Extents& outer, Expr fold, const Adjoints& adjoints) {
  const Total total = gather_adjoints(outer, fold, adjoints);
  Extents domain = total.domain;
  // Where the terms are: a ragged fold's axis is as long as it can be.
  const bool is_ragged = !ir::has_fixed_extents(fold);
  // With the range tested first, all the scatters of a fold share one numbering of its points.
  const bool range_first = is_ragged && total.mask != nullptr && certain_.contains(fold);
  Expr mask = range_first ? nullptr : total.mask;
  for (const Expr extent : fold->extents()) {
    domain.push_back(extent->is_constant() ? extent->integer() : ir::most_trips(extent));
    if (!extent->is_constant())
      mask = masks.narrowed(mask, graph_.lt(graph_.index(0, domain.size() - 1, domain.back()), extent));
  }
  if (range_first) mask = masks.narrowed(mask, total.mask);
  const ir::Reducer reducer = fold->traits.reducer;
  if (picks_a_winner(reducer) && (is_ragged || !fits(outer, fold->axes) || ir::volume(domain) / most_visits > budget_))
    return enter_winner(fold, total);

  const Exprs indices = last_indices(graph_, domain, fold->extents().size());
  const Exprs term = ir::substitute(graph_, fold->operands[0]->operands, {fold->level, indices});
  if (reducer == ir::Reducer::custom)
    return enter_custom(fold, {total.domain, total.adjoints, mask, total.is_steep}, domain, term);

  const auto total_of = [&](const ir::Monoid& monoid, ExprSpan other) {
    const Exprs parts = fold_axes(graph_, monoid, terms_where(graph_, monoid, is_ragged ? mask : nullptr, other),
                                  domain, axes_of(indices));
    return stored_if_small(terms_where(graph_, monoid, certain_.contains(fold) ? nullptr : total.mask, parts),
                           total.domain);
  };
  const auto own_total = [&] {
    return can_store(fold, outer) ? graph_.parts(fold) : total_of(ir::monoid_of(fold), term);
  };
  const Groups groups{ir::monoid_of(fold), term, ir::position_of(graph_, indices, fold->extents()), total_of,
                      own_total,           fold};
  run(domain, term, share_among_terms(graph_, masks, groups, total.adjoints, mask, total.is_steep),
      certain_.contains(fold) && !is_ragged);
}

// Only the winning term is visited, so the reads that it is owed to depend on data.
void Pullback::enter_winner(Expr fold, const Total& total) {
  const Expr winner = guarded(graph_, total.mask, ir::winning_position(graph_, fold));
  const Exprs indices = ir::indices_at(graph_, stored_if_small({&winner, 1}, total.domain).front(), fold->extents());
  const Expr term = ir::substitute(graph_, fold->operands[0]->operands[0], {fold->level, indices});
  Expr mask = total.mask;
  for (const Expr extent : fold->extents()) {
    if (!extent->is_constant()) mask = masks.narrowed(mask, graph_.lt(graph_.integer(0), extent));
  }
  run(total.domain, {&term, 1}, {{total.adjoints[0], mask, total.is_steep}},
      certain_.contains(fold) && mask == total.mask);
}

// The total is (those before) ∘ term ∘ (those after), which is differentiated with the other two held fixed.
void Pullback::enter_custom(Expr fold, const Total& total, const Extents& domain, const Exprs& term) {
  const ir::Monoid monoid = ir::monoid_of(fold);
  const Exprs before = terms_beside(fold, total, domain, term, true),
              after = terms_beside(fold, total, domain, term, false);
  const Exprs through = ir::combine(graph_, monoid, before, term);
  if (is_active(monoid.combine)) {
    // What the operation captures is owed one use of it for each term, so the second use counts as fixed.
    const Exprs left = graph_.parameters(0, fold->parts);
    const Expr whole = graph_.tuple(ir::combine(graph_, monoid, left, after));
    return run(domain, through, adjoints_of_inputs(whole, left, through, total, total.mask), false);
  }
  Adjoints adjoints;
  for (const Expr adjoint : total.adjoints) adjoints.push_back({adjoint, total.mask, total.is_steep});
  run(domain, ir::combine(graph_, monoid, through, after), adjoints, false);
}

Exprs Pullback::terms_beside(Expr fold, const Total& total, const Extents& domain, const Exprs& term, bool before) {
  const ExprSpan extents = fold->extents();
  const Exprs indices = last_indices(graph_, domain, extents.size());
  ir::Monoid monoid = ir::monoid_of(fold);
  if (!ir::has_fixed_extents(fold) || ir::volume(std::span(domain).last(extents.size())) <= most_refolded) {
    const Expr own = ir::position_of(graph_, indices, extents),
               other = ir::position_of(graph_, ir::indices_of(graph_, fold), extents);
    const Expr beside = graph_.fold(monoid, extents,
                                    terms_where(graph_, monoid, before ? graph_.lt(other, own) : graph_.lt(own, other),
                                                fold->operands[0]->operands));
    active_[beside] = false;
    return graph_.parts(beside);
  }

  // Those after a term are those before it in a scan from the other end, by the mirrored operation.
  if (!before) monoid = ir::mirrored(graph_, monoid);
  return store_scan(out_, domain, extents.size(), monoid, terms_where(graph_, monoid, total.mask, term),
                    before ? Direction::forwards : Direction::backwards);
}

}  // namespace ricci::transform::grad
