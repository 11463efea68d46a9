#include "splitter.hpp"

#include <atomic>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "reach.hpp"
#include "transform/passes.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;
using ir::Op;

namespace {

// What a rank holds at one time of others' operands, or of states, stays under this part of its own share.
constexpr std::int64_t blocks_in_share = 8;
// Smaller blocks would cost more in messages and launches than their memory is worth.
std::atomic<std::int64_t> least_block_bytes{1 << 20};

std::uint64_t serial_axes(const ir::Assignment& write) {
  std::uint64_t axes = 0;
  for (std::size_t axis = 0; axis < write.subscripts.size(); ++axis) {
    axes |= std::uint64_t{write.subscripts[axis]->contains(Op::step)} << axis;
  }
  return axes;
}

std::span<const ir::Assignment> writes_of(const ir::Kernel& kernel) {
  const std::vector<ir::Assignment>* writes = ir::assignments(kernel);
  return writes != nullptr ? std::span(*writes) : std::span<const ir::Assignment>();
}

// The last value on the way from `good` to `bad` that passes a test which, once failed, is never passed again.
std::int64_t last_good(std::int64_t good, std::int64_t bad, FunctionRef<bool(std::int64_t)> passes) {
  while (std::abs(bad - good) > 1) {
    const std::int64_t middle = good + (bad - good) / 2;
    (passes(middle) ? good : bad) = middle;
  }
  return good;
}

}  // namespace

std::int64_t set_least_block_bytes(std::int64_t bytes) { return least_block_bytes.exchange(bytes); }

Expr leading_index(Expr subscript) {
  Expr leader = nullptr;
  for (const Expr node : ir::postorder({&subscript, 1}, [](Expr node) { return node->op != Op::load; })) {
    if (node->op == Op::index && (leader == nullptr || node->bits > leader->bits)) leader = node;
  }
  return leader;
}

void Splitter::run() {
  const Kernels& kernels = program_.kernels;
  const std::size_t slots = program_.slots.size();
  std::vector<std::size_t> last_use(slots);
  serial_axes_.resize(slots);
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    for (const ir::Buffer* buffer : ir::buffers_read(kernels[k])) last_use[buffer->slot] = k;
    for (const ir::Buffer* buffer : ir::buffers_written(kernels[k])) last_use[buffer->slot] = k;
    for (const ir::Assignment& write : writes_of(kernels[k])) serial_axes_[write.buffer->slot] |= serial_axes(write);
  }
  for (std::size_t slot = 0; slot < slots; ++slot) {
    if (store_.is_split(slot)) greatest_input_ = std::max(greatest_input_, program_.slots[slot].layout->size);
  }

  for (std::size_t first = 0, end = 0; first < kernels.size(); first = end) {
    const std::vector<const ir::Loop*> loops = program_.loops_around(first);
    end = loops.empty() ? first + 1 : loops[0]->last;
    std::vector<std::int64_t> steps;
    loops.empty() ? run_kernel(kernels[first]) : run_loop(*loops[0], steps);
    store_.drop_slots(slots);
    for (std::size_t slot = 0; slot < slots; ++slot) {
      if (last_use[slot] < end && program_.slots[slot].role == ir::Slot::Role::temporary) store_.release(slot);
    }
  }
  for (std::size_t slot = 0; slot < slots; ++slot) {
    if (program_.slots[slot].role == ir::Slot::Role::output && !store_.holds(slot)) store_.allocate(slot);
  }
}

void Splitter::run_loop(const ir::Loop& loop, std::vector<std::int64_t>& steps) {
  for (steps.push_back(0); steps.back() < loop.count; ++steps.back()) {
    for (std::size_t k = loop.first; k < loop.last;) {
      const std::vector<const ir::Loop*> loops = program_.loops_around(k);
      const ir::Loop* const inner = loops.size() > steps.size() ? loops[steps.size()] : nullptr;
      inner != nullptr ? run_loop(*inner, steps) : run_step(program_.kernels[k], steps);
      k = inner != nullptr ? inner->last : k + 1;
    }
  }
  steps.pop_back();
}

void Splitter::run_step(ir::Kernel kernel, std::span<const std::int64_t> steps) {
  for (const ir::Assignment& write : writes_of(kernel)) {
    if (!store_.is_split(write.buffer->slot)) continue;
    const std::size_t axis = *store_.at(write.buffer->slot).axis();
    if (!write.subscripts[axis]->contains(Op::step)) continue;
    fail(ErrorKind::shape,
         "the program cannot be split: a serial index runs along axis {} of the array that it updates, which is the "
         "split axis, so each rank would wait for the one before; split another axis",
         axis);
  }
  ir::rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan) {
    return node->op == Op::step ? graph_.size(steps[node->position]) : nullptr;
  });
  const std::size_t slots = program_.slots.size();
  run_kernel(std::move(kernel));
  store_.drop_slots(slots);
}

