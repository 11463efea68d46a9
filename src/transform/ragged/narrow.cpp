// A gradient runs over a box that holds its ragged axes, under masks, and users write such masks too. Here a masked
// fold gets the range that its mask leaves.
#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {
namespace ragged {
namespace {

using ir::Op;
using ir::Prim;

// Some read is shared along an axis of the kernel that the range does not depend on, as in a matrix product.
bool reuses_reads(Expr fold, const schedule::Support& support) {
  const std::uint64_t rows = support.first->axes | support.end->axes;
  const Exprs nodes = ir::postorder(fold->operands.first(1), [&](Expr node) { return node->uses_level(fold->level); });
  return std::ranges::any_of(nodes,
                             [&](Expr node) {
                               return node->op == Op::load && (node->axes & rows) == 0 &&
                                      (node->axes & fold->axes) != 0;
                             }) &&
         std::ranges::any_of(nodes, [&](Expr node) { return node->op == Op::load && (node->axes & rows) != 0; });
}

class FoldNarrower {
 public:
  FoldNarrower(ir::Graph& graph, Narrowing narrowing) : graph_(graph), narrowing_(narrowing) {}

  Expr narrowed(Expr fold) const {
    if (fold->op != Op::fold || !has_fixed_extents(fold) || fold->contains(Op::store) || fold->contains(Op::atomic))
      return fold;
    const Exprs indices = ir::indices_of(graph_, fold);
    // A term of -Inf weighs nothing in a logsumexp.
    const std::size_t telling = fold->traits.reducer == ir::Reducer::logsumexp ? 1 : fold->parts.size();
    const ExprSpan term = fold->operands[0]->operands;
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (indices[axis]->integer() <= longest_masked_loop) continue;
      const auto support =
          schedule::support_of(graph_, term.first(telling), fold->operands[1]->operands, indices[axis]);
      if (support && is_wanted(fold, indices[axis], *support)) return split(fold, axis, *support);
    }
    return fold;
  }

 private:
  bool is_wanted(Expr fold, Expr index, const schedule::Support& support) const {
    if (!is_regular(support)) return narrowing_ != Narrowing::sparse || !is_subscript(index, fold->operands.first(1));
    if (narrowing_ != Narrowing::profitable || index->integer() < shortest_profitable_fold) return false;
    const double share = ir::typical_value(length_of(graph_, support)).value_or(0) / static_cast<double>(index->bits);
    return share <= (reuses_reads(fold, support) ? 0.05 : most_profitable_share);
  }

  // The axes before the ragged one, it, and those after it each become a fold.
  Expr split(Expr fold, std::size_t axis, const schedule::Support& support) const {
    const ExprSpan before = fold->extents().first(axis), after = fold->extents().subspan(axis + 1);
    const unsigned level = fold->level + (before.empty() ? 0 : 1);
    const Expr length = length_of(graph_, support);
    Exprs images = ir::indices_of(graph_, fold);
    images[axis] = graph_.add(support.first, graph_.index(level, 0, ir::most_trips(length)));
    for (std::size_t k = 0; k < after.size(); ++k)
      images[axis + 1 + k] = graph_.index(level + 1, k, after[k]->integer());
    Exprs term =
        ir::substitute(graph_, schedule::within(graph_, support, fold->operands[0]->operands), {fold->level, images});
    const auto over = [&](ExprSpan extents, unsigned its_level) {
      return graph_.fold(ir::at_level(graph_, ir::monoid_of(fold), its_level), extents, term);
    };
    if (!after.empty()) term = graph_.parts(narrowed(over(after, level + 1)));
    const bool asks_if_any = fold->traits.reducer == ir::Reducer::bit_or && term == Exprs{graph_.boolean(true)};
    term = asks_if_any ? Exprs{graph_.lt(graph_.integer(0), length)} : graph_.parts(over({&length, 1}, level));
    return before.empty() ? graph_.tuple(term) : over(before, fold->level);
  }

  ir::Graph& graph_;
  Narrowing narrowing_;
};

void narrow_program(ir::Program& program, const Traits& traits, Narrowing narrowing) {
  flatten_kernels(program, traits, narrowing);
  for (ir::Kernel& kernel : program.kernels) {
    if (!ir::is_tiled(kernel) && contains(kernel, Op::fold)) narrow_folds(*program.graph, kernel, narrowing);
  }
}

}  // namespace

bool is_regular(const schedule::Support& support) {
  const Expr ends[] = {support.first, support.end};
  return support.end->range.high < ir::longest_ragged_range &&
         std::ranges::none_of(
             ir::postorder(ends),
             [](Expr node) {
               return node->op == Op::load || node->op == Op::call || node->op == Op::argument || node->is(Prim::div) ||
                      node->is(Prim::rem) || node->is(Prim::shr) || is_float(node->type);
             });
}

bool is_subscript(Expr index, ExprSpan roots) {
  const auto is_it = [&](Expr node) {
    // A place within a page, as in `K[t[j÷16],j%16,d]`, walks memory as the index itself would.
    if (node->is(Prim::rem) && node->operands[1]->is_constant()) node = node->operands[0];
    return node->op == Op::index && node->level == index->level && node->position == index->position;
  };
  return std::ranges::any_of(
      ir::postorder(roots, [&](Expr node) { return node->uses_level(index->level); }),
      [&](Expr node) { return node->op == Op::load && std::ranges::any_of(node->operands, is_it); });
}

Expr length_of(ir::Graph& graph, const schedule::Support& support) { return graph.sub(support.end, support.first); }

Exprs narrow_folds(ir::Graph& graph, ExprSpan roots, Narrowing narrowing) {
  const FoldNarrower narrower(graph, narrowing);
  return ir::rewrite(graph, roots, [&](Expr node, ExprSpan operands) {
    return node->op == Op::fold ? narrower.narrowed(graph.rebuild(node, operands)) : nullptr;
  });
}

void narrow_folds(ir::Graph& graph, ir::Kernel& kernel, Narrowing narrowing) {
  const Exprs changed = narrow_folds(graph, roots(std::as_const(kernel)), narrowing);
  auto next = changed.begin();
  for (Expr* root : roots(kernel)) *root = *next++;
}

}  // namespace ragged

void narrow_to_ranges(ir::Program& program, const Traits& traits) {
  const ragged::Narrowing narrowing = traits.tiles ? ragged::Narrowing::sparse : ragged::Narrowing::by_data;
  ragged::unfold_sums(program, narrowing);
  ragged::narrow_program(program, traits, narrowing);
}

void narrow_to_masks(ir::Program& program, const Traits& traits) {
  ragged::mask_transposed_ranges(program);
  ragged::narrow_program(program, traits, ragged::Narrowing::profitable);
}

}  // namespace ricci::transform
