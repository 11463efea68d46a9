#include "transform/grad/activity.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform::grad {

Activity::Activity(const std::vector<Run>& runs, std::span<const Variable> variables,
                   const std::set<std::uint32_t>& fixed) {
  for (const Variable& variable : variables) {
    if (variable.slot) since_[*variable.slot] = 0;
    scalars_.insert(scalars_.end(), variable.scalars.begin(), variable.scalars.end());
  }
  std::size_t first = 0;
  for (std::size_t run = 0; run < runs.size();) {
    const bool loops = runs[run].steps.has_value();
    std::vector<const ir::Kernel*> kernels;
    for (const std::size_t end = end_of_nest(runs, run); run < end; ++run) {
      for (const ir::Kernel& kernel : runs[run].kernels) kernels.push_back(&kernel);
    }
    // What one step of a loop writes, every kernel of the next finds.
    for (bool again = true; std::exchange(again, false);) {
      for (std::size_t k = 0; k < kernels.size(); ++k) {
        if (!reads_active(*kernels[k], first + k)) continue;
        for (const ir::Buffer* buffer : ir::buffers_written(*kernels[k])) {
          const bool is_new = ir::is_float(buffer->type) && !fixed.contains(buffer->slot) &&
                              since_.try_emplace(buffer->slot, loops ? first : first + k + 1).second;
          again = again || (is_new && loops);
        }
      }
    }
    first += kernels.size();
  }
}

bool Activity::before(std::size_t kernel, std::uint32_t slot) const {
  const auto found = since_.find(slot);
  return found != since_.end() && found->second <= kernel;
}

bool Activity::of_scalar(std::size_t position) const {
  return std::find(scalars_.begin(), scalars_.end(), position) != scalars_.end();
}

bool Activity::reads_active(const ir::Kernel& kernel, std::size_t number) const {
  const auto is_active = [&](const ir::Buffer* target) { return before(number, target->slot); };
  if (ir::reads_targets(kernel) && std::ranges::any_of(ir::buffers_written(kernel), is_active)) return true;
  const Exprs nodes = ir::postorder(ir::roots(kernel));
  return std::any_of(nodes.begin(), nodes.end(), [&](Expr node) {
    return node->op == ir::Op::load ? before(number, node->buffer->slot)
                                    : node->op == ir::Op::argument && of_scalar(node->position);
  });
}

Flow::Flow(const ir::Kernel& kernel) {
  for (const ir::Buffer* buffer : ir::buffers_read(kernel)) read.push_back(buffer->slot);
  for (const ir::Buffer* buffer : ir::buffers_written(kernel)) written.push_back(buffer->slot);
}

void spread_to_sources(std::span<const Flow> flows, std::set<std::uint32_t>& slots) {
  for (std::size_t known = 0; std::exchange(known, slots.size()) != slots.size();) {
    for (auto flow = flows.rbegin(); flow != flows.rend(); ++flow) {
      if (std::ranges::any_of(flow->written, [&](std::uint32_t slot) { return slots.contains(slot); }))
        slots.insert(flow->read.begin(), flow->read.end());
    }
  }
}

std::map<std::uint32_t, Definition> find_definitions(ir::Graph& graph, const std::vector<Run>& runs) {
  std::map<std::uint32_t, int> writers;
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) writers[buffer->slot] += run.steps ? 2 : 1;
    }
  }
  std::map<std::uint32_t, Definition> definitions;
  const auto is_settled = [&](const ir::Buffer* buffer) { return writers[buffer->slot] < 2; };
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      const auto* const write = std::get_if<ir::Write>(&kernel.sink);
      if (write == nullptr || write->assignments.size() != 1) continue;
      const ir::Assignment& only = write->assignments.front();
      if (is_settled(only.buffer) && only.mask == nullptr && only.buffer->shape == kernel.domain &&
          only.subscripts == graph.indices(0, kernel.domain)) {
        definitions[only.buffer->slot] = {only.value, std::ranges::all_of(ir::buffers_read(kernel), is_settled)};
      }
    }
  }
  return definitions;
}

bool reads_result(const ir::Program& program, Expr value) {
  const Exprs nodes =
      ir::postorder({&value, 1}, [](Expr node) { return node->contains(ir::Op::load) && node->op != ir::Op::fold; });
  return std::ranges::any_of(nodes, [&](Expr node) {
    return node->op == ir::Op::load && program.slots[node->buffer->slot].role != ir::Slot::Role::input;
  });
}

void fail_sink() { internal_error("a gradient of a kernel that the notation does not make"); }

}  // namespace ricci::transform::grad
