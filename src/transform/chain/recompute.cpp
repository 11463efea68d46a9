// Folds over products become tiled kernels, and named products move into the folds that read them.
#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "array/access.hpp"
#include "ir/compared_sums.hpp"
#include "ir/cost.hpp"
#include "ir/free_indices.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"
#include "transform/chain/picks.hpp"
#include "transform/checks_alone.hpp"
#include "transform/large/limit.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// A mask or bias of no more operations is computed in each tile.
constexpr double light_formula = 64;
constexpr std::size_t most_nested_axes = 32;

/// A value from under any binders, in a domain that has an axis for each index that it uses.
struct Apart {
  Apart(ir::Graph& graph, Expr node)
      : indices(ir::free_indices({&node, 1}, static_cast<unsigned>(std::bit_width(node->free_levels)))) {
    for (const Expr index : indices) domain.push_back(index->integer());
    value = ir::replace_indices(graph, {node}, indices, graph.indices(0, domain)).front();
  }

  Exprs indices;
  std::vector<std::int64_t> domain;
  Expr value = nullptr;
};

/// Turns the folds over products in a Write into tiled kernels.
class Lifter {
 public:
  Lifter(ir::Program& program, const Traits& traits, bool may_block)
      : program_(program), graph_(*program.graph), traits_(traits), may_block_(may_block) {}