void Splitter::run_kernel(ir::Kernel kernel) {
  if (ir::volume(kernel.domain) == 0 || ir::roots(kernel).empty()) return;
  // No kernel has written an empty array.
  for (const ir::Buffer* buffer : ir::buffers_read(kernel)) {
    if (!store_.holds(buffer->slot)) store_.allocate(buffer->slot);
  }
  if (transform::effects_of(kernel) != nullptr) return clear_touched(kernel);
  match(
      kernel, [&](const ir::Write&) { write_or_scatter(kernel, false); },
      [&](const ir::Scatter&) { write_or_scatter(kernel, true); }, [&](const ir::Scan&) { scan(kernel); },
      [&](const ir::Sort&) { sort(kernel); },
      [&](const ir::OneOf<ir::Reduce, ir::Select> auto&) { run_whole(kernel); });
}

void Splitter::write_or_scatter(ir::Kernel kernel, bool scatters) {
  for (ir::Kernel& part : scatters ? Kernels{std::move(kernel)} : by_placement(std::move(kernel))) {
    const std::size_t first_state = program_.slots.size();
    while (hoist_a_fold(part)) {
    }
    if (scatters) {
      scatter(part);
    } else if (!adopt_state(part, first_state)) {
      write(std::move(part));
    }
  }
}

std::optional<Splitter::Split> Splitter::choose(const Exprs& loads, IndexTest allowed) const {
  std::optional<Split> best;
  for (const Expr load : loads) {
    const Sharded& array = store_.at(load->buffer->slot);
    const Expr index = leading_index(load->subscripts()[*array.axis()]);
    if (index == nullptr || index->bits == 0 || !allowed(index)) continue;
    if (best && ir::volume(best->load->buffer->shape) >= ir::volume(load->buffer->shape)) continue;
    const auto extent = static_cast<std::int64_t>(index->bits);
    best = Split{index, array.cuts(), load};
    if (extent == array.cuts().back()) continue;
    // An index that shifts have made a little shorter or longer keeps the operand's cuts, centred on them.
    const std::int64_t margin = (array.cuts().back() - extent) / 2;
    for (std::int64_t& cut : best->cuts) cut = std::clamp<std::int64_t>(cut - margin, 0, extent);
    best->cuts.front() = 0;
    best->cuts.back() = extent;
    if (std::abs(margin) > extent / std::ssize(best->cuts) / 4) best->cuts = even_cuts(extent, group_.size());
  }
  return best;
}

// This many elements are slight beside a rank's share of the kernel's greatest array.
std::int64_t Splitter::slight_size(const ir::Kernel& kernel) const {
  std::int64_t greatest = 0;
  for (const Buffers& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
    for (const ir::Buffer* buffer : buffers) greatest = std::max(greatest, ir::volume(buffer->shape));
  }
  return greatest / static_cast<std::int64_t>(group_.size()) / blocks_in_share;
}

// An operand that is slight, or fits in one block, is simply fetched. That leaves the kernel in one piece, and the
// ranks need not wait for each other on the way.
bool Splitter::is_worth_a_ring(const Split& split, const ir::Kernel& kernel) const {
  const ir::Buffer& operand = *split.load->buffer;
  return group_.size() > 1 &&
         ir::volume(operand.shape) >
             std::max<std::int64_t>(slight_size(kernel), least_block_bytes / ir::size_of(operand.type));
}

// Every rank makes a state for every result. So that those stay slight, many results are made a band at a time.
std::optional<Partition> Splitter::bands_of(const Shape& states, const ir::Kernel& kernel) const {
  const std::int64_t room = std::max({slight_size(kernel), least_block_bytes / 8, std::int64_t{1}});
  const std::int64_t count = group_.size() > 1 ? ir::volume(states) / room : 1;
  if (count <= 1) return std::nullopt;
  auto extent = std::ranges::find_if(states, [&](std::int64_t found) { return found >= count; });
  if (extent == states.end()) extent = std::ranges::max_element(states);
  return Partition{static_cast<std::size_t>(extent - states.begin()),
                   even_cuts(*extent, static_cast<std::size_t>(std::min(count, *extent)))};
}

