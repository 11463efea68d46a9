// Named products move into the folds that read them, which become tiled kernels.
#include <algorithm>
#include <utility>

#include "array/access.hpp"
#include "ir/compared_sums.hpp"
#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/builder/builder.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"
#include "transform/chain/lift.hpp"
#include "transform/checks_alone.hpp"
#include "transform/large/limit.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// A mask or bias of no more operations is computed in each tile.
constexpr double light_formula = 64;
// Up to two blocks, nothing is saved.
constexpr double most_softmax_bytes = 128 << 20;

// Results that are a 16-bit array times what is much smaller, as a cotangent over a softmax's divisor is. Taken apart
// again, they give a product a 16-bit factor.
Definitions scaled_halves(const ir::Program& program) {
  Definitions definitions;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    const ir::Kernel& kernel = program.kernels[k];
    if (!is_plain_write(kernel) || assignments(kernel)->size() != 1 || contains(kernel, Op::fold) ||
        contains(kernel, Op::check))
      continue;
    const Expr value = assignments(kernel)->front().value;
    const auto is_whole = [&](Expr node) { return node->axes == value->axes; };
    const bool scales = (value->is(ir::Prim::mul) || value->is(ir::Prim::div)) &&
                        is_whole(value->operands[0]) != is_whole(value->operands[1]);
    const Expr whole = !scales ? nullptr : value->operands[is_whole(value->operands[0]) ? 0 : 1];
    if (whole != nullptr && schedule::narrow_type(whole) && defines_temporaries(program, k))
      add_definitions(definitions, kernel);
  }
  return definitions;
}

// Tiles take a range as a mask. The front end writes it so only where it can see the products.
void mask_ranges(ir::Graph& graph, ir::Kernel& kernel, FunctionRef<bool(Expr)> is_defined) {
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (!ir::is_ragged(node) || !operands.back()->speculatable || !operands[0]->speculatable) return nullptr;
    const Expr length = operands.back(), index = graph.index(node->level, 0, ir::most_trips(length));
    const auto walks_rows = [&](Expr read) {
      return is_defined(read) && ir::reads_whole_axes(read) && std::ranges::count(read->subscripts(), index) != 0;
    };
    if (std::ranges::none_of(postorder(operands.first(1)), walks_rows)) return nullptr;
    const ir::Monoid monoid = monoid_of(graph.rebuild(node, operands));
    Exprs term = graph.parts(operands[0]);
    // A term of -Inf weighs nothing in a logsumexp, whatever its other part is.
    const std::size_t masked = monoid.traits.reducer == ir::Reducer::logsumexp ? 1 : term.size();
    for (std::size_t part = 0; part < masked; ++part)
      term[part] = graph.if_(graph.lt(index, length), term[part], monoid.identity->operands[part]);
    return graph.fold(monoid, Exprs{graph.size(index->integer())}, term);
  });
}

// Blocks compute a deep product again for each reader, which only saving much memory is worth. A softmax over stored
// scores takes passes of its own, so it needs less.
bool is_worth_blocks(const ir::Program& program, std::size_t seed) {
  const std::vector<const ir::Buffer*> scores = buffers_written(program.kernels[seed]);
  const auto is_score = [&](Expr node) {
    return node->op == Op::load && std::ranges::count(scores, node->buffer) != 0;
  };
  const auto is_peak = [&](Expr node) {
    return node->op == Op::fold && (node->traits.stabilised || node->traits.reducer == ir::Reducer::max) &&
           std::ranges::any_of(postorder(node->operands.first(1)), is_score);
  };
  const bool has_softmax = std::ranges::any_of(program.kernels, [&](const ir::Kernel& kernel) {
    return std::ranges::any_of(postorder(roots(kernel), holds_fold), is_peak);
  });
  const double bytes = 4 * static_cast<double>(ir::volume(program.kernels[seed].domain));
  return bytes > most_bytes_to_hold(program) || (has_softmax && bytes > most_softmax_bytes);
}

