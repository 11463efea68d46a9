#include "backend/cpu/schedules/cost_model.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "backend/cpu/schedules/panels.hpp"
#include "backend/cpu/thresholds.hpp"
#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/patterns/bins.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::int64_t guessed_extent = 32;
constexpr int most_lanes = 16;

double as_double(std::int64_t count) { return static_cast<double>(count); }

double product(std::span<const std::int64_t> extents) {
  double result = 1;
  for (const std::int64_t extent : extents) result *= as_double(std::max<std::int64_t>(extent, 1));
  return result;
}

// An index's own extent is only a bound if its fold is ragged.
double trips_of(Expr index, const ir::Exprs& ragged_folds, std::span<const std::int64_t> domain) {
  for (const Expr fold : ragged_folds) {
    if (fold->level == index->level && (index->bits == 0 || index->integer() >= ir::most_trips(fold->extents()[0])))
      return ir::typical_trips(fold, domain);
  }
  return as_double(index->bits != 0 ? index->integer() : guessed_extent);
}

Use use_of(const schedule::Access& access, double weight, const ir::Exprs& ragged_folds,
           std::span<const std::int64_t> domain) {
  Use use{access, weight};
  Expr innermost = nullptr;
  for (const auto& [atom, coefficient] : access.offset.terms) {
    if (atom->free_levels <= 1) continue;
    const bool is_index = atom->op == Op::index;
    use.weight *= is_index ? trips_of(atom, ragged_folds, domain) : guessed_extent;
    if (innermost == nullptr ||
        std::pair(atom->level, atom->position) > std::pair(innermost->level, innermost->position)) {
      innermost = atom;
      use.inner_stride = is_index ? coefficient : INT32_MAX;
    }
  }
  return use;
}

// All but loads and linear sums of indices, which the loops get for nothing.
ir::Exprs working_nodes(ir::ExprSpan roots) {
  ir::Exprs nodes = ir::postorder(roots);
  std::erase_if(nodes, [](Expr node) {
    const bool is_sum = node->is(ir::Prim::add) || node->is(ir::Prim::sub) || node->is(ir::Prim::mul);
    return node->operands.empty() || node->op == Op::load || node->type == ir::Type::tuple || node->op == Op::get ||
           (is_sum && node->type == ir::Type::int64 && !node->contains(Op::load) && !node->contains(Op::parameter));
  });
  return nodes;
}

std::map<std::uint64_t, double> operations_by_axes(ir::ExprSpan roots) {
  const auto counts = ir::evaluation_counts(roots);
  std::map<std::uint64_t, double> totals;
  for (const Expr node : working_nodes(roots)) {
    const bool divides = node->is(ir::Prim::div) || node->is(ir::Prim::rem) || node->is(ir::Prim::sqrt);
    totals[node->axes] += counts.at(node) * (node->op == Op::intrinsic || node->op == Op::atomic ? 40
                                             : divides                                           ? 6
                                                                                                 : 1);
  }
  return totals;
}

double operations_in(ir::ExprSpan roots) {
  double total = 0;
  for (const auto& [axes, count] : operations_by_axes(roots)) total += count;
  return total;
}

InnerFold inner_fold(Expr node) {
  InnerFold fold{node, operations_in({&node, 1}), 1, 1, 0};
  for (const Expr extent : node->extents()) {
    fold.length = extent->is_constant() ? std::max<std::int64_t>(extent->integer(), 1) : guessed_extent;
    fold.terms = ir::volume(std::vector{fold.terms, fold.length});
    fold.ragged_axes |= extent->axes;
  }
  return fold;
}

// The widest float decides, as that is where the arithmetic is. Subscripts and positions may take two registers.
std::int64_t main_size(const ir::Exprs& nodes, const std::vector<Use>& uses) {
  std::int64_t of_floats = 0, of_memory = 0;
  for (const Expr node : nodes) {
    if (is_float(node->type) && !node->operands.empty())
      of_floats = std::max({of_floats, size_of(node->type), std::int64_t{4}});
  }
  for (const Use& use : uses) {
    if (use.weight >= 1) of_memory = std::max(of_memory, use.bytes());
  }
  return of_floats != 0 ? of_floats : of_memory != 0 ? of_memory : 4;
}

