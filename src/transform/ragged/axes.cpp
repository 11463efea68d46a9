// Finding the ragged axis of a kernel from its mask.
#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/rewrite.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

void set_mask(ir::Kernel& kernel, Expr mask) {
  if (mask != nullptr && mask->is_constant() && mask->bits != 0) mask = nullptr;
  if (auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) {
    scatter->mask = mask;
    return;
  }
  for (ir::Assignment& one : *assignments(kernel)) one.mask = mask;
}

// The axes that the length depends on come first, then the ragged one, then the rest.
void move_outwards(ir::Graph& graph, RaggedKernel& ragged) {
  ir::Kernel& kernel = ragged.kernel;
  std::vector<std::size_t> order(kernel.domain.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_row = [&](std::size_t axis) { return (ragged.length->axes >> axis & 1U) != 0; };
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return is_row(axis) ? 0 : axis == ragged.axis ? 1 : 2; });
  Extents domain;
  Exprs images(order.size());
  for (const std::size_t axis : order) {
    images[axis] = graph.index(0, domain.size(), kernel.domain[axis]);
    domain.push_back(kernel.domain[axis]);
  }
  ragged.axis = static_cast<std::size_t>(std::popcount(ragged.length->axes));
  ragged.length = ir::substitute(graph, ragged.length, {0, images});
  ir::substitute_indices(graph, kernel, images);
  kernel.domain = std::move(domain);
  if (ir::Monoid* monoid = sink_monoid(kernel)) monoid->append = monoid->combine;
}

}  // namespace

Expr Rows::number(ir::Graph& graph) const {
  Expr row = graph.integer(0);
  for (std::size_t axis = 0; axis < domain_.size(); ++axis) {
    if (domain_[axis] != 1)
      row = graph.add(graph.mul(row, graph.size(domain_[axis])), graph.index(0, axis, domain_[axis]));
  }
  return row;
}

Exprs Rows::indices(ir::Graph& graph, Expr row) const {
  Exprs found(domain_.size());
  for (std::size_t axis = domain_.size(); axis-- > 0;) {
    if (domain_[axis] == 1) continue;
    found[axis] = graph.prim(ir::Prim::rem, {row, graph.size(domain_[axis])});
    row = graph.prim(ir::Prim::div, {row, graph.size(domain_[axis])});
  }
  return found;
}

Expr common_mask(const ir::Kernel& kernel) {
  if (const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) return scatter->mask;
  if (!is_plain_write(kernel) || assignments(kernel)->empty()) return nullptr;
  const std::vector<ir::Assignment>& all = *assignments(kernel);
  const auto is_alike = [&](const ir::Assignment& one) { return one.mask == all[0].mask && !one.per_row; };
  return std::ranges::all_of(all, is_alike) ? all[0].mask : nullptr;
}

void restrict_to(ir::Graph& graph, ir::Kernel& kernel, Expr condition) {
  const Expr mask = common_mask(kernel);
  set_mask(kernel, mask != nullptr ? graph.if_(condition, mask, graph.boolean(false)) : condition);
}

std::optional<RaggedKernel> find_ragged_axis(ir::Graph& graph, const ir::Kernel& kernel, std::size_t first_axis) {
  const Expr mask = common_mask(kernel), no = graph.boolean(false);
  for (std::size_t axis = first_axis; mask != nullptr && axis < kernel.domain.size(); ++axis) {
    if (kernel.domain[axis] <= longest_masked_loop) continue;
    const auto support = schedule::support_of(graph, {&mask, 1}, {&no, 1}, graph.index(0, axis, kernel.domain[axis]));
    if (!support || is_regular(*support)) continue;

    RaggedKernel ragged{kernel, axis, narrow_folds(graph, Exprs{length_of(graph, *support)}, Narrowing::by_data)[0]};
    const Exprs inside = schedule::within(graph, *support, roots(kernel));
    auto next = inside.begin();
    for (Expr* root : roots(ragged.kernel)) *root = *next++;
    Exprs images = graph.indices(0, kernel.domain);
    images[axis] = graph.add(support->first, images[axis]);
    ir::substitute_indices(graph, ragged.kernel, images);
    set_mask(ragged.kernel, common_mask(ragged.kernel));
    const ir::Monoid* monoid = sink_monoid(kernel);
    if (monoid == nullptr || monoid->traits.commutative) move_outwards(graph, ragged);
    return ragged;
  }
  return std::nullopt;
}

bool has_one_bin_for_row(const RaggedKernel& ragged) {
  const auto* scatter = std::get_if<ir::Scatter>(&ragged.kernel.sink);
  return scatter != nullptr && scatter->monoid.traits.commutative &&
         (axes_of(scatter->subscripts) >> ragged.axis & 1U) == 0;
}

Exprs folds_of_points(const RaggedKernel& ragged) {
  Exprs folds = standing_folds(ragged.kernel);
  std::erase_if(folds, [&](Expr fold) { return (fold->axes >> ragged.axis & 1U) == 0; });
  return folds;
}

bool has_inner_range_to_share_folds(const RaggedKernel& ragged) {
  const Expr mask = common_mask(ragged.kernel);
  const auto is_shared = [&](Expr fold) {
    return ir::is_ragged(fold) && (mask->axes & ~fold->axes) >> ragged.axis > 1;
  };
  return mask != nullptr && std::ranges::any_of(folds_of_points(ragged), is_shared);
}

}  // namespace ricci::transform::ragged
