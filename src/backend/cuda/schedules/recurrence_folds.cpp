#include "backend/cuda/schedules/recurrence_folds.hpp"

#include <algorithm>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "backend/cuda/schedules/lane_folds.hpp"
#include "backend/cuda/schedules/problem.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/stabilised.hpp"
#include "ir/work.hpp"

namespace ricci::backend::cuda {
namespace {

constexpr std::int64_t most_lanes_for_fold = 32;

std::int64_t terms_of_fold(ir::Expr fold) { return fold->extents()[0]->integer(); }

// None if they are too light to repay a barrier.
ir::Exprs shareable_folds(const ir::Kernel& stage) {
  const ir::Exprs sure = ir::unconditional_nodes(stage);
  ir::Exprs folds = ir::postorder(ir::roots(stage), ir::holds_fold);
  std::erase_if(folds, [&](ir::Expr fold) {
    return !ir::stands_alone(fold) || !fold->traits.commutative || fold->extents().size() != 1 ||
           !ir::has_fixed_extents(fold) || terms_of_fold(fold) < 2 || fold->operands[0]->contains(ir::Op::fold) ||
           (!fold->speculatable && std::ranges::count(sure, fold) == 0);
  });
  return ir::operation_count(folds) >= recurrence_least_shared_operations ? folds : ir::Exprs();
}

std::int64_t most_terms_in(const ir::Exprs& folds) {
  std::int64_t terms = 1;
  for (const ir::Expr fold : folds) terms = std::max(terms, terms_of_fold(fold));
  return terms;
}

class FoldSharer {
 public:
  FoldSharer(schedule::Recurrence& recurrence, const FoldSharing& sharing)
      : recurrence_(recurrence), graph_(*recurrence.graph), sharing_(sharing) {}

  void share_within(ir::Items& items) {
    for (ir::Item& item : std::exchange(items, {})) {
      item.is_loop() ? share_within(item.body) : add_totals(items, item.kernel);
      items.push_back(std::move(item));
    }
  }

 private:
  // As in a matrix's rows, where neighbouring points would each read a cache line of their own.
  bool lies_along_terms(ir::Expr fold, std::size_t last_axis) const {
    return std::ranges::any_of(ir::postorder(fold->operands.first(1)), [&](ir::Expr load) {
      return load->op == ir::Op::load && load->buffer->slot < recurrence_.first_on_chip &&
             std::abs(ir::stride_along(*load->buffer, load->subscripts(), fold->level, 0)) == 1 &&
             std::abs(ir::stride_along(*load->buffer, load->subscripts(), 0, last_axis)) > 1;
    });
  }

  int lanes_for_point(const ir::Kernel& stage, const ir::Exprs& folds) const {
    const std::int64_t points = recurrence_.points_of(stage), terms = most_terms_in(folds);
    const std::int64_t most = std::min<std::int64_t>(most_lanes_for_fold, sharing_.lanes);
    const int idle = power_of_2(terms, std::min(most, sharing_.lanes / points));
    std::int64_t scattered = 0;
    for (const ir::Expr fold : folds)
      scattered += points > 1 && lies_along_terms(fold, stage.domain.size() - 1) ? terms_of_fold(fold) : 0;
    const bool stays_in_registers = scattered * points <= std::int64_t{sharing_.fixed_words} * sharing_.lanes;
    return stays_in_registers ? idle : std::max(idle, power_of_2(most, terms / recurrence_terms_for_lane));
  }

  ir::Expr shared(ir::Expr fold, const LaneGroup& lanes) const {
    const ir::Expr plain = ir::is_logsumexp(fold) ? ir::peak_then_sum(graph_, fold) : fold;
    return ir::rewrite(graph_, {&plain, 1}, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      if (node->op != ir::Op::fold) return nullptr;
      const ir::Expr rebuilt = graph_.rebuild(node, operands);
      return rebuilt->op == ir::Op::fold ? share_fixed_fold(graph_, rebuilt, lanes, 1) : rebuilt;
    })[0];
  }

