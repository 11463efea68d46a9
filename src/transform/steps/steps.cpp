#include "transform/steps/steps.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/cost.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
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
  unroll_lags(program);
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
    transpose_matrices(program, items);
  }
  ir::set_items(program, std::move(items));
}

}  // namespace

void unroll_lags(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  for (ir::Kernel& kernel : program.kernels) {
    if (!ir::contains(kernel, ir::Op::step) || !ir::contains(kernel, ir::Op::fold)) continue;
    const auto written = ir::buffers_written(kernel);
    ir::rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
      if (node->op != ir::Op::fold || !ir::has_fixed_extents(node) || ir::trip_count(node) > widest_window)
        return nullptr;
      const auto is_lagged = [&](Expr at) { return at->contains(ir::Op::step) && at->uses_level(node->level); };
      const auto reads_lags = [&](Expr load) {
        return load->op == ir::Op::load && std::ranges::count(written, load->buffer) != 0 &&
               std::ranges::any_of(load->subscripts(), is_lagged);
      };
      if (std::ranges::none_of(ir::postorder(node->operands.first(1)), reads_lags)) return nullptr;
      return graph.tuple(ir::unroll(graph, graph.rebuild(node, operands)));
    });
  }
}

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
