// Front ends write every reduction as a Fold, which one thread would run, and run again for each point that needs it.
// Here a fold that many points share moves to a kernel of its own, and a kernel's main fold becomes its Reduce sink.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// Repeating fewer terms than this costs less than launching a kernel does.
constexpr double least_saving = 4096;
// A fold this long wants threads of its own, if the kernel's points are too few to supply them.
constexpr double long_fold = 256, enough_points = 1 << 16;

class Exposer {
 public:
  Exposer(ir::Program& program, Sweeps sweeps) : program_(program), graph_(*program.graph), sweeps_(sweeps) {
    for (const ir::Slot& slot : program.slots) most_kept_ = std::max(most_kept_, slot.layout->size);
  }

  void expose(ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const bool has_folds = contains(kernel, Op::fold);
    std::optional<ir::Kernel> rows = has_folds && sweeps_ != Sweeps::none ? as_row_pass(graph_, kernel) : std::nullopt;
    if (rows) kernel = std::move(*rows);
    if (rows || (has_folds && is_column_pass(kernel, sweeps_))) {
      join_row_sums(graph_, kernel);
    } else if (has_folds) {
      hoist(kernel, out, false);
      if (lift(kernel)) hoist(kernel, out, true);
    }
    out.push_back(std::move(kernel));
  }

 private:
  static std::vector<std::int64_t> extents_used(const ir::Kernel& kernel, Expr fold) {
    std::vector<std::int64_t> extents;
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
      if ((fold->axes >> axis & 1U) != 0) extents.push_back(kernel.domain[axis]);
    }
    return extents;
  }

  bool worth_hoisting(const ir::Kernel& kernel, Expr fold, bool in_term, bool lifted) const {
    const std::size_t unseen = in_term || !std::holds_alternative<ir::Reduce>(kernel.sink) ? 0 : folded_axes(kernel);
    const auto points = static_cast<double>(ir::volume(std::span(kernel.domain).first(kernel.domain.size() - unseen)));
    const std::int64_t results = ir::volume(extents_used(kernel, fold));
    if (results == 0 || results > most_kept_) return false;
    const double trips = ir::trip_count(fold), distinct = static_cast<double>(results);
    if (points >= 2 * distinct && trips > 4 && (points - distinct) * trips >= least_saving) return true;
    return lifted && has_fixed_extents(fold) && trips >= long_fold && distinct < enough_points;
  }

  void hoist(ir::Kernel& kernel, std::vector<ir::Kernel>& out, bool lifted) {
    const Exprs sure = unconditional_nodes(kernel);
    const auto* reduce = std::get_if<ir::Reduce>(&kernel.sink);
    const Exprs in_term = reduce != nullptr ? postorder(reduce->term, holds_fold) : Exprs();
    std::unordered_set<Expr> chosen;
    for (const Expr node : postorder(roots(std::as_const(kernel)), holds_fold)) {
      if (stands_alone(node) && (node->speculatable || std::ranges::find(sure, node) != sure.end()) &&
          worth_hoisting(kernel, node, std::ranges::find(in_term, node) != in_term.end(), lifted)) {
        chosen.insert(node);
      }
    }
    if (chosen.empty()) return;
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
      return chosen.contains(node) ? precomputed(kernel, graph_.rebuild(node, operands), out) : nullptr;
    });
  }

  Expr precomputed(const ir::Kernel& kernel, Expr fold, std::vector<ir::Kernel>& out) {
    const std::vector<std::int64_t> extents = extents_used(kernel, fold);
    const Exprs there = graph_.indices(0, extents);
    Exprs here;
    ir::Binding binding{0, Exprs(kernel.domain.size()), {}};
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
      if ((fold->axes >> axis & 1U) == 0) continue;
      binding.indices[axis] = there[here.size()];
      here.push_back(graph_.index(0, axis, kernel.domain[axis]));
    }
    ir::Write write;
    Exprs loads;
    for (const Expr part : graph_.parts(substitute(graph_, fold, binding))) {
      const ir::Buffer* buffer = program_.buffer(program_.add_temporary(ir::dtype_of(part->type), extents));
      write.assignments.push_back({buffer, there, part});
      loads.push_back(graph_.load(buffer, here));
    }
    expose({extents, std::move(write)}, out);
    return graph_.tuple(loads);
  }

  // The longest of the outermost folds that every point evaluates, and those that can run beside it.
  static Exprs main_folds(const ir::Kernel& kernel) {
    Exprs folds = unconditional_nodes(kernel), inside;
    std::erase_if(folds, [](Expr node) { return !stands_alone(node) || !has_fixed_extents(node); });
    for (const Expr node : postorder(roots(kernel), holds_fold)) {
      if (node->op == Op::fold) inside.insert(inside.end(), node->operands.begin(), node->operands.end());
    }
    inside = postorder(inside, holds_fold);
    std::erase_if(folds, [&](Expr fold) { return std::ranges::find(inside, fold) != inside.end(); });
    if (folds.empty()) return folds;
    const Expr longest = *std::ranges::max_element(folds, {}, ir::trip_count);
    std::erase_if(folds, [&](Expr fold) {
      return !std::ranges::equal(fold->extents(), longest->extents(), {}, &ir::Node::bits, &ir::Node::bits);
    });
    constexpr std::size_t most_together = 16;
    folds.resize(std::min(folds.size(), most_together));
    return folds;
  }

  bool lift(ir::Kernel& kernel) {
    if (!std::holds_alternative<ir::Write>(kernel.sink) || effects_of(kernel) != nullptr) return false;
    const Exprs folds = main_folds(kernel);
    if (folds.empty() || kernel.domain.size() + folds.front()->extents().size() > 64) return false;

    ir::Reduce reduce;
    Exprs indices;
    for (const Expr extent : folds.front()->extents()) {
      indices.push_back(graph_.index(0, kernel.domain.size(), extent->integer()));
      kernel.domain.push_back(extent->integer());
    }
    reduce.folded = indices.size();
    std::unordered_map<Expr, Expr> totals;
    for (const Expr fold : folds) {
      reduce.monoid = totals.empty() ? at_level(graph_, monoid_of(fold), 1)
                                     : product_monoid(graph_, reduce.monoid, monoid_of(fold), 1);
      totals[fold] = graph_.tuple(graph_.parameters(0, fold->parts, reduce.term.size()));
      const Exprs term = substitute(graph_, fold->operands[0]->operands, {fold->level, indices, {}});
      reduce.term.insert(reduce.term.end(), term.begin(), term.end());
    }
    rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan) { return totals.contains(node) ? totals.at(node) : nullptr; });
    reduce.assignments = std::move(*assignments(kernel));
    kernel.sink = std::move(reduce);
    return true;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Sweeps sweeps_;
  std::int64_t most_kept_ = 1 << 20;  // elements of a hoisted fold's result
};

}  // namespace

bool stands_alone(Expr fold) {
  if (fold->op != Op::fold || fold->free_levels > 1 || fold->contains(Op::after) || fold->contains(Op::store))
    return false;
  return std::ranges::none_of(ir::postorder({&fold, 1}, [](Expr node) { return node->uses_level(0); }),
                              [](Expr node) { return node->op == Op::parameter && node->level == 0; });
}

void expose_reductions(ir::Program& program, Sweeps sweeps) {
  Exposer exposer(program, sweeps);
  replace_kernels(program,
                  [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) { exposer.expose(std::move(kernel), out); });
}

}  // namespace ricci::transform
