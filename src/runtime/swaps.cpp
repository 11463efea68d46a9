#include "runtime/swaps.hpp"

#include <algorithm>

#include "ir/loop_tree.hpp"
#include "ir/queries.hpp"

namespace ricci::runtime {
namespace {

bool is_whole_temporary(const ir::Program& program, const ir::Buffer* buffer) {
  const ir::Slot& slot = program.slots[buffer->slot];
  return slot.role == ir::Slot::Role::temporary && !is_complex(slot.layout->dtype) &&
         buffer == program.buffer(buffer->slot);
}

// Whether the loop assigns all of a buffer again before anything reads what it holds after kernel `number`.
bool is_dead_after(const ir::Program& program, const ir::Loop& loop, std::size_t number, const ir::Buffer* buffer) {
  const auto reads = [&](std::size_t k) {
    return std::ranges::any_of(ir::references(program.kernels[k]), [&](const ir::Reference& one) {
      return !one.writes && one.buffer->slot == buffer->slot;
    });
  };
  for (std::size_t k = number + 1;; ++k) {
    if (k == loop.last) {
      for (std::size_t other = 0; other < program.kernels.size(); ++other) {
        if ((other < loop.first || other >= loop.last) && reads(other)) return false;
      }
      k = loop.first;
    }
    if (reads(k)) return false;
    const ir::Kernel& kernel = program.kernels[k];
    if (ir::assignments(kernel) == nullptr) continue;
    for (const ir::Assignment& one : *ir::assignments(kernel)) {
      if (one.buffer == buffer && ir::overwrites_all(kernel, one)) return true;
    }
  }
}

}  // namespace

Swaps swaps_for(const ir::Program& program, std::size_t number) {
  const ir::Kernel& kernel = program.kernels[number];
  const ir::Loop* const loop = program.loop_around(number);
  if (loop == nullptr || !ir::is_plain_write(kernel)) return {};
  std::vector<ir::Assignment> copies = *ir::assignments(kernel);
  const auto is_source = [&](const ir::Buffer* buffer) {
    return std::ranges::count(copies, buffer, [](const ir::Assignment& one) { return one.value->buffer; });
  };
  for (const ir::Assignment& one : copies) {
    const ir::Buffer* const from = one.value->buffer;
    if (one.value->op != ir::Op::load || !std::ranges::equal(one.value->subscripts(), one.subscripts) ||
        !ir::overwrites_all(kernel, one) || from->shape != one.buffer->shape || is_source(from) > 1 ||
        !is_whole_temporary(program, from) || !is_whole_temporary(program, one.buffer))
      return {};
    if (std::ranges::count(copies, from, &ir::Assignment::buffer) == 0 && !is_dead_after(program, *loop, number, from))
      return {};
  }
  // A slot takes its new contents once its old ones are wanted nowhere else.
  Swaps swaps;
  while (!copies.empty()) {
    const auto next =
        std::ranges::find_if(copies, [&](const ir::Assignment& one) { return is_source(one.buffer) == 0; });
    if (next == copies.end()) return {};
    swaps.emplace_back(next->buffer->slot, next->value->buffer->slot);
    copies.erase(next);
  }
  return swaps;
}

}  // namespace ricci::runtime
