#include "ir/program.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include "array/access.hpp"
#include "ir/callee.hpp"

namespace ricci::ir {
namespace {

using detail::ArrayAccess;

std::atomic<std::uint64_t> epoch{0};

std::uint32_t add_slot(Program& program, Slot::Role role, std::shared_ptr<const detail::Layout> layout) {
  if (program.slots.empty()) program.slots.reserve(8);
  program.slots.push_back({role, std::move(layout)});
  return static_cast<std::uint32_t>(program.slots.size() - 1);
}

std::shared_ptr<const detail::Layout> new_layout(DType type, const Shape& shape) {
  return std::make_shared<const detail::Layout>(detail::row_major(shape, type, cpu()));
}

}  // namespace

std::uint64_t dispatch_epoch() { return epoch.load(std::memory_order_acquire); }
void advance_dispatch_epoch() { epoch.fetch_add(1, std::memory_order_acq_rel); }

std::uint32_t Program::add_input(const Array& array) {
  inputs.push_back(ArrayAccess::shared_layout(array) ? array : empty({0}, array.dtype()));
  return add_slot(*this, Slot::Role::input, ArrayAccess::shared_layout(inputs.back()));
}

std::uint32_t Program::find_or_add_input(const Array& array) {
  auto input = inputs.begin();
  for (std::uint32_t slot = 0; slot < slots.size() && input != inputs.end(); ++slot) {
    if (slots[slot].role != Slot::Role::input) continue;
    const Array& known = *input++;
    if (known.data() == array.data() && known.dtype() == array.dtype() && known.device() == array.device() &&
        known.shape() == array.shape() && known.strides() == array.strides() &&
        known.read_only() == array.read_only()) {
      return slot;
    }
  }
  return add_input(array);
}

std::uint32_t Program::add_output(std::shared_ptr<const detail::Layout> row_major_layout) {
  return add_slot(*this, Slot::Role::output, std::move(row_major_layout));
}

std::uint32_t Program::add_output(DType type, const Shape& shape) { return add_output(new_layout(type, shape)); }

std::uint32_t Program::add_temporary(DType type, const Shape& shape) {
  return add_slot(*this, Slot::Role::temporary, new_layout(type, shape));
}

Expr Program::add_scalar(Type type, Bits value) {
  scalars.push_back(value);
  return graph->argument(type, scalars.size() - 1);
}

std::size_t Program::add_check(CheckSite site) {
  checks.push_back(std::move(site));
  return checks.size() - 1;
}

const Buffer* Program::buffer(std::uint32_t slot, int part) const {
  const detail::Layout& layout = *slots[slot].layout;
  Buffer view{slot, type_of(layout.dtype), 0, layout.shape, layout.strides};
  view.byte_offset = part * size_of(view.type);
  for (std::int64_t& stride : view.strides) stride *= layout.size == 0 ? 0 : is_complex(layout.dtype) ? 2 : 1;
  return graph->buffer(view);
}

bool Program::may_overlap(std::uint32_t a, std::uint32_t b) const {
  const std::pair<std::uint32_t, std::uint32_t> pair = std::minmax(a, b);
  return a == b || std::find(overlaps.begin(), overlaps.end(), pair) != overlaps.end();
}

const Loop* Program::loop_around(std::size_t kernel) const {
  for (auto loop = std::ranges::upper_bound(loops, kernel, {}, &Loop::first); loop != loops.begin();) {
    if (kernel < (--loop)->last) return &*loop;
  }
  return nullptr;
}

std::vector<const Loop*> Program::loops_around(std::size_t kernel) const {
  std::vector<const Loop*> found;
  for (const Loop& loop : loops) {
    if (loop.first <= kernel && kernel < loop.last) found.push_back(&loop);
  }
  return found;
}

std::int64_t Program::runs_of(std::size_t kernel) const {
  std::vector<std::int64_t> counts;
  for (const Loop* loop : loops_around(kernel)) counts.push_back(loop->count);
  return volume(counts);
}

std::int64_t volume(std::span<const std::int64_t> extents) {
  Int128 product = 1;
  for (const std::int64_t extent : extents) {
    product = std::clamp(product * extent, Int128{0}, Int128{std::numeric_limits<std::int64_t>::max()});
  }
  return static_cast<std::int64_t>(product);
}

Digest digest(const Program& program) {
  Digest whole;
  for (const Slot& slot : program.slots) {
    const detail::Layout& layout = *slot.layout;
    whole.mix(slot.role).mix(layout.dtype).mix_all(layout.shape).mix_all(layout.strides);
    if (slot.role == Slot::Role::output) whole.mix_all(layout.origin).mix_all(layout.axes);
  }
  for (const Kernel& kernel : program.kernels) whole.mix(digest(kernel));
  for (const Loop& loop : program.loops) whole.mix(loop.first).mix(loop.last).mix(loop.count);
  return whole.mix(program.slots.size()).mix(program.scalars.size()).mix(program.checks.size());
}

}  // namespace ricci::ir