  // Whole warps take part in an exchange, so the last point is repeated to fill one.
  void add_totals(ir::Items& out, ir::Kernel& stage) {
    const ir::Exprs folds = shareable_folds(stage);
    const std::int64_t points = recurrence_.points_of(stage);
    const int lanes = folds.empty() || points == 0 ? 1 : lanes_for_point(stage, folds);
    if (lanes == 1) return;
    const std::int64_t padded = round_up(points, std::min<std::int64_t>(sharing_.lanes, most_lanes_for_fold) / lanes);
    std::int64_t bytes = recurrence_.bytes_on_chip();
    for (const ir::Expr fold : folds) bytes += std::ssize(fold->parts) * padded * size_of(ir::Type::int64);
    if (bytes > sharing_.most_bytes_on_chip) return;

    const std::size_t first = recurrence_.first_own_axis();
    ir::Kernel totals{stage.domain, ir::Write{}};
    totals.domain.resize(first);
    totals.domain.insert(totals.domain.end(), {padded, lanes});
    const ir::Expr point = graph_.index(0, first, padded), lane = graph_.index(0, first + 1, lanes);
    ir::Binding at_point{0, ir::Exprs(stage.domain.size())};
    ir::Expr rest = graph_.prim(ir::Prim::min, {point, graph_.integer(points - 1)}), number = graph_.integer(0);
    for (std::size_t axis = stage.domain.size(); axis-- > first;) {
      const ir::Expr extent = graph_.integer(stage.domain[axis]);
      at_point.indices[axis] = axis > first ? graph_.prim(ir::Prim::rem, {rest, extent}) : rest;
      rest = graph_.prim(ir::Prim::div, {rest, extent});
    }
    for (std::size_t axis = first; axis < stage.domain.size(); ++axis) {
      number =
          graph_.add(graph_.mul(number, graph_.integer(stage.domain[axis])), graph_.index(0, axis, stage.domain[axis]));
    }
    std::unordered_map<ir::Expr, ir::Expr> stored;
    for (const ir::Expr fold : folds) {
      const ir::Expr total = shared(ir::substitute(graph_, fold, at_point), {lanes, 1, lane, sharing_.converged});
      ir::Exprs loads;
      for (const ir::Expr part : graph_.parts(total)) {
        const auto slot = static_cast<std::uint32_t>(recurrence_.first_on_chip + recurrence_.on_chip.size());
        const ir::Buffer* const buffer = graph_.buffer({slot, part->type, 0, {padded}, {1}});
        recurrence_.on_chip.push_back(buffer);
        ir::assignments(totals)->push_back({buffer, {point}, part, graph_.eq(lane, graph_.integer(0))});
        loads.push_back(graph_.load(buffer, {&number, 1}));
      }
      stored[fold] = graph_.tuple(loads);
    }
    ir::rewrite(graph_, stage,
                [&](ir::Expr node, ir::ExprSpan) { return stored.contains(node) ? stored.at(node) : nullptr; });
    out.push_back({std::move(totals)});
  }

  schedule::Recurrence& recurrence_;
  ir::Graph& graph_;
  const FoldSharing sharing_;
};

}  // namespace

std::int64_t threads_for_folds(const schedule::Recurrence& recurrence, const ir::Kernel& stage, std::int64_t most) {
  const std::int64_t points = std::max<std::int64_t>(recurrence.points_of(stage), 1);
  const ir::Exprs folds = shareable_folds(stage);
  const auto terms = static_cast<double>(most_terms_in(folds));
  // Only a fold that is written out can keep its matrix in registers.
  const double to_write_out = terms > recurrence_unrolled_terms ? 2 * terms / recurrence_unrolled_terms : 1;
  const double for_work = std::min(ir::operation_count(folds) / recurrence_operations_for_lane, terms);
  const auto lanes = static_cast<std::int64_t>(std::min<double>(std::max(to_write_out, for_work), most_lanes_for_fold));
  return points * power_of_2(most_lanes_for_fold, std::min(lanes, most / points));
}

void share_folds(schedule::Recurrence& recurrence, const FoldSharing& sharing) {
  if (sharing.lanes > 1) FoldSharer(recurrence, sharing).share_within(recurrence.items);
}

}  // namespace ricci::backend::cuda
