// A convolution layer has many short rows of outputs, and a processor's task would test its padding and transpose its
// filters again for each of them. So the image gets its margins first, and the filters are stored channels last.
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/sums/sums.hpp"
#include "transform/sums/wraps.hpp"

namespace ricci::transform {
namespace {

using namespace sums;

// Two more kernels must be small beside the layer, and the channels must fill a vector.
constexpr std::int64_t fewest_layer_points = 1 << 22, fewest_channels = 16, fewest_uses_of_filter = 256;

/// The kernel's axis along which its result is contiguous.
std::optional<std::size_t> channel_axis(const ir::Assignment& result) {
  for (std::size_t k = 0; k < result.subscripts.size(); ++k) {
    if (result.buffer->strides[k] == 1 && result.subscripts[k]->op == ir::Op::index)
      return result.subscripts[k]->position;
  }
  return std::nullopt;
}

bool is_contiguous_along(Expr load, std::size_t axis) {
  std::int64_t stride = 0;
  for (std::size_t k = 0; k < load->subscripts().size(); ++k)
    stride += load->buffer->strides[k] * ir::linear_form(load->subscripts()[k]).coefficient(0, axis);
  return stride == 1;
}

Expr stored_channels_last(const Builder& out, const Extents& domain, Expr filter, std::size_t channel) {
  ir::Binding there{0, Exprs(domain.size())}, back{0, {}};
  Extents shape;
  const auto add_axis = [&](std::size_t axis) {
    there.indices[axis] = out.graph.index(0, shape.size(), domain[axis]);
    back.indices.push_back(out.graph.index(0, axis, domain[axis]));
    shape.push_back(domain[axis]);
  };
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (axis != channel && (filter->axes >> axis & 1U) != 0) add_axis(axis);
  }
  add_axis(channel);
  const Expr moved = substitute(out.graph, filter, there);
  return substitute(out.graph, out.store({&moved, 1}, shape).front(), back);
}

void store_operands(const Builder& out, ir::Kernel& kernel) {
  auto* const reduce = std::get_if<ir::Reduce>(&kernel.sink);
  if (reduce == nullptr || reduce->tiled || reduce->folded < 2 || reduce->term.size() != 1 ||
      reduce->assignments.empty() || ir::volume(kernel.domain) < fewest_layer_points) {
    return;
  }
  const std::optional<std::size_t> channel = channel_axis(reduce->assignments[0]);
  if (!channel || kernel.domain[*channel] < fewest_channels) return;
  const std::uint64_t kept = (std::uint64_t{1} << (kernel.domain.size() - reduce->folded)) - 1;
  Exprs filters;
  bool has_window = false;
  for (const Expr node : ir::postorder(reduce->term)) {
    if (node->op != ir::Op::load) continue;
    const auto slides = [&](Expr subscript) { return (subscript->axes & kept) != 0 && (subscript->axes & ~kept) != 0; };
    if ((node->axes >> *channel & 1U) == 0) {
      has_window = has_window || std::ranges::any_of(node->subscripts(), slides);
    } else if (node->speculatable && node->free_levels == 1 &&
               ir::volume(restricted(kernel.domain, ~node->axes)) >= fewest_uses_of_filter) {
      filters.push_back(node);
    } else {
      return;
    }
  }
  if (!has_window || filters.empty()) return;
  std::unordered_map<Expr, Expr> copies;
  for (const Expr filter : filters) {
    if (!is_contiguous_along(filter, *channel))
      copies[filter] = stored_channels_last(out, kernel.domain, filter, *channel);
  }
  replace_nodes(out.graph, kernel, copies);
  reduce->term[0] = with_stored_margins(out, kernel.domain, reduce->term[0]);
}

}  // namespace

void store_layer_operands(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    store_operands(Builder(program, kernels), kernel);
    kernels.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform
