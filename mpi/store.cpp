#include "store.hpp"

#include <algorithm>
#include <unordered_map>

#include "array/access.hpp"
#include "ir/range.hpp"
#include "ir/rewrite.hpp"
#include "runtime/runner.hpp"

namespace ricci::mpi {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

ir::Range held_within(ir::Range range, ir::Range bounds) {
  return {std::clamp(range.low, bounds.low, bounds.high), std::clamp(range.high, bounds.low, bounds.high)};
}

// It leaves out what a failed check falls back on, since nothing that is computed from that is kept.
ir::Range narrow_range(Expr node, std::span<const ir::Range> operands) {
  if (node->op == Op::check) return operands[1];
  const bool decided = (node->op == Op::where || node->op == Op::if_) && operands[0].low == operands[0].high;
  return decided ? operands[operands[0].low != 0 ? 1 : 2] : ir::derive_range(*node, operands);
}

Box box_of(Expr load) {
  Box box;
  for (std::size_t axis = 0; axis < load->subscripts().size(); ++axis) {
    const Share read = reach(load, axis);
    box.first.push_back(read.first);
    box.extent.push_back(read.size());
  }
  return box;
}

// Widens a box that is wanted already, where that takes no more elements than another box would.
std::size_t add_want(std::vector<Group::Want>& wants, std::size_t slot, const Box& box) {
  for (std::size_t k = 0; k < wants.size(); ++k) {
    if (wants[k].source != slot) continue;
    const Box& known = wants[k].box;
    Box hull = box;
    for (std::size_t axis = 0; axis < box.first.size(); ++axis) {
      hull.first[axis] = std::min(box.first[axis], known.first[axis]);
      hull.extent[axis] =
          std::max(box.first[axis] + box.extent[axis], known.first[axis] + known.extent[axis]) - hull.first[axis];
    }
    if (ir::volume(hull.extent) - ir::volume(box.extent) > ir::volume(known.extent)) continue;
    wants[k].box = hull;
    return k;
  }
  wants.push_back({slot, box});
  return wants.size() - 1;
}

}  // namespace

Share reach(Expr load, std::size_t axis, Expr index, Share share) {
  const Expr subscript = load->subscripts()[axis];
  std::unordered_map<Expr, ir::Range> ranges;
  const auto range_of = [&](Expr node) {
    if (node == index) return ir::Range{share.first, share.end - 1};
    const auto found = ranges.find(node);
    return found != ranges.end() ? found->second : node->range;
  };
  const auto is_arithmetic = [](Expr node) {
    const Op op = node->op;
    return (ir::is_integer(node->type) || node->type == ir::Type::boolean) &&
           (op == Op::prim || op == Op::cast || op == Op::where || op == Op::if_ || op == Op::check);
  };
  for (const Expr node : ir::postorder({&subscript, 1}, is_arithmetic)) {
    std::vector<ir::Range> operands;
    for (const Expr operand : node->operands) operands.push_back(range_of(operand));
    ranges[node] = held_within(narrow_range(node, operands), node->range);
  }
  const ir::Range read = held_within(range_of(subscript), {0, load->buffer->shape[axis] - 1});
  return {static_cast<std::int64_t>(read.low), static_cast<std::int64_t>(read.high) + 1};
}

/// Elements of a slot that this rank has, and the position of the first in the whole.
struct Store::Window {
  Array array;
  Shape first;
};

void Store::put(std::size_t slot, const Sharded& array) {
  arrays_.resize(std::max(arrays_.size(), slot + 1));
  arrays_[slot] = array;
}

void Store::release(std::size_t slot) {
  if (holds(slot)) arrays_[slot].reset();
}

void Store::allocate(std::size_t slot, const std::optional<Partition>& partition) {
  const detail::Layout& whole = *program_.slots[slot].layout;
  group_.together([&] {
    Shape shape = whole.shape;
    if (partition) shape[partition->axis] = share_of(partition->cuts, group_.rank()).size();
    Array local = empty(shape, whole.dtype, *options_.device);
    if (!whole.axes.empty()) local = local.with_axes(whole.axes);
    put(slot, partition ? group_.sharded(local, partition->axis, partition->cuts, whole.origin)
                        : group_.replicated(local.with_origin(whole.origin)));
  });
}

Exprs Store::split_loads(ir::ExprSpan roots) const {
  Exprs loads = ir::postorder(roots, [](Expr node) { return node->contains(Op::load); });
  std::erase_if(loads, [&](Expr node) { return node->op != Op::load || !is_split(node->buffer->slot); });
  return loads;
}