// Another index of a kernel that is shared out along `axis`, if a great operand is split along one.
std::optional<Splitter::Split> Splitter::ring_of(const ir::Kernel& kernel, std::size_t axis) const {
  const auto is_another = [&](Expr index) { return is_kernel_index(index) && index->position != axis; };
  const std::optional<Split> ring = choose(store_.split_loads(ir::roots(kernel)), is_another);
  return ring && is_worth_a_ring(*ring, kernel) ? ring : std::nullopt;
}

// A rank takes the shares of `ring` in turn, starting from its own, and a great share in several blocks.
void Splitter::go_round(const Split& ring, FunctionRef<Kernels(Share, bool)> work) {
  const detail::Layout& operand = *program_.slots[ring.load->buffer->slot].layout;
  const std::size_t rank = group_.rank(), ranks = group_.size();
  const std::int64_t share_bytes =
      operand.size / static_cast<std::int64_t>(ranks) * static_cast<std::int64_t>(operand.item_size);
  const auto blocks =
      static_cast<std::size_t>(std::clamp<std::int64_t>(share_bytes / least_block_bytes, 1, blocks_in_share));
  for (std::size_t step = 0; step < ranks; ++step) {
    const std::size_t owner = (rank + step) % ranks;
    const Share share = share_of(ring.cuts, owner);
    const Shape cuts = even_cuts(share.size(), blocks);
    for (std::size_t k = 0; k < blocks; ++k) {
      const Share block{share.first + cuts[k], share.first + cuts[k + 1]};
      store_.run(block.size() > 0 ? work(block, owner < rank) : Kernels());
    }
  }
}

void Splitter::run_share(const ir::Kernel& kernel, std::size_t axis, Share share, const std::optional<Split>& ring) {
  if (!ring) return store_.run(pieces(kernel, axis, share));
  go_round(*ring,
           [&](Share block, bool) { return pieces(narrowed(kernel, ring->index->position, block), axis, share); });
}

// The loads that a rank can read in place at the middle of its share, it reads in place throughout the interior. So
// only the edges need copies.
std::vector<Share> Splitter::edges_and_interior(ir::ExprSpan roots, Expr index, Share share) const {
  if (share.size() == 0) return {};
  const auto is_local = [&](Expr load, Share part) {
    const std::size_t slot = load->buffer->slot;
    return store_.own(slot).holds(reach(load, *store_.at(slot).axis(), index, part));
  };
  const std::int64_t middle = share.first + share.size() / 2;
  Exprs loads = store_.split_loads(roots);
  std::erase_if(loads, [&](Expr load) { return is_local(load, share) || !is_local(load, {middle, middle + 1}); });
  const auto all_local = [&](Share part) {
    return std::ranges::all_of(loads, [&](Expr load) { return is_local(load, part); });
  };
  const std::int64_t first =
      last_good(middle, share.first - 1, [&](std::int64_t at) { return all_local({at, middle + 1}); });
  const std::int64_t end =
      last_good(middle + 1, share.end + 1, [&](std::int64_t at) { return all_local({first, at}); });
  std::vector<Share> parts{{share.first, first}, {first, end}, {end, share.end}};
  std::erase_if(parts, [](Share part) { return part.size() == 0; });
  return parts;
}

Splitter::Kernels Splitter::pieces(const ir::Kernel& kernel, std::size_t axis, Share share) const {
  Kernels all;
  for (const Share part : edges_and_interior(ir::roots(kernel), graph_.index(0, axis, kernel.domain[axis]), share)) {
    all.push_back(narrowed(kernel, axis, part));
  }
  return all;
}

ir::Kernel Splitter::narrowed(ir::Kernel kernel, std::size_t axis, Share share) const {
  ir::substitute_indices(graph_, kernel, narrowing(graph_, 0, axis, share).indices);
  kernel.domain[axis] = share.size();
  return kernel;
}

Splitter::Buffers Splitter::new_buffers(std::span<const ir::Type> types, const Shape& shape) {
  Buffers buffers;
  for (const ir::Type type : types)
    buffers.push_back(program_.buffer(program_.add_temporary(ir::dtype_of(type), shape)));
  return buffers;
}

Exprs Splitter::loads_of(const Buffers& buffers) const {
  Exprs loads;
  for (const ir::Buffer* buffer : buffers) loads.push_back(graph_.load(buffer, graph_.indices(0, buffer->shape)));
  return loads;
}

ir::Kernel Splitter::assign(const Buffers& buffers, ir::ExprSpan values) const {
  ir::Write sink;
  for (std::size_t k = 0; k < buffers.size(); ++k) {
    sink.assignments.push_back({buffers[k], graph_.indices(0, buffers[k]->shape), values[k]});
  }
  return {buffers[0]->shape, std::move(sink)};
}

}  // namespace ricci::mpi
