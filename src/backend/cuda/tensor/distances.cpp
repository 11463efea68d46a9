#include "backend/cuda/tensor/distances.hpp"

#include <cfloat>

#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Prim;

// The mean of this many points of each side is within a tenth of their spread. A poor centre costs only time.
constexpr std::int64_t centre_samples = 128;

class Centrer {
 public:
  Centrer(Chain& chain, Preparations& preparations)
      : chain_(chain), preparations_(preparations), graph_(*preparations.program->graph), sample_(chain.domain.size()) {
    chain.domain.push_back(centre_samples);
  }

  // Both sides count alike, so that a kernel that swaps them gets the same distances. The centre is a multiple of a
  // power of 2 near the spread, so that points on a lattice stay on one and keep their ties.
  Expr centre_of(const Chain::Score& score) {
    const auto [left, right] = score.products[0];
    const Axes batch = axes_in(chain_.batch, left->axes | right->axes);
    const Expr x = sampled(left, chain_.rows, 0), y = sampled(right, chain_.columns, 0);
    const Expr squares = graph_.add(squared(graph_.sub(x, sampled(left, chain_.rows, centre_samples / 2))),
                                    squared(graph_.sub(y, sampled(right, chain_.columns, centre_samples / 2))));
    const Expr total = graph_.parameter(0, 0, ir::Type::float32);
    const Expr count = graph_.cast(graph_.size(8 * centre_samples * chain_.points(score.depth)), total->type);
    const Expr spread = graph_.bitcast(graph_.prim(Prim::sqrt, {graph_.prim(Prim::div, {total, count})}), word);
    const Expr step = preparations_.add_reduction(
        chain_, Prim::add, batch, joined({{sample_}, score.depth}), squares,
        graph_.bitcast(graph_.both(spread, graph_.constant(word, 0xffU << 23)), total->type));

    // In float64, the mean of equal points is that point.
    const Expr sum = graph_.parameter(0, 0, ir::Type::float64);
    const Expr mean = graph_.cast(graph_.mul(sum, graph_.real(0.5 / centre_samples, sum->type)), total->type);
    const Expr rounded = graph_.mul(graph_.prim(Prim::rint, {graph_.prim(Prim::div, {mean, step})}), step);
    return preparations_.add_reduction(chain_, Prim::add, joined({batch, score.depth}), {sample_},
                                       graph_.add(graph_.cast(x, sum->type), graph_.cast(y, sum->type)),
                                       if_finite(rounded, if_finite(mean, graph_.real(0, total->type))));
  }

  Expr column_norm(const Chain::Score& score) {
    const Expr right = score.products[0].right;
    return preparations_.add_reduction(chain_, Prim::add, joined({axes_in(chain_.batch, right->axes), chain_.columns}),
                                       score.depth, squared(graph_.cast(right, ir::Type::float64)),
                                       graph_.cast(graph_.parameter(0, 0, ir::Type::float64), right->type));
  }

 private:
  static constexpr ir::Type word = ir::Type::uint32;

  Expr squared(Expr value) const { return graph_.prim(Prim::mul_rounded, {value, value}); }

  Expr if_finite(Expr value, Expr otherwise) const {
    return graph_.where(graph_.le(graph_.prim(Prim::abs, {value}), graph_.real(FLT_MAX, value->type)), value,
                        otherwise);
  }

  /// An operand at evenly spaced points of its side, from the sample `first` on.
  Expr sampled(Expr operand, const Axes& side, std::int64_t first) const {
    const Expr samples = graph_.integer(centre_samples);
    const Expr number =
        graph_.prim(Prim::rem, {graph_.add(graph_.index(0, sample_, centre_samples), graph_.integer(first)), samples});
    Expr rest = graph_.prim(Prim::div, {graph_.mul(number, graph_.size(chain_.points(side))), samples});
    ir::Binding binding{0, Exprs(chain_.domain.size())};
    for (auto axis = side.rbegin(); axis != side.rend(); ++axis) {
      binding.indices[*axis] = graph_.prim(Prim::rem, {rest, graph_.size(chain_.domain[*axis])});
      rest = graph_.prim(Prim::div, {rest, graph_.size(chain_.domain[*axis])});
    }
    return if_finite(substitute(graph_, operand, binding), graph_.real(0, operand->type));
  }

  Chain& chain_;
  Preparations& preparations_;
  ir::Graph& graph_;
  std::size_t sample_;  // an axis
};

}  // namespace

std::optional<std::size_t> score_of_origin(const Chain& chain, const Chain::Weighted& weighted) {
  const auto found = std::ranges::find_if(chain.scores, [&](const Chain::Score& score) {
    return score.is_distance && score.depth == chain.features && score.products[0].left == weighted.origin &&
           score.products[0].right == weighted.value;
  });
  if (found == chain.scores.end()) return std::nullopt;
  return static_cast<std::size_t>(found - chain.scores.begin());
}

bool seeks_nearest(ir::Graph& graph, const Chain& chain) {
  const bool is_least = chain.reducer == ir::Reducer::min || chain.reducer == ir::Reducer::argmin;
  const bool is_greatest = chain.reducer == ir::Reducer::max || chain.reducer == ir::Reducer::argmax;
  const std::size_t parts = chain.reducer == ir::Reducer::min || chain.reducer == ir::Reducer::max ? 1 : 2;
  if ((!is_least && !is_greatest) || chain.formula.size() != parts || chain.scores.size() != 1) return false;
  Expr term = chain.formula[0];
  if (is_greatest != term->is(Prim::neg)) return false;
  if (is_greatest) term = term->operands[0];
  return (term->is(Prim::sqrt) ? term->operands[0] : term) == chain.score(graph, 0);
}

std::vector<Distance> centre_distances(Chain& chain, Preparations& preparations) {
  if (!chain.has_differences()) return {};
  ir::Graph& graph = *preparations.program->graph;
  Centrer centrer(chain, preparations);
  std::vector<Distance> distances;
  for (std::size_t k = 0; k < chain.scores.size(); ++k) {
    Chain::Score& score = chain.scores[k];
    if (!score.is_distance) continue;
    const Chain::Product written = score.products[0];
    const Expr centre = centrer.centre_of(score);
    const Chain::Product centred{graph.sub(written.left, centre), graph.sub(written.right, centre)};
    for (Chain::Weighted& one : chain.weighted) {
      if (score_of_origin(chain, one) != k) continue;
      one.origin = centred.left;
      one.value = centred.right;
    }
    score.products[0] = centred;
    distances.push_back({k, written, centrer.column_norm(score)});
  }
  return distances;
}

}  // namespace ricci::backend::cuda