  /// The tiled kernels and then what is left of the Write. Nothing, if one such fold cannot be tiled.
  std::optional<std::vector<ir::Kernel>> lift(ir::Kernel kernel) {
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) { return with_sums_merged(node, operands); });
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) { return with_picks_outside(node, operands); });
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) { return with_scale_outside(node, operands); });
    const Exprs sure = unconditional_nodes(kernel);
    std::vector<ir::Kernel> kernels;
    bool failed = false;
    // The box around ragged ranges may be far larger than their points.
    const bool fills_box = std::ranges::none_of(postorder(roots(std::as_const(kernel)), holds_fold), ir::is_ragged);
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (fills_box && node->op == Op::fold && node->free_levels > 1 && node->operands[0]->contains(Op::fold))
        return tile_nested(graph_.rebuild(node, operands), kernels);
      if (!is_outer_fold(node) || failed) return nullptr;
      const Expr fold = graph_.rebuild(node, operands);
      if (!is_outer_fold(fold) || products_in(graph_, as_reduce(kernel.domain, fold, 0).kernel).empty()) return fold;
      const bool is_safe = node->speculatable || std::ranges::find(sure, node) != sure.end();
      const Expr total = is_safe ? tile(kernel.domain, fold, kernels) : nullptr;
      failed = total == nullptr;
      return total;
    });
    if (failed) return std::nullopt;
    for (ir::Kernel& tiled : kernels) tiled.statements = kernel.statements;
    kernels.push_back(std::move(kernel));
    return kernels;
  }

  /// Adds tiled kernels that pick the single elements which a kernel reads of some definitions. False if one cannot be.
  bool lift_picks(ir::Kernel& kernel, const Definitions& definitions, std::vector<ir::Kernel>& out) const {
    bool failed = false;
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (node->op != Op::load || !definitions.contains(node->buffer) || failed) return nullptr;
      const ir::Assignment& definition = definitions.at(node->buffer);
      const Apart read(graph_, graph_.tuple(operands.subspan(1)));
      if (!reads_single_products(graph_, definition, read.value->operands, read.domain)) return nullptr;
      for (const Expr fold : picking_folds(graph_, definition, read.value->operands, read.domain)) {
        const Expr total = tile(read.domain, fold, out);
        if (total == nullptr) continue;
        out.back().statements = kernel.statements;
        return after_checks(graph_, operands.subspan(1), substitute(graph_, graph_.get(total, 0), {0, read.indices}));
      }
      failed = true;
      return nullptr;
    });
    return !failed;
  }

 private:
  // A fold in the term of another, as each row's loss is in their mean. It stays there if it cannot be tiled.
  Expr tile_nested(Expr fold, std::vector<ir::Kernel>& out) const {
    if (fold->op != Op::fold || !fold->speculatable || !has_fixed_extents(fold)) return fold;
    const Apart own(graph_, fold);
    const bool is_small = 16 * static_cast<double>(ir::volume(own.domain)) <= most_bytes_to_hold(program_);
    if (!is_small || own.domain.size() + fold->extents().size() > most_nested_axes || !is_outer_fold(own.value) ||
        products_in(graph_, as_reduce(own.domain, own.value, 0).kernel).empty())
      return fold;
    const Expr total = tile(own.domain, own.value, out);
    return total != nullptr ? substitute(graph_, total, {0, own.indices}) : fold;
  }

  static bool is_outer_fold(Expr node) {
    return node->op == Op::fold && node->operands[0]->contains(Op::fold) && stands_alone(node) &&
           has_fixed_extents(node);
  }

  static bool is_outer_sum(Expr node) { return is_outer_fold(node) && node->traits.reducer == ir::Reducer::sum; }

  Expr sum_like(Expr fold, Expr term) const {
    const ir::Monoid sum = primitive_monoid(graph_, ir::Prim::add, {&term->type, 1}, fold->level);
    return graph_.get(graph_.fold(sum, fold->extents(), {&term, 1}), 0);
  }

  // Two sums over the same pairs become one, so that their weights cancel before they are rounded.
  Expr merged(Expr a, Expr b) const {
    if (a->op != Op::get || b->op != Op::get) return nullptr;
    const Expr x = a->operands[0], y = b->operands[0];
    const bool alike = is_outer_sum(x) && is_outer_sum(y) && x->level == y->level && x->axes == y->axes &&
                       std::ranges::equal(x->extents(), y->extents());
    return alike ? sum_like(x, graph_.add(x->operands[0]->operands[0], y->operands[0]->operands[0])) : nullptr;
  }

  Expr with_sums_merged(Expr node, ir::ExprSpan operands) const {
    if (node->op == Op::get && is_outer_sum(operands[0]) && operands[0]->parts.size() > 1) {
      return sum_like(operands[0], operands[0]->operands[0]->operands[node->position]);
    }
    if (!node->is(ir::Prim::add) || !node->contains(Op::fold)) return nullptr;
    if (const Expr both = merged(operands[0], operands[1])) return both;
    const Expr last = operands[0]->is(ir::Prim::add) ? merged(operands[0]->operands[1], operands[1]) : nullptr;
    return last != nullptr ? graph_.add(operands[0]->operands[0], last) : nullptr;
  }

  // What is left of a loss's gradient is then weighted by a softmax, and need not wait for its total.
  Expr with_picks_outside(Expr node, ir::ExprSpan operands) const {
    if (node->op != Op::get || !is_outer_sum(operands[0]) || operands[0]->extents().size() != 1) return nullptr;
    const Expr fold = operands[0];
    Expr term = fold->operands[0]->operands[0];
    const Expr picked = take_out_picks(program_, term, graph_.index(fold->level, 0, fold->extents()[0]->integer()));
    return picked != nullptr ? graph_.add(sum_like(fold, term), picked) : nullptr;
  }

  // What is the same for all terms multiplies their sum instead, so that a softmax's divisor is no part of its weights.
  Expr with_scale_outside(Expr node, ir::ExprSpan operands) const {
    if (node->op != Op::get || node->type != ir::Type::float32 || !is_outer_sum(operands[0])) return nullptr;
    const Expr fold = operands[0];
    const auto is_fixed = [&](Expr part) { return !part->uses_level(fold->level) && part->speculatable; };
    auto sum = monomials(graph_, fold->operands[0]->operands[0], [&](Expr part) {
      return !is_fixed(part) && (part->is(ir::Prim::mul) || part->is(ir::Prim::div) || part->is(ir::Prim::neg));
    });
    if (!sum || sum->size() != 1) return nullptr;
    ir::Monomial scale = extract(sum->front(), is_fixed);
    if (scale.factors.empty() && scale.divisors.empty()) return nullptr;
    scale.factors.insert(scale.factors.begin(), sum_like(fold, build(graph_, sum->front(), node->type)));
    return build(graph_, scale, node->type);
  }

  struct Lifted {
    ir::Kernel kernel;
    Exprs subscripts;  // of its results, in the Write
  };

  /// `unfolded` has a bit for each of the fold's own indices that is to be kept.
  Lifted as_reduce(std::span<const std::int64_t> domain, Expr fold, std::uint64_t unfolded) const {
    Lifted lifted;
    std::vector<std::int64_t>& extents = lifted.kernel.domain;
    const auto new_axis = [&](std::int64_t extent) {
      extents.push_back(extent);
      return graph_.index(0, extents.size() - 1, extent);
    };
    ir::Binding outer{0, Exprs(domain.size())};
    for (std::size_t axis = 0; axis < domain.size(); ++axis) {
      if ((fold->axes >> axis & 1U) == 0) continue;
      outer.indices[axis] = new_axis(domain[axis]);
      lifted.subscripts.push_back(graph_.index(0, axis, domain[axis]));
    }
    const Expr moved = substitute(graph_, fold, outer);
    ir::Binding inner{moved->level, Exprs(fold->extents().size())};
    for (const bool kept : {true, false}) {
      for (std::size_t k = 0; k < inner.indices.size(); ++k) {
        if (((unfolded >> k & 1U) != 0) != kept) continue;
        inner.indices[k] = new_axis(fold->extents()[k]->integer());
        if (kept) lifted.subscripts.push_back(graph_.index(fold->level, k, extents.back()));
      }
    }
    lifted.kernel.sink = ir::Reduce{extents.size() - lifted.subscripts.size(),
                                    at_level(graph_, monoid_of(moved), 1),
                                    substitute(graph_, moved->operands[0]->operands, inner),
                                    {}};
    return lifted;
  }

  // A sum over rows as well as columns, as a scalar's gradient is, first gets a total for each row.
  Expr tile(std::span<const std::int64_t> domain, Expr fold, std::vector<ir::Kernel>& out) const {
    const std::size_t count = fold->extents().size();
    std::vector<std::uint64_t> choices = {0};
    for (std::size_t k = count; k-- > 0 && count > 1 && is_outer_sum(fold);) {
      choices.push_back(((std::uint64_t{1} << count) - 1) & ~(std::uint64_t{1} << k));
    }
    for (const std::uint64_t unfolded : choices) {
      auto [kernel, subscripts] = as_reduce(domain, fold, unfolded);
      if (!can_tile(program_, kernel, traits_) && !(may_block_ && can_block(program_, kernel, traits_))) continue;
      auto& reduce = std::get<ir::Reduce>(kernel.sink);
      reduce.tiled = true;
      Exprs totals;
      for (const Expr total : graph_.parameters(0, fold->parts)) {
        reduce.assignments.push_back(assign_temporary(program_, kernel.domain, ~folded_bits(kernel), total));
        totals.push_back(graph_.load(reduce.assignments.back().buffer, subscripts));
      }
      out.push_back(std::move(kernel));
      if (unfolded == 0) return graph_.tuple(totals);
      Exprs extents(fold->extents().begin(), fold->extents().end());
      extents[static_cast<std::size_t>(std::countr_one(unfolded))] = graph_.size(1);
      return graph_.fold(monoid_of(fold), extents, totals);
    }
    return nullptr;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Traits& traits_;
  bool may_block_;
};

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

