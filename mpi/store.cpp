#include "store.hpp"

#include <map>
#include <unordered_map>

#include <ricci/create.hpp>

#include "inspector.hpp"
#include "ir/rewrite.hpp"
#include "reach.hpp"
#include "runtime/runner.hpp"
#include "transfer.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;
using ir::Op;

namespace {

Box hull(Box box, const Box& other) {
  for (std::size_t axis = 0; axis < box.first.size(); ++axis) {
    const Share a = box.along(axis), b = other.along(axis);
    box = box.with(axis, {std::min(a.first, b.first), std::max(a.end, b.end)});
  }
  return box;
}

}  // namespace

/// Elements of a slot that this rank has, and the position of the first in the whole.
struct Store::Window {
  Array array;
  Shape first;
};

/// What a rank fetches for one kernel.
struct Store::Copies {
  struct Copy {
    std::size_t slot;
    Box box;
    Array array{};
    /// After an inspector, it holds only these of the box's positions on the split axis, and none of the rank's own.
    std::optional<Slabs> slabs{};
    Array shifts{};
  };

  std::vector<Copy> all;
  /// A load that is not here reads in place.
  std::unordered_map<Expr, std::size_t> of_load;

  // Widens a box that is wanted already, where that takes no more elements than another box would.
  void add_box(Expr load) {
    const Box box = reach(load);
    const auto known = std::ranges::find_if(all, [&](const Copy& copy) {
      return copy.slot == load->buffer->slot &&
             ir::volume(hull(box, copy.box).extent) - ir::volume(box.extent) <= ir::volume(copy.box.extent);
    });
    of_load[load] = static_cast<std::size_t>(known - all.begin());
    if (known == all.end()) return all.push_back({load->buffer->slot, box});
    known->box = hull(box, known->box);
  }

  std::vector<Want> allocate(const Store& store) {
    std::vector<Want> wants;
    for (Copy& copy : all) {
      const Sharded& source = store.at(copy.slot);
      const std::size_t axis = *source.axis();
      if (copy.slabs) {
        copy.box = copy.box.with(axis, {0, copy.slabs->size});
        copy.shifts = array<std::int64_t>({copy.slabs->shifts.size()}, copy.slabs->shifts).to(source.device());
      }
      copy.array = empty(copy.box.extent, source.dtype(), source.device());
      std::int64_t filled = 0;
      for (const Share run : copy.slabs ? copy.slabs->runs : std::vector{copy.box.along(axis)}) {
        const Array place = part_of(copy.array, axis, {filled, filled + run.size()});
        wants.push_back({copy.slot, copy.box.with(axis, run).first, place});
        filled += run.size();
      }
    }
    return wants;
  }
};

void Store::put(std::size_t slot, const Sharded& array) {
  arrays_.resize(std::max(arrays_.size(), slot + 1));
  arrays_[slot] = array;
}

void Store::put(std::size_t slot, const Array& local, const std::optional<Partition>& partition) {
  const detail::Layout& whole = *program_.slots[slot].layout;
  const Array named = whole.axes.empty() ? local : local.with_axes(whole.axes);
  put(slot,
      partition ? group_.sharded(named, *partition, whole.origin) : group_.replicated(named.with_origin(whole.origin)));
}

void Store::allocate(std::size_t slot, const std::optional<Partition>& partition) {
  const detail::Layout& whole = *program_.slots[slot].layout;
  Shape shape = whole.shape;
  if (partition) shape[partition->axis] = share_of(partition->cuts, group_.rank()).size();
  group_.together([&] { put(slot, empty(shape, whole.dtype, *options_.device), partition); });
}

void Store::release(std::size_t slot) {
  if (holds(slot)) arrays_[slot].reset();
}

void Store::drop_slots(std::size_t first) {
  program_.slots.resize(first);
  arrays_.resize(first);
}

Exprs Store::split_loads(ir::ExprSpan roots) const {
  Exprs loads = ir::postorder(roots, [](Expr node) { return node->contains(Op::load); });
  std::erase_if(loads, [&](Expr node) { return node->op != Op::load || !is_split(node->buffer->slot); });
  return loads;
}

Store::Window Store::held(std::size_t slot) const {
  const Sharded& array = at(slot);
  Window window{array.local(), Box::of(array.shape()).first};
  if (array.axis()) window.first[*array.axis()] = own(slot).first;
  return window;
}

void Store::run(const std::vector<ir::Kernel>& pieces) {
  Copies copies;
  Exprs roots, inspected;
  for (const ir::Kernel& piece : pieces) std::ranges::copy(ir::roots(piece), std::back_inserter(roots));
  for (const Expr load : split_loads(roots)) {
    const std::size_t slot = load->buffer->slot, axis = *at(slot).axis();
    if (own(slot).holds(reach(load, axis))) continue;
    needs_inspector(load, axis) ? inspected.push_back(load) : copies.add_box(load);
  }

  const Shape on_any_rank = group_.greatest({inspected.size(), inspected.size() + copies.all.size()});
  if (on_any_rank[0] != 0) inspect(inspected, copies);
  if (on_any_rank[1] != 0) {
    std::vector<Want> wants;
    group_.together([&] { wants = copies.allocate(*this); });
    fetch(group_, wants, [&](std::size_t slot) -> const Sharded& { return at(slot); });
  }
  group_.together([&] {
    for (const ir::Kernel& piece : pieces) run_locally(piece, copies);
    synchronize(*options_.device);
  });
}

