#include "transform/chain/lift.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/picks.hpp"
#include "transform/large/limit.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

constexpr std::size_t most_nested_axes = 32;

class Lifter {
 public:
  Lifter(ir::Program& program, const Traits& traits, bool may_block)
      : program_(program), graph_(*program.graph), traits_(traits), may_block_(may_block) {}

  std::optional<std::vector<ir::Kernel>> lift(ir::Kernel kernel) {
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) { return with_sums_merged(node, operands); });
    rewrite(graph_, kernel,
            [&](Expr node, ir::ExprSpan operands) { return with_picks_outside(node, operands, kernel.domain); });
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
        return builder::after_checks(graph_, operands.subspan(1),
                                     substitute(graph_, graph_.get(total, 0), {0, read.indices}));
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

  // What is left of a loss's gradient is then weighted by a softmax, and need not wait for its total. Weights
  // that are stored in blocks keep their picks, so that the sums along both sides share them.
  Expr with_picks_outside(Expr node, ir::ExprSpan operands, std::span<const std::int64_t> domain) const {
    if (node->op != Op::get || !is_outer_sum(operands[0]) || operands[0]->extents().size() != 1) return nullptr;
    const Expr fold = operands[0];
    Expr term = fold->operands[0]->operands[0];
    const Expr picked = take_out_picks(program_, term, graph_.index(fold->level, 0, fold->extents()[0]->integer()));
    if (picked == nullptr || !can_tile(program_, as_reduce(domain, fold, 0).kernel, traits_)) return nullptr;
    return graph_.add(sum_like(fold, term), picked);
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

}  // namespace

std::optional<std::vector<ir::Kernel>> lift_folds(ir::Program& program, const Traits& traits, ir::Kernel kernel,
                                                  bool may_block) {
  return Lifter(program, traits, may_block).lift(std::move(kernel));
}

bool lift_picks(ir::Program& program, const Traits& traits, ir::Kernel& kernel, const Definitions& definitions,
                std::vector<ir::Kernel>& out) {
  return Lifter(program, traits, false).lift_picks(kernel, definitions, out);
}

}  // namespace ricci::transform::chain