// Whether it runs straight through bytes and never widens them, so that they can fill more lanes than marks are made
// for.
bool works_in_bytes(const CostModel& model) {
  if (!runs_in_tiles(model.kernel)) return false;
  const auto is_plain = [](Expr node) {
    return node->speculatable && node->type < ir::Type::token && size_of(node->type) == 1;
  };
  const auto is_straight = [&](const Use& use) {
    return use.weight < 1 || (use.bytes() == 1 && use.is_contiguous(model.domain.size() - 1));
  };
  return !model.domain.empty() && std::ranges::all_of(working_nodes(ir::roots(model.kernel)), is_plain) &&
         std::ranges::all_of(model.uses, is_straight) &&
         std::ranges::any_of(model.uses, [](const Use& use) { return use.weight >= 1; });
}

double stride_cost(std::int64_t stride, bool writes, int lanes) {
  const double distance = std::abs(as_double(stride));
  if (distance <= 1) return distance == 0 ? 0.5 : 1;
  if (distance <= widest_shuffled_stride) return writes ? lanes : distance + 1;
  // Far apart, each lane has a cache line of its own.
  return (distance < 16 ? 1.0 : 2.0) * (writes ? 2 : 1) * lanes;
}

// The vectors that it takes to cover an extent, for each element.
double vectors_per_point(std::int64_t extent, int lanes) {
  return extent == 0 ? 1 : as_double((extent - 1) / lanes + 1) / as_double(extent);
}

}  // namespace

bool runs_in_tiles(const ir::Kernel& kernel) {
  return match(
      kernel, [](const ir::OneOf<ir::Write, ir::Reduce> auto&) { return true; },
      [](const ir::OneOf<ir::Scatter, ir::Scan, ir::Select, ir::Sort> auto&) { return false; });
}

CostModel::CostModel(const ir::Kernel& kernel, const Isa& isa)
    : kernel(kernel),
      domain(kernel.domain),
      outputs(domain.size() - folded_axes(kernel)),
      points(product(domain)),
      terms(product(std::span(domain).subspan(outputs))) {
  const auto* reduce = std::get_if<ir::Reduce>(&kernel.sink);
  ir::Exprs ragged_folds = ir::postorder(ir::roots(kernel), [](Expr node) { return node->contains(Op::fold); });
  std::erase_if(ragged_folds, std::not_fn(ir::is_ragged));
  for (const schedule::Access& access : schedule::accesses(kernel)) {
    uses.push_back(use_of(access, reduce == nullptr || access.in_term ? 1 : 1 / terms, ragged_folds, domain));
  }
  const ir::Exprs all = ir::roots(kernel), hot = hot_roots(kernel), hot_nodes = ir::postorder(hot);
  for (const Expr root : all) contents |= root->contents;
  code_size = working_nodes(hot).size() + uses.size() + 1;
  multiplies_floats = std::any_of(hot_nodes.begin(), hot_nodes.end(), [](Expr node) {
    return is_float(node->type) &&
           (node->is(ir::Prim::mul) || node->is(ir::Prim::mul_rounded) || node->is(ir::Prim::fma));
  });
  std::int64_t size = main_size(hot_nodes, uses);
  // Where every operand is used again, it is the accumulators that must fit the registers.
  if (reduce != nullptr && std::none_of(uses.begin(), uses.end(), [&](const Use& use) { return is_dense(use); })) {
    size = std::max(size, size_of(reduce->term[0]->type));
  }
  lanes = std::min(works_in_bytes(*this) ? 2 * most_lanes : most_lanes, static_cast<int>(isa.vector_bytes() / size));

  operations = operations_in(hot);
  operations_by_axes_ = operations_by_axes(hot);
  if (const ir::Monoid* monoid = sink_monoid(kernel)) {
    combine_operations_ = operations_in({&monoid->combine, 1});
    if (reduce != nullptr) {
      final_operations = std::max(0.0, operations_in(all) - operations - combine_operations_);
      operations += operations_in({&monoid->append, 1});
      code_size += working_nodes({&monoid->append, 1}).size();
    }
  }
  for (const Expr node : hot_nodes) {
    if (node->op != Op::fold || node->free_levels > 1) continue;
    InnerFold& fold = inner_folds.emplace_back(inner_fold(node));
    operations -= fold.operations;
    if (!ir::is_ragged(node)) continue;
    fold.terms = fold.length = static_cast<std::int64_t>(ir::typical_trips(node, domain));
    fold.operations *= as_double(fold.length) / ir::trip_count(node);
  }
  operations = std::max(operations, 1.0);
}

bool CostModel::keeps_order() const {
  return match(
      kernel, [](const ir::Write&) { return false; },
      [](const ir::OneOf<ir::Reduce, ir::Scatter> auto& sink) { return !sink.monoid.traits.commutative; },
      [](const ir::OneOf<ir::Scan, ir::Select, ir::Sort> auto&) { return true; });
}

