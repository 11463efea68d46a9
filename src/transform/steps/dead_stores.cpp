// A gradient saves and restores all that a step overwrites, and rolling a history copies all of its window. Most of
// those values are overwritten again before anything reads them, which takes liveness around the loop to see.
#include <algorithm>

#include "ir/queries.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// Gives whether anything is left of the kernel.
bool prune_kernel(const ir::Program& program, ir::Kernel& kernel, SlotSet& live, bool keeps_checks) {
  const auto can_fail = [&](const ir::Kernel& part) { return keeps_checks && ir::contains(part, ir::Op::check); };
  if (ir::is_plain_write(kernel)) {
    std::vector<ir::Assignment>& all = *ir::assignments(kernel);
    std::erase_if(all, [&](const ir::Assignment& one) {
      const bool is_idle = one.value->op == ir::Op::load && one.value->buffer == one.buffer &&
                           std::ranges::equal(one.value->subscripts(), one.subscripts);
      return (is_idle || !live.contains(one.buffer->slot)) && !can_fail({{}, ir::Write{{one}}});
    });
    if (all.empty()) return false;
    for (const ir::Assignment& one : all) {
      const ir::Slot& slot = program.slots[one.buffer->slot];
      const auto fills_part = [&](const ir::Assignment& other) {
        return other.buffer->slot == one.buffer->slot && ir::overwrites_all(kernel, other) &&
               other.buffer == program.buffer(other.buffer->slot, part_of(*other.buffer));
      };
      if (slot.role == ir::Slot::Role::temporary &&
          std::ranges::count_if(all, fills_part) == parts_in(slot.layout->dtype))
        live.erase(one.buffer->slot);
    }
  } else if (!meet(program, Uses(kernel).written, live) && !can_fail(kernel)) {
    return false;
  }
  live.merge(Uses(kernel).read);
  return true;
}

}  // namespace

void remove_dead_stores(const ir::Program& program, Items& items, SlotSet& live, bool keeps_checks) {
  for (std::size_t k = items.size(); k-- > 0;) {
    Item& item = items[k];
    bool stays = false;
    if (item.is_loop()) {
      // What is live after a step is what is live after the loop, or at the start of the next step.
      for (SlotSet after_step = live;;) {
        Items body = item.body;
        live = after_step;
        remove_dead_stores(program, body, live, keeps_checks);
        if (std::ranges::includes(after_step, live)) {
          item.body = std::move(body);
          break;
        }
        after_step.insert(live.begin(), live.end());
      }
      stays = !item.body.empty();
    } else {
      stays = prune_kernel(program, item.kernel, live, keeps_checks);
    }
    if (!stays) items.erase(items.begin() + static_cast<std::ptrdiff_t>(k));
  }
}

}  // namespace ricci::transform::steps