// Every reader must take the product from tiles, or none: a value has the same bits wherever it is used.
bool recompute(ir::Program& program, std::size_t seed, const Traits& traits) {
  ir::Graph& graph = *program.graph;
  const std::int64_t pairs = ir::volume(program.kernels[seed].domain);
  const std::size_t slots = program.slots.size();
  // Blocks compute a deep product again for each reader, which only saving much memory is worth.
  const bool is_huge = 4 * static_cast<double>(pairs) > most_bytes_to_hold(program);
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
  for (std::size_t k = seed + 1; k < program.kernels.size(); ++k) {
    ir::Kernel kernel = program.kernels[k];
    const Exprs nodes = postorder(roots(std::as_const(kernel)));
    const auto is_other_view = [&](Expr node) {
      return node->op == Op::load && !is_defined(node) &&
             std::ranges::any_of(definitions, [&](const auto& one) { return one.first->slot == node->buffer->slot; });
    };
    if (std::ranges::any_of(nodes, is_other_view)) return give_up();
    const auto reads_outside_folds = [&] {
      return std::ranges::any_of(
          postorder(roots(std::as_const(kernel)), [](Expr node) { return node->op != Op::fold; }), is_defined);
    };
    const bool is_small = ir::volume(kernel.domain) <= pairs / sparse_reads;
    const auto picks = [&](Expr node) { return is_defined(node) && !ir::reads_whole_axes(node); };
    if (((is_small && reads_outside_folds()) || std::ranges::any_of(nodes, picks)) &&
        ir::ComparedSums(program).any_in(roots(std::as_const(program.kernels[seed]))))
      return give_up();
    if (std::ranges::any_of(nodes, is_defined) &&
        !Lifter(program, traits, false).lift_picks(kernel, definitions, kernels))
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
    auto pieces = is_plain_write(kernel) ? Lifter(program, traits, is_huge).lift(kernel) : std::nullopt;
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
    auto pieces = is_plain_write(kernel) && contains(kernel, Op::fold) ? Lifter(program, traits, true).lift(kernel)
                                                                       : std::nullopt;
    if (pieces && pieces->size() > 1) {
      out = std::move(*pieces);
    } else {
      program.slots.resize(slots);
      out.push_back(std::move(kernel));
    }
  });
  // Last first, so that the products that make a product's factors are found to be factors, and stay stored.
  for (std::size_t k = program.kernels.size(); k-- > 0;) {
    if (defines_products(program, k)) recompute(program, k, traits);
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
