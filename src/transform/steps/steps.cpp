#include "transform/steps/steps.hpp"

#include <map>
#include <utility>

#include "transform/passes.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform {
namespace {

using namespace steps;

// These passes compare kernels in pairs, so a longer program is left as it is.
constexpr std::size_t most_kernels_to_reshape = 1000;

void tidy_steps(ir::Program& program, Items& items) {
  const auto prune = [&] {
    SlotSet live;
    for (std::uint32_t slot = 0; slot < program.slots.size(); ++slot) {
      if (program.slots[slot].role != ir::Slot::Role::temporary) live.insert(slot);
    }
    remove_dead_stores(program, items, live);
  };
  prune();
  merge_kernels(program, items);
  prune();
}

void reshape(ir::Program& program, bool for_gradient) {
  if (program.loops.empty() || program.kernels.size() > most_kernels_to_reshape) return;
  drop_guarded_checks(program);
  drop_temporaries(program);
  Items items = ir::items_of(program);
  tidy_steps(program, items);
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (!items[at].is_loop()) continue;
    skew_into_waves(program, items, at, for_gradient);
    sink_readers(program, items, at, for_gradient);
    roll_histories(program, items, at, for_gradient);
  }
  tidy_steps(program, items);
  if (!for_gradient) {
    widen_interiors(program, items);
    add_checkpoints(program, items);
    distribute_loops(program, items);
    tidy_steps(program, items);
  }
  ir::set_items(program, std::move(items));
}

}  // namespace

void reshape_recurrences(ir::Program& program) { reshape(program, false); }

void roll_recurrences(ir::Program& program, const std::set<std::uint32_t>& results) {
  std::map<std::uint32_t, ir::Slot::Role> roles;
  for (const std::uint32_t slot : results) {
    if (program.slots[slot].role == ir::Slot::Role::temporary)
      roles[slot] = std::exchange(program.slots[slot].role, ir::Slot::Role::output);
  }
  reshape(program, true);
  for (const auto& [slot, role] : roles) program.slots[slot].role = role;
}

}  // namespace ricci::transform