Store::Window Store::held(std::size_t slot) const {
  const Sharded& array = at(slot);
  Window window{array.local(), std::vector<std::int64_t>(array.shape().size())};
  if (array.axis()) window.first[*array.axis()] = array.cuts()[group_.rank()];
  return window;
}

bool Store::reads_in_place(Expr load, const std::vector<ir::Kernel>& pieces) const {
  const Sharded& array = at(load->buffer->slot);
  const Share read = reach(load, *array.axis()), own = share_of(array.cuts(), group_.rank());
  if (read.first < own.first || read.end > own.end) return false;
  if (pieces.size() == 1 || ir::assignments(pieces[0]) == nullptr) return true;
  // One piece must not see what another has written.
  const auto is_own_element = [&](const ir::Kernel& piece) {
    return std::ranges::any_of(*ir::assignments(piece), [&](const ir::Assignment& write) {
      return write.buffer == load->buffer && std::ranges::equal(write.subscripts, load->subscripts());
    });
  };
  const auto overlaps = [&](const ir::Assignment& write) {
    return detail::may_overlap(array.local(), at(write.buffer->slot).local());
  };
  return std::ranges::none_of(*ir::assignments(pieces[0]), overlaps) ||
         (std::ranges::any_of(pieces, is_own_element) && std::ranges::all_of(pieces, [&](const ir::Kernel& piece) {
            return is_own_element(piece) || std::ranges::count(split_loads(ir::roots(piece)), load) == 0;
          }));
}

void Store::run(const std::vector<ir::Kernel>& pieces) const {
  std::vector<Group::Want> wants;
  std::unordered_map<Expr, std::size_t> fetched;
  for (const ir::Kernel& piece : pieces) {
    for (const Expr load : split_loads(ir::roots(piece))) {
      if (!reads_in_place(load, pieces)) fetched[load] = add_want(wants, load->buffer->slot, box_of(load));
    }
  }
  const std::vector<Array> copies = group_.fetch(wants, [&](std::size_t slot) -> const Sharded& { return at(slot); });
  group_.together([&] {
    for (const ir::Kernel& piece : pieces) {
      run_locally(piece, [&](Expr load) {
        const auto found = fetched.find(load);
        if (found == fetched.end()) return held(load->buffer->slot);
        return Window{copies[found->second], wants[found->second].box.first};
      });
    }
    synchronize(*options_.device);
  });
}

void Store::run_locally(ir::Kernel piece, FunctionRef<Window(Expr)> window_of) const {
  ir::Program local;
  local.scalars = program_.scalars;
  local.checks = program_.checks;
  ir::Graph& graph = *local.graph;
  const auto buffer_in = [&](const Window& window, const ir::Buffer& whole) {
    const auto part = static_cast<int>(whole.byte_offset / ir::size_of(whole.type));
    return local.buffer(local.find_or_add_input(window.array), part);
  };

  ir::rewrite(graph, piece, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (node->op == Op::store) {
      return graph.store(operands[0], buffer_in(held(node->buffer->slot), *node->buffer), operands.subspan(2),
                         operands[1]);
    }
    if (node->op != Op::load) return nullptr;
    const Window window = window_of(node);
    Exprs subscripts(operands.begin() + 1, operands.end());
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      const std::int64_t extent = window.array.shape()[axis];
      if (extent == node->buffer->shape[axis]) continue;
      // After a failed check a subscript is 0, which may lie outside the window. Where ranges allow, no clamp is left.
      const Expr inside = graph.sub(subscripts[axis], graph.size(window.first[axis]));
      subscripts[axis] =
          graph.prim(ir::Prim::min, {graph.prim(ir::Prim::max, {inside, graph.integer(0)}), graph.size(extent - 1)});
    }
    return graph.load(buffer_in(window, *node->buffer), subscripts, operands[0]);
  });
  if (std::vector<ir::Assignment>* writes = ir::assignments(piece)) {
    for (ir::Assignment& write : *writes) {
      const Shape first = held(write.buffer->slot).first;
      for (std::size_t axis = 0; axis < first.size(); ++axis) {
        write.subscripts[axis] = graph.sub(write.subscripts[axis], graph.size(first[axis]));
      }
    }
  }
  for (const ir::Buffer** target : ir::targets(piece)) *target = buffer_in(held((*target)->slot), **target);
  local.kernels.push_back(std::move(piece));
  runtime::run(std::move(local), options_);
}

}  // namespace ricci::mpi
