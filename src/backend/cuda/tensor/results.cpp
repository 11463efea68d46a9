// A chain's epilogue.
#include <unordered_set>

#include "backend/cuda/tensor/formulas.hpp"
#include "ir/cost.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

const Axes& across_axes(const Chain& chain) { return chain.folds_columns ? chain.features : chain.columns; }

bool is_for_row(const ir::Assignment& assignment, const Chain& chain) {
  return (assignment.subscripts[0]->axes & mask_of(across_axes(chain))) == 0;
}

/// The nodes under `roots` that differ among the elements of a row.
std::unordered_set<Expr> elementwise_nodes(ir::ExprSpan roots, const Chain& chain, std::uint64_t axes) {
  std::unordered_set<Expr> nodes;
  for (const Expr node : ir::postorder(roots)) {
    const bool is_total =
        node->op == Op::parameter && node->level == 0 &&
        (!chain.folds_columns || std::ranges::count(chain.weighted, node->position, &Chain::Weighted::part) != 0);
    if (is_total || (node->axes & axes) != 0 ||
        std::ranges::any_of(node->operands, [&](Expr operand) { return nodes.contains(operand); })) {
      nodes.insert(node);
    }
  }
  return nodes;
}

void define_written_term(Generator& generator, const Problem& problem, const Chain& chain, const TileVariables& v) {
  const Staged sums = stage(generator, "Sums", "sums", chain.inner_sums);
  generator.function(Returns::record("Sums"), "inner_sums", {v.batch, v.row, v.folded}, {chain.inner_sums});
  generator.function(Returns::record("State"), "written_term", {v.batch, v.row, v.across, v.folded, sums.record},
                     {with_staged(problem.graph, sink_term(problem.kernel), {&sums, 1})});
}

}  // namespace

bool has_plain_results(const ir::Reduce& reduce, const Chain& chain) {
  return std::ranges::all_of(reduce.assignments, [&](const ir::Assignment& one) {
    return is_for_row(one, chain) ? !elementwise_nodes({&one.value, 1}, chain, 0).contains(one.value)
                                  : one.mask == nullptr;
  });
}

void define_results(Generator& generator, const Problem& problem, const Chain& chain, const TileVariables& v) {
  ir::Graph& graph = problem.graph;
  const Axes& across = across_axes(chain);
  std::vector<ir::Assignment> of_rows, of_elements;
  for (const ir::Assignment& one : *assignments(problem.kernel))
    (is_for_row(one, chain) ? of_rows : of_elements).push_back(one);
  define_written_term(generator, problem, chain, v);

  Exprs values, shared;
  for (const ir::Assignment& one : of_elements) values.push_back(one.value);
  const std::unordered_set<Expr> elementwise = elementwise_nodes(values, chain, mask_of(across));
  ir::postorder(values, [&](Expr node) {
    const bool is_shared = !elementwise.contains(node) && node->speculatable && node->type < ir::Type::token &&
                           node->free_levels == 1 && is_float(node->type) && !node->operands.empty();
    if (is_shared) shared.push_back(node);
    return !is_shared;
  });
  Exprs streamed = ir::postorder(values);
  std::erase_if(streamed, [&](Expr node) {
    return node->op != Op::load || !node->subscripts()[0]->speculatable || node->free_levels != 1 ||
           (node->axes & mask_of(across)) == 0 || (node->axes & mask_of(chain.rows)) == 0 ||
           node->contains(Op::parameter);
  });
  generator.record("Streamed", "streamed", types_of(streamed));
  generator.pack_function(PackMove::prefetch, "prefetch_elements", {v.batch, v.row, v.across}, streamed);
  const Staged of_row = stage(generator, "RowResults", "of_row", shared);
  generator.function(Returns::record("RowResults"), "row_results", {v.batch, v.row, v.total}, {shared});
  values = with_staged(graph, values, {&of_row, 1});
  const Variable found = generator.record("Results", "found", types_of(values));
  generator.function(Returns::record("Results"), "results", {v.batch, v.row, v.across, of_row.record, v.total},
                     {values});
  generator.constant("epilogue_unroll", ir::operation_count(values) <= most_unrolled_epilogue ? 8 : 1);

  Exprs stores;
  bool spreads = !of_elements.empty();
  for (std::size_t k = 0; k < of_elements.size(); ++k) {
    ir::Assignment& one = of_elements[k];
    one.value = found.parts[k];
    stores.push_back(graph.store(graph.start(), one.buffer, one.subscripts, graph.constant(one.value->type, 0)));
    const bool in_groups =
        common_stride(ir::linear_form(one.subscripts[0]), across, chain) == 1 || chain.domain[across.back()] % 32 == 0;
    spreads = spreads && in_groups &&
              lies_in_runs(problem.program, *one.buffer, one.subscripts[0], across, chain,
                           size_of(one.buffer->type) == 2 ? 8 : 2);
  }
  generator.constant("spreads", spreads);
  generator.constant("ragged_across", chain.points(across) % 32 != 0);
  generator.function(Returns::nothing(), "write_results", {v.batch, v.row, v.across, found},
                     {.assignments = of_elements});
  generator.pack_function(PackMove::spread, "spread_packs", {v.batch, v.row, v.across}, spreads ? stores : Exprs());

  generator.walk(across, graph.integer(0));
  generator.function(Returns::nothing(), "write_row", {v.batch, v.row, v.total}, {.assignments = of_rows});
}

}  // namespace ricci::backend::cuda