bool CostModel::is_dense(const Use& use) const {
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (!use.uses(axis) && domain[axis] > 1) return false;
  }
  return true;
}

int CostModel::lanes_for(std::int64_t extent) const {
  // Only where the extent is compiled in anyway.
  if (points < least_points_for_own_lanes || extent >= lanes) return lanes;
  return std::max(std::min(lanes, 4), static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(extent))));
}

double CostModel::access_cost(const Use& use, std::size_t axis, int width) const {
  if (!use.is_regular(axis)) return 2.0 * width;
  const double plain = stride_cost(use.strides[axis], use.writes, width);
  if (use.writes || !use.is_strided(axis)) return plain;

  double best = plain;
  const bool can_pack = axis < outputs && (use.node->speculatable || use.in_term) && !keeps_order() && !has_effects();
  for (std::size_t other = 0; other < domain.size(); ++other) {
    if (use.strides[other] == 1 && domain[other] >= 4) best = std::min(best, 1 + plain / 4);
    if (can_pack && !use.uses(other) && domain[other] >= 8) best = std::min(best, 1 + plain / as_double(domain[other]));
  }
  return best;
}

double CostModel::scatter_cost(std::size_t axis, int width) const {
  const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink);
  if (scatter == nullptr) return 0;
  const schedule::Bins bins = schedule::bins_of(*scatter);
  // Lanes that share a bin are combined first, and those with unrelated bins are updated one by one.
  if ((bins.moving_axes >> axis & 1U) == 0) return 3.0 * std::bit_width(static_cast<unsigned>(width));
  return (bins.contiguous_axes >> axis & 1U) != 0 ? 3 : 4.0 * width;
}

double CostModel::operations_lacking(std::uint64_t axes) const {
  double total = 0;
  for (const auto& [used, count] : operations_by_axes_) total += (axes & ~used) != 0 ? count : 0;
  return total;
}

// What a Reduce with lanes along `axis` saves by doing work once for all the rows of some other output axis.
double CostModel::shared_operations(std::size_t axis) const {
  double most = 0;
  if (axis >= outputs || !std::holds_alternative<ir::Reduce>(kernel.sink)) return most;
  for (std::size_t row = 0; row < outputs; ++row) {
    const std::uint64_t lanes_axis = std::uint64_t{1} << axis;
    const double shared = operations_lacking(lanes_axis | std::uint64_t{1} << row) - operations_lacking(lanes_axis);
    most = std::max(most, shared * (1 - 1 / as_double(domain[row])));
  }
  return most;
}

double CostModel::cost_with_lanes_along(std::size_t axis) const {
  const int width = lanes_for(domain[axis]);
  const bool folded = axis >= outputs, scans = std::holds_alternative<ir::Scan>(kernel.sink);
  const double rounds = std::bit_width(static_cast<unsigned>(width));
  double each_vector = operations - shared_operations(axis) + scatter_cost(axis, width), each_output = final_operations;
  for (const InnerFold& fold : inner_folds) {
    const bool once_a_row = (fold.node->axes >> axis & 1U) == 0;
    each_vector += fold.operations * (once_a_row ? 1 / as_double(domain[axis]) : (fold.ragged_axes >> axis & 1U) + 1.0);
  }
  for (const Use& use : uses) {
    if (use.inner_stride != 0 && !use.uses(axis) && !use.in_term) continue;
    if (folded && use.weight < 1) {
      each_output += 1;
    } else {
      each_vector += use.weight * access_cost(use, axis, width);
    }
  }
  const double share = vectors_per_point(domain[axis], width);
  if (!folded) return (each_vector + each_output / terms) * share;
  const double collapse = rounds * (combine_operations_ + 2);
  if (keeps_order()) each_vector += scans ? collapse : collapse / 2;
  return each_vector * share + (each_output + 4 + (keeps_order() ? 0 : collapse)) / terms;
}

double CostModel::cost_with_inner_lanes() const {
  double cost = operations + final_operations / terms + (std::holds_alternative<ir::Scatter>(kernel.sink) ? 4 : 0);
  double share = 1;
  for (const InnerFold& fold : inner_folds) {
    share = vectors_per_point(fold.length, lanes);
    cost += fold.operations * share * (fold.node->traits.commutative ? 1 : 3) + 16;
  }
  for (const Use& use : uses) {
    cost += use.weight * (use.inner_stride == 0 ? 1 : share * stride_cost(use.inner_stride, use.writes, lanes));
  }
  return cost;
}

}  // namespace ricci::backend::cpu
