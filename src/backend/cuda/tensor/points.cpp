// A chain's formula, as each thread evaluates it on the scores that it holds.
#include <fmt/core.h>

#include "backend/cuda/codegen/statements.hpp"
#include "backend/cuda/tensor/formulas.hpp"
#include "backend/cuda/tensor/shortcuts.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "schedule/bounds.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Prim;
using schedule::Interval;
using schedule::Literal;

/// The interval of each of these axes, while the coordinate that walks them goes from `first` to `last`.
void add_intervals(ir::Graph& graph, const Chain& chain, const Axes& axes, Interval walked,
                   std::unordered_map<Expr, Interval>& intervals) {
  const Expr flat = graph.index(0, 63, chain.points(axes));
  Expr rest = flat;
  for (std::size_t k = axes.size(); k-- > 0;) {
    const Expr extent = graph.size(chain.domain[axes[k]]);
    intervals[graph.index(0, axes[k], chain.domain[axes[k]])] =
        schedule::interval_of(graph, k == 0 ? rest : graph.prim(Prim::rem, {rest, extent}), {{flat, walked}});
    rest = graph.prim(Prim::div, {rest, extent});
  }
}

Interval holds(ir::Graph& graph, const Chain& chain, Literal literal, Interval rows, Interval columns) {
  std::unordered_map<Expr, Interval> intervals;
  add_intervals(graph, chain, chain.rows, rows, intervals);
  add_intervals(graph, chain, chain.columns, columns, intervals);
  return schedule::interval_of(graph, literal.value ? literal.condition : graph.negation(literal.condition), intervals);
}

/// Whether terms would make a check at a point where the literal fails.
bool checks_without(ir::Graph& graph, ir::ExprSpan terms, Literal literal) {
  const auto checks = [](Expr term) { return term->contains(Op::check); };
  return std::ranges::any_of(terms, checks) &&
         std::ranges::any_of(rewrite(graph, terms,
                                     [&](Expr node, ir::ExprSpan) {
                                       return node == literal.condition ? graph.boolean(!literal.value) : nullptr;
                                     }),
                             checks);
}

/// Defines `cover`, and gives the literals that hold throughout a tile that it calls whole.
std::optional<std::vector<Literal>> define_cover(Generator& generator, const Problem& problem, const Chain& chain,
                                                 const Variable& batch, Exprs terms) {
  ir::Graph& graph = problem.graph;
  const auto& reduce = std::get<ir::Reduce>(problem.kernel.sink);
  Exprs nothing = graph.parts(reduce.monoid.identity);
  nothing.resize(terms.size(), graph.real(0, ir::Type::float32));
  const Exprs all_terms = terms;
  if (is_stabilised(reduce)) terms.resize(1), nothing.resize(1);
  const std::uint64_t pairs = mask_of(joined({chain.rows, chain.columns}));
  const std::vector<Literal> mask = chain.folds_columns
                                        ? schedule::mask_of_terms(graph, terms, nothing, pairs, &is_exponential)
                                        : std::vector<Literal>();

  const std::int64_t rows = chain.points(chain.rows), columns = chain.points(chain.columns);
  const Variables corners = {batch, generator.coordinate("first_row", rows), generator.coordinate("last_row", rows),
                             generator.coordinate("first_column", columns),
                             generator.coordinate("last_column", columns)};
  Expr possibly = graph.boolean(true), surely = possibly;
  std::vector<Literal> sure;
  bool lacks_upper_corner = false;
  for (const Literal literal : mask) {
    const Interval found = holds(graph, chain, literal, {corners[1].value(), corners[2].value()},
                                 {corners[3].value(), corners[4].value()});
    if (!checks_without(graph, all_terms, literal)) possibly = graph.both(possibly, found.high);
    const Expr zero = graph.integer(0), last = graph.integer(columns - 1);
    lacks_upper_corner =
        lacks_upper_corner || holds(graph, chain, literal, {zero, zero}, {last, last}).high == graph.boolean(false);
    if (found.low->is_constant() && found.low->bits == 0) continue;
    surely = graph.both(surely, found.low);
    sure.push_back(literal);
  }
  const bool masked = !possibly->is_constant() || !sure.empty();
  generator.constant("masked", masked);
  // Under a causal mask the last rows have the most tiles, and the longest works should start first.
  generator.constant("last_rows_first", lacks_upper_corner);
  generator.record("Cover", "cover", types_of(Exprs{possibly, surely}));
  generator.function(Returns::record("Cover"), "cover", corners, {{possibly, surely}});
  return masked ? std::optional(sure) : std::nullopt;
}

}  // namespace

