#include "transform/scans/clipped.hpp"

#include <algorithm>
#include <optional>

#include "ir/free_indices.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;

// Sums whose greatest (or least) is the given one.
void add_candidates(ir::Linear sum, bool greatest, std::vector<ir::Linear>& candidates) {
  constexpr std::size_t most = 16;
  const auto choice = std::ranges::find_if(sum.terms, [&](const ir::Linear::Term& term) {
    return term.atom->is((term.coefficient > 0) == greatest ? ir::Prim::max : ir::Prim::min);
  });
  if (choice == sum.terms.end() || candidates.size() >= most) return candidates.push_back(std::move(sum));
  const auto [atom, coefficient] = *choice;
  sum.terms.erase(choice);
  for (const Expr operand : atom->operands) {
    ir::Linear one = sum;
    one.add(ir::linear_form(operand), coefficient);
    add_candidates(std::move(one), greatest, candidates);
  }
}

/// One end of a range: the tighter of a constant and of the slider plus a constant.
struct RangeEnd {
  std::optional<std::int64_t> fixed, sliding;
  /// The candidates that are neither.
  std::vector<ir::Linear> others;

  RangeEnd(const ir::Linear& sum, bool greatest, Expr slider) {
    std::vector<ir::Linear> candidates;
    add_candidates(sum, greatest, candidates);
    for (const ir::Linear& one : candidates) {
      if (!one.terms.empty() && (one.terms.size() > 1 || one.coefficient(slider) != 1)) {
        others.push_back(one);
        continue;
      }
      std::optional<std::int64_t>& end = one.terms.empty() ? fixed : sliding;
      if (!end || (one.constant > *end) == greatest) end = one.constant;
    }
  }
};

bool is_modest_integer(Expr value) {
  return value->type == ir::Type::int64 && value->speculatable &&
         value->range.within(-(Int128{1} << 60), Int128{1} << 60);
}

// What the term adds its index to, in the first sum that holds it.
std::optional<ir::Linear> start_of_range(ir::Graph& graph, Expr fold) {
  const Exprs nodes = ir::postorder(fold->operands.first(1), [&](Expr node) { return node->uses_level(fold->level); });
  const auto load = std::ranges::find(nodes, ir::Op::load, &ir::Node::op);
  for (const Expr subscript : load != nodes.end() ? (*load)->subscripts() : ir::ExprSpan()) {
    ir::Linear start = ir::linear_form(subscript);
    if (start.coefficient(fold->level, 0) != 1 || !is_modest_integer(subscript)) continue;
    std::erase_if(start.terms,
                  [&](const auto& term) { return term.atom->op == ir::Op::index && term.atom->level == fold->level; });
    if (!build(graph, start)->uses_level(fold->level)) return start;
  }
  return {};
}

}  // namespace

Expr as_fixed_window(ir::Graph& graph, Expr fold) {
  const Expr length = fold->extents()[0];
  const Exprs sliders = ir::free_indices({&length, 1}, fold->level);
  if (sliders.size() != 1 || sliders[0]->integer() == 0 || !is_modest_integer(length)) return nullptr;
  const std::optional<ir::Linear> start = start_of_range(graph, fold);
  if (!start) return nullptr;
  ir::Linear end = *start;
  end.add(ir::linear_form(length));
  const RangeEnd low(*start, true, sliders[0]), high(end, false, sliders[0]);
  if (!low.others.empty() || (!high.fixed && !high.sliding)) return nullptr;
  const std::int64_t first = low.sliding ? *low.sliding : *low.fixed - (sliders[0]->integer() - 1);
  const std::int64_t width = (high.sliding ? *high.sliding : *high.fixed) - first;
  // A cap on the length that the window never passes says nothing.
  for (ir::Linear other : high.others) {
    other.add(*start, -1);
    if (!other.terms.empty() || other.constant < width) return nullptr;
  }
  if (width <= 0) return nullptr;

  const Expr position = graph.add(graph.add(sliders[0], graph.index(fold->level, 0, width)), graph.size(first));
  Expr inside = low.fixed ? graph.le(graph.size(*low.fixed), position) : graph.boolean(true);
  if (high.fixed) inside = graph.both(inside, graph.lt(position, graph.size(*high.fixed)));
  Exprs term =
      substitute(graph, fold->operands[0]->operands, {fold->level, {graph.sub(position, build(graph, *start))}});
  term = with_sums_collected(graph, term);
  for (std::size_t k = 0; k < term.size(); ++k) term[k] = graph.if_(inside, term[k], fold->operands[1]->operands[k]);
  return graph.fold(ir::monoid_of(fold), Exprs{graph.size(width)}, term);
}

Exprs with_sums_collected(ir::Graph& graph, ir::ExprSpan roots) {
  return rewrite(graph, roots, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (node->op != ir::Op::prim || !std::ranges::all_of(operands, is_modest_integer)) return nullptr;
    if (node->type == ir::Type::int64) return build(graph, ir::linear_form(graph.rebuild(node, operands)));
    return graph.prim(node->prim,
                      {build(graph, ir::linear_form(graph.sub(operands[0], operands[1]))), graph.integer(0)});
  });
}

}  // namespace ricci::transform