// Every reader must take the product from tiles, or none: a value has the same bits wherever it is used.
bool recompute(ir::Program& program, std::size_t seed, const Traits& traits) {
  ir::Graph& graph = *program.graph;
  const std::int64_t pairs = ir::volume(program.kernels[seed].domain);
  const std::size_t slots = program.slots.size();
  const bool is_huge = is_worth_blocks(program, seed);
  const Definitions scaled = scaled_halves(program);
  Definitions definitions;
  add_definitions(definitions, program.kernels[seed]);
  std::set<std::uint32_t> statements = program.kernels[seed].statements;
  const auto is_defined = [&](Expr node) { return node->op == Op::load && definitions.contains(node->buffer); };
  const auto give_up = [&] {
    program.slots.resize(slots);
    return false;
  };

  std::vector<ir::Kernel> kernels(program.kernels.begin(), program.kernels.begin() + static_cast<std::ptrdiff_t>(seed));
  // Its readers need not read every element, so its checks stay where they were.
  if (contains(program.kernels[seed], Op::check)) {
    std::optional<ir::Kernel> checks = checking_kernel(program, program.kernels[seed]);
    if (!checks) return give_up();
    kernels.emplace_back(std::move(*checks)).statements = statements;
  }
  bool tiles_any = false;
  std::optional<bool> is_compared;
  for (std::size_t k = seed + 1; k < program.kernels.size(); ++k) {
    ir::Kernel kernel = program.kernels[k];
    const Exprs nodes = postorder(roots(std::as_const(kernel)));
    const auto is_other_view = [&](Expr node) {
      return node->op == Op::load && !is_defined(node) &&
             std::ranges::any_of(definitions, [&](const auto& one) { return one.first->slot == node->buffer->slot; });
    };
    if (std::ranges::any_of(nodes, is_other_view)) return give_up();
    // Its last reader may update a factor, as a residual connection does.
    if (std::ranges::any_of(nodes, is_defined) && !defines_temporaries(program, seed, k)) return give_up();
    const auto reads_outside_folds = [&] {
      return std::ranges::any_of(
          postorder(roots(std::as_const(kernel)), [](Expr node) { return node->op != Op::fold; }), is_defined);
    };
    const bool is_small = ir::volume(kernel.domain) <= pairs / sparse_reads;
    const auto picks = [&](Expr node) { return is_defined(node) && !ir::reads_whole_axes(node); };
    if (!is_compared && ((is_small && reads_outside_folds()) || std::ranges::any_of(nodes, picks)))
      is_compared = ir::ComparedSums(program).any_in(roots(std::as_const(program.kernels[seed])));
    if (is_compared.value_or(false)) return give_up();
    if (std::ranges::any_of(nodes, is_defined) && !lift_picks(program, traits, kernel, definitions, kernels))
      return give_up();
    if (std::ranges::none_of(postorder(roots(std::as_const(kernel))), is_defined)) {
      kernels.push_back(std::move(kernel));
      continue;
    }
    const bool reads_elements = reads_outside_folds();
    mask_ranges(graph, kernel, is_defined);
    read_through(graph, kernel, definitions);
    read_through(graph, kernel, scaled);
    kernel.statements.insert(statements.begin(), statements.end());
    if (is_tiled(kernel)) {
      if (!can_tile(program, kernel, traits) && !(is_huge && can_block(program, kernel, traits))) return give_up();
      kernels.push_back(std::move(kernel));
      tiles_any = true;
      continue;
    }
    if (needs_term_blocks(program, kernel)) {
      kernels.push_back(std::move(kernel));
      continue;
    }
    auto pieces = is_plain_write(kernel) ? lift_folds(program, traits, kernel, is_huge) : std::nullopt;
    if (!pieces || (pieces->size() == 1 && !reads_elements)) return give_up();
    tiles_any = tiles_any || pieces->size() > 1;
    if (reads_elements && !is_small) {
      if (ir::volume(kernel.domain) != pairs || !defines_temporaries(program, k) ||
          contains(program.kernels[k], Op::check))
        return give_up();
      add_definitions(definitions, pieces->back());
      statements = kernel.statements;
      pieces->pop_back();
    }
    std::ranges::move(*pieces, std::back_inserter(kernels));
  }
  if (!tiles_any) return give_up();
  program.kernels = std::move(kernels);
  return true;
}

