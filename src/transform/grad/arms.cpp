#include "transform/grad/arms.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"

namespace ricci::transform::grad {
namespace {

// Padding is a choice too, but none that the user made.
std::set<std::uint32_t> read_in_arms(const ir::Kernel& kernel) {
  Exprs arms;
  for (const Expr node : ir::postorder(ir::roots(kernel), [](Expr node) { return node->contains(ir::Op::load); })) {
    if (node->op == ir::Op::if_ || node->op == ir::Op::where)
      arms.insert(arms.end(), {node->operands[1], node->operands[2]});
  }
  std::set<std::uint32_t> slots;
  for (const Expr node : ir::postorder(arms)) {
    if (node->op == ir::Op::load && (node->proven || node->contains(ir::Op::check))) slots.insert(node->buffer->slot);
  }
  return slots;
}

}  // namespace

ReaderCounts::ReaderCounts(ir::Program& program, const std::vector<Run>& runs) : program_(program) {
  std::vector<Flow> flows;
  std::set<std::uint32_t> guarded;
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      flows.emplace_back(kernel);
      guarded.merge(read_in_arms(kernel));
    }
  }
  spread_to_sources(flows, guarded);
  for (const Flow& flow : flows) {
    for (const std::uint32_t slot : flow.written) {
      if (guarded.contains(slot)) slots_[slot];
    }
  }
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.steps ? std::span(run.kernels) : std::span<const ir::Kernel>()) {
      for (const std::uint32_t slot : Flow(kernel).written) {
        if (slots_.contains(slot)) slots_.at(slot).recurs = true;
      }
    }
  }
}

void ReaderCounts::read_everywhere(std::uint32_t slot) {
  if (slots_.contains(slot) && slots_.at(slot).recurs) {
    slots_.at(slot).is_read_at_end = true;
  } else {
    slots_.erase(slot);
  }
}

void ReaderCounts::note(const ir::Kernel& kernel, std::span<const Contribution> contributions, bool lies_in_arms,
                        bool in_loop) {
  if (slots_.empty() || in_loop) return;
  const std::set<std::uint32_t> in_arms = read_in_arms(kernel);
  for (const Contribution& owed : contributions) {
    if (!slots_.contains(owed.slot)) continue;
    if (owed.mask != nullptr && (lies_in_arms || in_arms.contains(owed.slot))) {
      slots_.at(owed.slot).in_arms = true;
    } else if (!slots_.at(owed.slot).recurs && reads_whole(owed, program_.slots[owed.slot].layout->shape)) {
      read_everywhere(owed.slot);
    }
  }
}

void ReaderCounts::note_loop(const Run& loop) {
  for (bool again = !slots_.empty(); std::exchange(again, false);) {
    for (const ir::Kernel& kernel : loop.kernels) {
      const Flow flow(kernel);
      std::set<std::uint32_t> read = read_in_arms(kernel);
      if (std::ranges::any_of(flow.written, [&](std::uint32_t slot) { return lies_in_arms(slot); }))
        read.insert(flow.read.begin(), flow.read.end());
      for (const std::uint32_t slot : read) {
        if (slots_.contains(slot) && !std::exchange(slots_.at(slot).in_arms, true)) again = true;
      }
    }
  }
}

std::optional<Accumulation> ReaderCounts::count(const Builder& out, std::uint32_t slot,
                                                std::span<const Contribution> contributions) {
  if (!slots_.contains(slot)) return std::nullopt;
  std::optional<std::uint32_t>& storage = slots_.at(slot).storage;
  const Exprs at_end(slots_.at(slot).is_read_at_end ? 1 : 0, out.graph.real(1, ir::Type::float32));
  const Exprs so_far = storage ? out.elements(*storage) : at_end;
  if (!storage) storage = program_.add_temporary(float32, out.shape(slot));
  Accumulation count{*storage, so_far, {}};
  for (const Contribution& owed : contributions) {
    count.contributions.push_back({owed.slot, 0, owed.subscripts, out.graph.real(1, ir::Type::float32), owed.mask,
                                   restricted(owed.domain, axes_of(owed.subscripts) | axes_of({&owed.mask, 1}))});
  }
  return count;
}

Expr ReaderCounts::is_read(const ir::Assignment& written) const {
  const std::uint32_t slot = written.buffer->slot;
  if (!lies_in_arms(slot) || !slots_.at(slot).storage) return nullptr;
  ir::Graph& graph = *program_.graph;
  return graph.lt(graph.real(0, ir::Type::float32),
                  graph.load(program_.buffer(*slots_.at(slot).storage), written.subscripts));
}

void ReaderCounts::clear(const Builder& out, const Extents& domain, const ir::Assignment& written) const {
  const auto found = slots_.find(written.buffer->slot);
  if (found == slots_.end() || !found->second.storage) return;
  const Expr none = out.graph.real(0, ir::Type::float32);
  out.add({domain, ir::Write{{{program_.buffer(*found->second.storage), written.subscripts, none, written.mask}}}});
}

}  // namespace ricci::transform::grad
