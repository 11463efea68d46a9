#include "ir/stored_ranges.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/queries.hpp"
#include "ir/range.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

class StoredRanges {
 public:
  explicit StoredRanges(const Program& program) : program_(program), slots_(program.slots.size()) {
    for (std::size_t k = 0; k < program.kernels.size(); ++k) follow(k);
  }

  Range of_slot(std::uint32_t slot) const {
    const Slot& own = program_.slots[slot];
    if (!is_integer(own.layout->dtype)) return {};
    return own.role != Slot::Role::input && slots_[slot] ? *slots_[slot] : full_range(type_of(own.layout->dtype));
  }

 private:
  void follow(std::size_t k) {
    const Kernel& kernel = program_.kernels[k];
    const std::vector<Assignment>* const assigned = assignments(kernel);
    // A later step may load what a later kernel has stored.
    if (assigned == nullptr || program_.loop_around(k) != nullptr || effects_of(kernel) != nullptr ||
        !side_outputs(kernel).empty()) {
      for (const Buffer* buffer : buffers_written(kernel)) store(*buffer, std::nullopt);
      return;
    }
    known_.clear();
    for (const Expr node : postorder(roots_of(*assigned)))
      known_[node] = is_integer(node->type) ? find(node) : node->range;
    for (const Assignment& one : *assigned) store(*one.buffer, known_[one.value]);
  }

  void store(const Buffer& buffer, std::optional<Range> values) {
    if (!is_integer(buffer.type)) return;
    const Range added = values.value_or(full_range(buffer.type)), old = slots_[buffer.slot].value_or(added);
    slots_[buffer.slot] = {std::min(old.low, added.low), std::max(old.high, added.high)};
  }

  Range find(Expr node) {
    if (node->op == Op::load && is_integer(program_.slots[node->buffer->slot].layout->dtype))
      return of_slot(node->buffer->slot);
    if (node->op == Op::get && node->operands[0]->op == Op::fold) return of_total(node);
    if (node->op != Op::prim && node->op != Op::cast && node->op != Op::where && node->op != Op::if_)
      return node->range;
    std::vector<Range> operands;
    for (const Expr operand : node->operands) operands.push_back(known_[operand]);
    return derive_range(*node, operands);
  }

  Range of_total(Expr part) {
    const Expr fold = part->operands[0];
    if (!has_fixed_extents(fold)) return part->range;
    std::vector<std::int64_t> extents;
    for (const Expr extent : fold->extents()) extents.push_back(extent->integer());
    const Int128 count = volume(extents);
    const Range term = known_[fold->operands[0]->operands[part->position]];
    if (count > 0 && tracks_position(fold->traits)) return term;
    if (fold->traits.reducer != Reducer::sum) return part->range;
    const Range total{count * term.low, count * term.high};
    return total.within(part->range.low, part->range.high) ? total : part->range;
  }

  const Program& program_;
  std::vector<std::optional<Range>> slots_;
  std::unordered_map<Expr, Range> known_;  // in the kernel at hand
};

}  // namespace

std::vector<Range> stored_ranges(const Program& program) {
  const StoredRanges found(program);
  std::vector<Range> ranges;
  for (std::uint32_t slot = 0; slot < program.slots.size(); ++slot) ranges.push_back(found.of_slot(slot));
  return ranges;
}

}  // namespace ricci::ir
