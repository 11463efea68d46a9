// A sum over a ragged range that is weighted by a softmax over the same range need not wait for the softmax's total.
// Its terms are weighed against the peak so far, and it is scaled at the end, so the row is read once.
#include <algorithm>

#include "ir/callee.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform {
namespace ragged {
namespace {

using ir::Op;
using ir::Prim;

class OnlineSum {
 public:
  OnlineSum(ir::Graph& graph, Expr sum, Expr logsumexp)
      : graph_(graph),
        sum_(sum),
        logsumexp_(logsumexp),
        score_(in_sum(logsumexp->operands[0]->operands[0], logsumexp)) {}

  Expr joined() {
    const ir::Type type = score_->type;
    Exprs terms{score_, graph_.real(1, type)}, scales;
    for (const Expr part : sum_->operands[0]->operands) {
      const auto varies_late = [&](Expr node) { return node->uses_level(sum_->level) && is_late(node); };
      std::optional<std::vector<ir::Monomial>> found = ir::monomials(graph_, part, varies_late);
      if (part->type != type || !found || found->size() != 1) return nullptr;
      ir::Monomial scale = extract(found->front(), [&](Expr node) { return is_late(node); });
      const auto weight = std::ranges::find_if(scale.factors, varies_late);
      if (weight == scale.factors.end() || (*weight = at_peak(*weight)) == nullptr) return nullptr;
      if (scales.emplace_back(build(graph_, scale, type))->uses_level(sum_->level)) return nullptr;
      terms.push_back(build(graph_, found->front(), type));
    }
    const ir::Monoid monoid = stabilised_monoid(graph_, ir::Reducer::custom, type, terms.size() - 1, sum_->level,
                                                [&](Expr gap) { return graph_.get(graph_.call(*exp_, {&gap, 1}), 0); });
    const Exprs totals = graph_.parts(graph_.fold(monoid, sum_->extents(), terms));
    const Expr state = graph_.tuple(Exprs{totals[0], graph_.sub(totals[1], terms[1])});
    scales = ir::rewrite(graph_, scales, [&](Expr node, ExprSpan) { return node == logsumexp_ ? state : nullptr; });
    const Expr has_terms = graph_.lt(graph_.integer(0), sum_->extents()[0]);
    for (std::size_t k = 0; k < scales.size(); ++k)
      scales[k] = graph_.mul(totals[2 + k], guarded(graph_, has_terms, scales[k]));
    return graph_.tuple(scales);
  }

 private:
  // With the sum's index, and its binders numbered in one way.
  Expr in_sum(Expr value, Expr fold) const {
    const Expr index = graph_.index(sum_->level, 0, ir::most_trips(sum_->extents()[0]));
    return ir::substitute(graph_, value, {fold->level, {index}});
  }

  bool is_late(Expr node) const { return std::ranges::count(ir::postorder({&node, 1}, holds_fold), logsumexp_) != 0; }

  // exp(score - c), with the peak for the score; null for any other factor.
  Expr at_peak(Expr weight) {
    const Expr call = weight->op == Op::get ? weight->operands[0] : weight;
    if (call->op != Op::call || call->callee->name() != "exp" || !call->operands[0]->is(Prim::sub) ||
        in_sum(call->operands[0]->operands[0], sum_) != score_)
      return nullptr;
    exp_ = call->callee;
    const Expr gap = graph_.sub(graph_.get(logsumexp_, 0), call->operands[0]->operands[1]);
    return graph_.get(graph_.call(*exp_, {&gap, 1}), 0);
  }

  ir::Graph& graph_;
  Expr sum_, logsumexp_, score_;
  const ir::Callee* exp_ = nullptr;
};

Expr as_online_sum(ir::Graph& graph, Expr sum) {
  if (!ir::is_ragged(sum) || sum->traits.reducer != ir::Reducer::sum) return sum;
  for (const Expr inner : ir::postorder(sum->operands.first(1), holds_fold)) {
    const bool is_of_same_terms = ir::is_ragged(inner) && inner->traits.reducer == ir::Reducer::logsumexp &&
                                  inner->extents()[0] == sum->extents()[0] && inner->free_levels >> sum->level == 0 &&
                                  inner->operands[0]->operands[1] == graph.real(0, inner->parts[0]);
    if (const Expr joined = is_of_same_terms ? OnlineSum(graph, sum, inner).joined() : nullptr) return joined;
  }
  return sum;
}

}  // namespace
}  // namespace ragged

void join_ragged_softmaxes(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  for (ir::Kernel& kernel : program.kernels) {
    if (!ragged::has_ragged_fold(kernel)) continue;
    rewrite(graph, kernel, [&](ir::Expr node, ir::ExprSpan operands) {
      return ir::is_ragged(node) ? ragged::as_online_sum(graph, graph.rebuild(node, operands)) : nullptr;
    });
  }
}

}  // namespace ricci::transform
