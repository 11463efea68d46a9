// A sum over a ragged range that is weighted by a softmax over the same range need not wait for the softmax's total.
// Its terms are weighed against the peak so far, and it is scaled at the end, so the row is read once.
#include <algorithm>
#include <map>

#include "ir/callee.hpp"
#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "transform/fuse/footprint.hpp"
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
    state = graph_.tuple(Exprs{totals[0], graph_.sub(totals[1], terms[1])});
    scales = ir::rewrite(graph_, scales, [&](Expr node, ExprSpan) { return node == logsumexp_ ? state : nullptr; });
    const Expr has_terms = graph_.lt(graph_.integer(0), sum_->extents()[0]);
    for (std::size_t k = 0; k < scales.size(); ++k)
      scales[k] = graph_.mul(totals[2 + k], guarded(graph_, has_terms, scales[k]));
    return graph_.tuple(scales);
  }

  /// The logsumexp's total, once it is joined.
  Expr state = nullptr;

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

/// The total of each logsumexp that has been joined to a sum.
using States = std::map<Expr, Expr>;

Expr as_online_sum(ir::Graph& graph, Expr sum, States& states) {
  if (!ir::is_ragged(sum) || sum->traits.reducer != ir::Reducer::sum) return sum;
  for (const Expr inner : ir::postorder(sum->operands.first(1), holds_fold)) {
    const bool is_of_same_terms = ir::is_ragged(inner) && inner->traits.reducer == ir::Reducer::logsumexp &&
                                  inner->extents()[0] == sum->extents()[0] && inner->free_levels >> sum->level == 0 &&
                                  inner->operands[0]->operands[1] == graph.real(0, inner->parts[0]);
    if (!is_of_same_terms) continue;
    OnlineSum online(graph, sum, inner);
    if (const Expr joined = online.joined()) {
      states[inner] = online.state;
      return joined;
    }
  }
  return sum;
}

States join_softmaxes_in(ir::Graph& graph, ir::Kernel& kernel) {
  States states;
  rewrite(graph, kernel, [&](Expr node, ExprSpan operands) {
    return ir::is_ragged(node) ? as_online_sum(graph, graph.rebuild(node, operands), states) : nullptr;
  });
  return states;
}

// A joined total is not as fine as `log1p` needs, so what is made of it must not be a result.
bool stores_logsumexp(const ir::Program& program, const ir::Kernel& kernel) {
  const auto is_total = [](Expr node) { return ir::is_ragged(node) && ir::is_logsumexp(node); };
  return is_plain_write(kernel) && std::ranges::any_of(ir::postorder(roots(kernel), holds_fold), is_total) &&
         std::ranges::all_of(*assignments(kernel), [&](const ir::Assignment& one) {
           const ir::Slot::Role role = program.slots[one.buffer->slot].role;
           return ir::covers_buffer(kernel, one) && role != ir::Slot::Role::input &&
                  (role == ir::Slot::Role::temporary || one.value->op == Op::get);
         });
}

// One kernel for a stored logsumexp, as a gradient has, and the sum that it weights.
std::optional<ir::Kernel> with_stored_softmax(const ir::Program& program, const ir::Kernel& first, ir::Kernel second) {
  ir::Graph& graph = *program.graph;
  const std::size_t rank = first.domain.size();
  if (!is_plain_write(second) || second.domain.size() < rank || ir::volume(second.domain) == 0 ||
      !std::equal(first.domain.begin(), first.domain.end(), second.domain.begin()) || !stores_logsumexp(program, first))
    return std::nullopt;
  rewrite(graph, second, [&](Expr node, ExprSpan) { return assigned_value(*assignments(first), node); });
  if (overlap(program, buffers_written(first), buffers_read(second)) ||
      overlap(program, buffers_written(first), buffers_written(second)))
    return std::nullopt;
  const States states = join_softmaxes_in(graph, second);
  const Exprs sure = unconditional_nodes(second);

  for (ir::Assignment one : *assignments(first)) {
    one.per_row = second.domain.size() > rank;
    assignments(second)->push_back(std::move(one));
  }
  rewrite(graph, second, [&](Expr node, ExprSpan) { return states.contains(node) ? states.at(node) : nullptr; });
  const auto is_sure = [&](Expr fold) { return !ir::is_ragged(fold) || std::ranges::count(sure, fold) != 0; };
  const Exprs folds = standing_folds(second);
  if (std::ranges::any_of(folds, ir::is_logsumexp) || !std::ranges::all_of(folds, is_sure)) return std::nullopt;
  second.statements.insert(first.statements.begin(), first.statements.end());
  return second;
}

}  // namespace
}  // namespace ragged

void join_ragged_softmaxes(ir::Program& program) {
  std::vector<ir::Kernel>& kernels = program.kernels;
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    if (!ragged::has_ragged_fold(kernels[k])) continue;
    ragged::join_softmaxes_in(*program.graph, kernels[k]);
    if (k == 0 || program.loop_around(k - 1) != program.loop_around(k)) continue;
    if (std::optional<ir::Kernel> both = ragged::with_stored_softmax(program, kernels[k - 1], kernels[k])) {
      kernels[k - 1] = {{}, ir::Write()};
      kernels[k] = std::move(*both);
    }
  }
}

}  // namespace ricci::transform