Variable number_tag(std::size_t number) { return {fmt::format("Number<{}>", number), {}}; }

bool is_stabilised(const ir::Reduce& reduce) { return has_weighted_sums(reduce.monoid); }

bool define_points(Generator& generator, const Problem& problem, const Chain& chain, const TileVariables& v,
                   const Tiling& tiling, std::span<const Distance> distances) {
  const bool may_be_rough = tiling.pieces == 1;
  ir::Graph& graph = problem.graph;
  Exprs weights, roots = chain.formula;
  for (const Chain::Weighted& one : chain.weighted) weights.push_back(one.weight);
  roots.insert(roots.end(), weights.begin(), weights.end());
  const std::optional<std::vector<Literal>> sure = define_cover(generator, problem, chain, v.batch, roots);
  if (!chain.folds_columns) {
    generator.function(Returns::record("State"), "total_of", {v.batch, v.row, v.column, v.scores}, {chain.formula});
    return false;
  }

  for (Expr& weight : std::span(roots).last(weights.size())) weight = regrouped(graph, chain, weight, may_be_rough);
  if (may_be_rough) roots = with_single_biases(graph, roots);
  const auto parts_without = [&](const Axes& axes, FunctionRef<bool(Expr)> wanted) {
    return separable_parts(
        roots, [&](Expr node) { return node->speculatable && (node->axes & mask_of(axes)) == 0 && wanted(node); });
  };
  const Exprs of_rows = parts_without(chain.columns, [](Expr node) { return node->contains(Op::load); });
  Exprs of_columns = parts_without(
      chain.rows, [&](Expr node) { return node->contains(Op::load) && (node->axes & mask_of(chain.columns)) != 0; });
  for (const Distance& distance : distances) of_columns.insert(of_columns.begin(), distance.column_norm);
  while (record_bytes(of_columns) * consumer_warps * tiling.columns > column_values_bytes) of_columns.pop_back();
  const Staged staged[] = {stage(generator, "RowValues", "of_row", of_rows),
                           stage(generator, "ColumnValues", "of_column", of_columns)};
  generator.constant("stages_columns", !of_columns.empty());
  generator.function(Returns::record("RowValues"), "values_of_row", {v.batch, v.row}, {of_rows});
  generator.function(Returns::record("ColumnValues"), "values_of_column", {v.batch, v.column}, {of_columns});
  for (std::size_t k = 0; k < distances.size(); ++k) {
    generator.function(Returns::scalar(ir::Type::float32), "column_norm",
                       {number_tag(distances[k].score), staged[1].record},
                       {{staged[1].record.parts.at(distances.size() - 1 - k)}});
  }

  generator.declare(
      fmt::format("struct Point {{ State term; f32 weights[{}]; }};\n", std::max<std::size_t>(weights.size(), 1)));
  for (const bool whole : {false, true}) {
    const std::vector<Literal> known = whole && sure ? *sure : std::vector<Literal>();
    Exprs point = rewrite(graph, roots, [&](Expr node, ir::ExprSpan) -> Expr {
      const auto literal = std::ranges::find(known, node, &Literal::condition);
      if (literal != known.end()) return graph.boolean(literal->value);
      for (const auto& [values, record] : staged) {
        const auto value = std::ranges::find(values, node);
        if (value != values.end()) return record.parts[static_cast<std::size_t>(value - values.begin())];
      }
      return nullptr;
    });
    point = straightened(graph, point, ir::ExprSpan(point).last(weights.size()),
                         is_stabilised(std::get<ir::Reduce>(problem.kernel.sink)) ? point[0] : nullptr, may_be_rough);
    generator.function(
        Returns::record("Point"), "point",
        {number_tag(whole ? 1 : 0), v.batch, v.row, v.column, staged[0].record, staged[1].record, v.scores}, {point});
  }
  return sure.has_value();
}

}  // namespace ricci::backend::cuda