// A fold that is the same along an axis of its kernel, as the gradient of attention's weights is for a seed that is one
// number, is stored by itself. What is left may be light enough for tiles to compute.
void store_broadcast_folds(ir::Program& program) {
  std::set<const ir::Buffer*> in_tiles;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* read : is_tiled(kernel) ? buffers_read(kernel) : std::vector<const ir::Buffer*>())
      in_tiles.insert(read);
  }
  const auto is_large_operand = [&](const ir::Buffer* buffer) {
    return in_tiles.contains(buffer) && bytes_of(program.slots[buffer->slot]) > most_bytes_to_hold(program);
  };
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (is_plain_write(kernel) && std::ranges::any_of(buffers_written(kernel), is_large_operand)) {
      rewrite(*program.graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
        if (!stands_alone(node) || !node->speculatable ||
            ir::volume(builder::restricted(kernel.domain, node->axes)) > ir::volume(kernel.domain) / sparse_reads)
          return nullptr;
        const Exprs parts = program.graph->parts(program.graph->rebuild(node, operands));
        return program.graph->tuple(builder::Builder(program, out).store(parts, kernel.domain));
      });
    }
    out.push_back(std::move(kernel));
  });
}

// A named mask or bias is computed in the tiles too, where a mask can then rule some out.
void inline_pair_formulas(ir::Program& program, std::size_t position, const Traits& traits) {
  ir::Graph& graph = *program.graph;
  for (std::size_t k = position; k-- > 0;) {
    const ir::Kernel& producer = program.kernels[k];
    ir::Kernel kernel = program.kernels[position];
    if (!conflict(program, producer, kernel) || contains(producer, Op::fold) || contains(producer, Op::check) ||
        ir::operation_count(roots(producer)) > light_formula || !defines_temporaries(program, k)) {
      continue;
    }
    Definitions definitions;
    add_definitions(definitions, producer);
    const schedule::Chain chain = schedule::find_chain(graph, kernel).value();
    const auto uses = [](Expr node, const schedule::Chain::Axes& axes) {
      return std::ranges::any_of(axes, [&](std::size_t axis) { return (node->axes >> axis & 1U) != 0; });
    };
    rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) {
      const bool is_wanted = node->op == Op::load && definitions.contains(node->buffer) && uses(node, chain.rows) &&
                             uses(node, chain.columns);
      return is_wanted ? value_at(graph, definitions.at(node->buffer), operands.subspan(1)) : nullptr;
    });
    if (can_tile(program, kernel, traits)) program.kernels[position] = std::move(kernel);
  }
}

}  // namespace

void recompute_products(ir::Program& program, const Traits& traits) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const std::size_t slots = program.slots.size();
    auto pieces =
        is_plain_write(kernel) && contains(kernel, Op::fold) ? lift_folds(program, traits, kernel, true) : std::nullopt;
    if (pieces && pieces->size() > 1) {
      out = std::move(*pieces);
    } else {
      program.slots.resize(slots);
      out.push_back(std::move(kernel));
    }
  });
  // Last first, so that the products that make a product's factors are found to be factors, and stay stored.
  for (std::size_t k = program.kernels.size(); k-- > 0;) {
    if (defines_products(program, k, k + 1)) recompute(program, k, traits);
  }
  if (std::ranges::none_of(program.kernels, ir::is_tiled)) return;
  store_broadcast_folds(program);
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    if (!is_tiled(program.kernels[k])) continue;
    inline_pair_formulas(program, k, traits);
    // This numbers its binders afresh, so that equal products in two kernels are one node.
    substitute_indices(*program.graph, program.kernels[k], program.graph->indices(0, program.kernels[k].domain));
  }
  remove_dead_kernels(program);
}

}  // namespace ricci::transform::chain