// The loads of one slot share their bins, and one copy.
void Store::inspect(const Exprs& loads, Copies& copies) {
  std::map<std::size_t, Exprs> by_slot;
  for (const Expr load : loads) by_slot[load->buffer->slot].push_back(load);
  // Two slots follow for each of those. They are this rank's alone, so they must go before any others are numbered.
  const std::size_t first_slot = program_.slots.size();
  std::vector<ir::Kernel> inspectors;
  group_.together([&] {
    for (const auto& [slot, of_slot] : by_slot) {
      const std::size_t axis = *at(slot).axis();
      const Shape shape{Bins(at(slot).shape()[axis]).count};
      std::array<const ir::Buffer*, 2> bins{};
      for (const ir::Buffer*& half : bins) {
        half = program_.buffer(program_.add_temporary(int64, shape));
        const std::vector<std::int64_t> blank(static_cast<std::size_t>(shape[0]), unread);
        put(half->slot, array<std::int64_t>(shape, blank).to(*options_.device), {});
      }
      for (const Expr load : of_slot) {
        inspectors.push_back(inspector(*program_.graph, load, axis, own(slot), bins[0], bins[1]));
      }
    }
  });
  run(inspectors);
  group_.together([&] {
    std::size_t next = first_slot;
    for (const auto& [slot, of_slot] : by_slot) {
      const auto least = at(next++).local().to_vector<std::int64_t>();
      const auto most = at(next++).local().to_vector<std::int64_t>();
      Copies::Copy copy{.slot = slot, .box = reach(of_slot[0]), .slabs = Slabs(least, most)};
      if (copy.slabs->size == 0) continue;
      for (const Expr load : of_slot) {
        copy.box = hull(copy.box, reach(load));
        copies.of_load[load] = copies.all.size();
      }
      copies.all.push_back(std::move(copy));
    }
  });
  drop_slots(first_slot);
}

void Store::run_locally(ir::Kernel piece, const Copies& copies) const {
  ir::Program local;
  local.scalars = program_.scalars;
  local.checks = program_.checks;
  local.statements = program_.statements;
  ir::Graph& graph = *local.graph;
  const auto buffer_in = [&](const Array& array, const ir::Buffer& whole) {
    return local.buffer(local.find_or_add_input(array), static_cast<int>(whole.byte_offset / ir::size_of(whole.type)));
  };
  // After a failed check a subscript is 0, which may lie outside the window: hence the clamp.
  const auto load_from = [&](const Window& window, const ir::Buffer& whole, Exprs subscripts) {
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      const std::int64_t extent = window.array.shape()[axis];
      if (extent == whole.shape[axis]) continue;
      subscripts[axis] = clamped(graph, graph.sub(subscripts[axis], graph.size(window.first[axis])), extent);
    }
    return graph.load(buffer_in(window.array, whole), subscripts);
  };

  ir::rewrite(graph, piece, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (node->op != Op::load) return nullptr;
    const ir::Buffer& whole = *node->buffer;
    const Exprs subscripts(operands.begin() + 1, operands.end());
    if (!copies.of_load.contains(node)) return load_from(held(whole.slot), whole, subscripts);
    const Copies::Copy& copy = copies.all[copies.of_load.at(node)];
    if (!copy.slabs) return load_from({copy.array, copy.box.first}, whole, subscripts);

    const std::size_t axis = *at(whole.slot).axis();
    const Expr position = subscripts[axis], bin = Bins(whole.shape[axis]).bin_of(graph, position);
    Exprs packed = subscripts;
    packed[axis] = graph.add(position, graph.load(local.buffer(local.find_or_add_input(copy.shifts)), {&bin, 1}));
    const Expr fetched = load_from({copy.array, copy.box.first}, whole, packed);
    if (own(whole.slot).size() == 0) return fetched;
    return graph.if_(lies_in(graph, position, own(whole.slot)), load_from(held(whole.slot), whole, subscripts),
                     fetched);
  });
  if (std::vector<ir::Assignment>* writes = ir::assignments(piece)) {
    for (ir::Assignment& write : *writes) {
      if (!is_split(write.buffer->slot)) continue;
      Expr& subscript = write.subscripts[*at(write.buffer->slot).axis()];
      subscript = graph.sub(subscript, graph.size(own(write.buffer->slot).first));
    }
  }
  for (const ir::Buffer** target : ir::targets(piece)) *target = buffer_in(at((*target)->slot).local(), **target);
  local.kernels.push_back(std::move(piece));
  runtime::run(std::move(local), options_);
}

}  // namespace ricci::mpi
