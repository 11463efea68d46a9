#include "ir/program.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <unordered_set>

#include "array/access.hpp"
#include "ir/callee.hpp"
#include "ir/rewrite.hpp"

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

template <class Assignments, class Visit>
void for_each_root_of(Assignments& assignments, Visit visit) {
  for (auto& assignment : assignments) {
    visit(assignment.mask);
    std::for_each(assignment.subscripts.begin(), assignment.subscripts.end(), visit);
    visit(assignment.value);
  }
}

// `KernelType` is Kernel or const Kernel. Nulls are visited too.
template <class KernelType, class Visit>
void for_each_root(KernelType& kernel, Visit visit) {
  const auto visit_all = [&](auto& list) { std::for_each(list.begin(), list.end(), visit); };
  std::visit(
      [&](auto& sink) {
        if constexpr (requires { sink.monoid; }) {
          visit_all(sink.term);
          visit(sink.monoid.identity);
          visit(sink.monoid.combine);
          visit(sink.monoid.append);
        }
        if constexpr (requires { sink.mask; }) visit(sink.mask);
        if constexpr (requires { sink.subscripts; }) visit_all(sink.subscripts);
        if constexpr (requires { sink.values; }) visit_all(sink.values);
        if constexpr (requires { sink.effects; }) visit(sink.effects);
        if constexpr (requires { sink.assignments; }) for_each_root_of(sink.assignments, visit);
        if constexpr (requires { sink.in_passing; }) for_each_root_of(sink.in_passing, visit);
      },
      kernel.sink);
}

template <class KernelType, class Visit>
void for_each_target(KernelType& kernel, Visit visit) {
  std::visit(
      [&](auto& sink) {
        if constexpr (requires { sink.assignments; }) {
          for (auto& assignment : sink.assignments) visit(assignment.buffer);
        } else {
          for (auto& target : sink.targets) visit(target);
        }
        if constexpr (requires { sink.in_passing; }) {
          for (auto& assignment : sink.in_passing) visit(assignment.buffer);
        }
        if constexpr (requires { sink.count; }) visit(sink.count);
      },
      kernel.sink);
}

std::vector<const Buffer*> without_repeats(std::vector<const Buffer*> buffers) {
  std::unordered_set<const Buffer*> seen;
  if (buffers.size() > 1) std::erase_if(buffers, [&](const Buffer* buffer) { return !seen.insert(buffer).second; });
  return buffers;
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
  const auto found = std::ranges::upper_bound(loops, kernel, {}, &Loop::last);
  return found != loops.end() && found->first <= kernel ? &*found : nullptr;
}

std::vector<Expr*> roots(Kernel& kernel) {
  std::vector<Expr*> all;
  for_each_root(kernel, [&](Expr& root) {
    if (root != nullptr) all.push_back(&root);
  });
  return all;
}

Exprs roots(const Kernel& kernel) {
  Exprs all;
  for_each_root(kernel, [&](Expr root) {
    if (root != nullptr) all.push_back(root);
  });
  return all;
}

std::vector<Assignment>* assignments(Kernel& kernel) {
  if (auto* write = std::get_if<Write>(&kernel.sink)) return &write->assignments;
  if (auto* reduce = std::get_if<Reduce>(&kernel.sink)) return &reduce->assignments;
  if (auto* scan = std::get_if<Scan>(&kernel.sink)) return &scan->assignments;
  return nullptr;
}

const std::vector<Assignment>* assignments(const Kernel& kernel) { return assignments(const_cast<Kernel&>(kernel)); }

std::span<const Assignment> assignments_in_passing(const Kernel& kernel) {
  const auto* const reduce = std::get_if<Reduce>(&kernel.sink);
  return reduce != nullptr ? reduce->in_passing : std::span<const Assignment>();
}

Exprs roots_of(std::span<const Assignment> assignments) {
  Exprs all;
  for_each_root_of(assignments, [&](Expr root) {
    if (root != nullptr) all.push_back(root);
  });
  return all;
}

Exprs term_roots(const Reduce& reduce) {
  Exprs all = roots_of(reduce.in_passing);
  all.insert(all.begin(), reduce.term.begin(), reduce.term.end());
  return all;
}

Monoid* sink_monoid(Kernel& kernel) {
  if (auto* reduce = std::get_if<Reduce>(&kernel.sink)) return &reduce->monoid;
  if (auto* scatter = std::get_if<Scatter>(&kernel.sink)) return &scatter->monoid;
  if (auto* scan = std::get_if<Scan>(&kernel.sink)) return &scan->monoid;
  return nullptr;
}

const Monoid* sink_monoid(const Kernel& kernel) { return sink_monoid(const_cast<Kernel&>(kernel)); }

std::size_t folded_axes(const Kernel& kernel) {
  if (const auto* reduce = std::get_if<Reduce>(&kernel.sink)) return reduce->folded;
  if (const auto* scan = std::get_if<Scan>(&kernel.sink)) return scan->folded;
  return 0;
}

std::vector<const Buffer**> targets(Kernel& kernel) {
  std::vector<const Buffer**> all;
  for_each_target(kernel, [&](const Buffer*& target) { all.push_back(&target); });
  return all;
}

std::vector<const Buffer*> buffers_read(const Kernel& kernel) {
  std::vector<const Buffer*> buffers;
  for (const Expr node : postorder(roots(kernel), [](Expr node) { return node->contains(Op::load); })) {
    if (node->op == Op::load) buffers.push_back(node->buffer);
  }
  return without_repeats(std::move(buffers));
}

std::vector<const Buffer*> buffers_written(const Kernel& kernel) {
  std::vector<const Buffer*> buffers;
  for_each_target(kernel, [&](const Buffer* target) { buffers.push_back(target); });
  const auto writes = [](Expr node) { return node->contains(Op::store) || node->contains(Op::atomic); };
  for (const Expr node : postorder(roots(kernel), writes)) {
    if (node->op == Op::store || node->op == Op::atomic) buffers.push_back(node->buffer);
  }
  return without_repeats(std::move(buffers));
}

std::int64_t volume(std::span<const std::int64_t> extents) {
  Int128 product = 1;
  for (const std::int64_t extent : extents) {
    product = std::clamp(product * extent, Int128{0}, Int128{std::numeric_limits<std::int64_t>::max()});
  }
  return static_cast<std::int64_t>(product);
}

Digest digest(const Kernel& kernel) {
  Digest whole;
  whole.mix_all(kernel.domain)
      .mix(kernel.sink.index())
      .mix(folded_axes(kernel))
      .mix(assignments_in_passing(kernel).size());
  if (const Monoid* monoid = sink_monoid(kernel)) {
    whole.mix(monoid->level).mix(monoid->traits.reducer).mix(monoid->traits.commutative).mix(monoid->traits.exact);
  }
  for_each_root(kernel, [&](Expr root) { whole.mix(root != nullptr ? root->digest : Digest()); });
  for_each_target(kernel, [&](const Buffer* target) { whole.mix(digest(*target)); });
  return whole;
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
