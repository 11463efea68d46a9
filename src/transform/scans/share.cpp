// A derivative needs the states that a scan met, and asks for them by scanning again. So may a program that reads one
// running sum in two places. The first scan can store them for both.
#include <algorithm>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/fuse/footprint.hpp"
#include "transform/scans/linearity.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform {
namespace {

bool are_same_scan(const ir::Kernel& a, const ir::Kernel& b) {
  const auto *const first = std::get_if<ir::Scan>(&a.sink), *const second = std::get_if<ir::Scan>(&b.sink);
  return first != nullptr && second != nullptr && a.domain == b.domain && first->folded == second->folded &&
         first->term == second->term && first->monoid.identity == second->monoid.identity &&
         first->monoid.append == second->monoid.append && spelt_step(*first) == spelt_step(*second);
}

void merge_scans(ir::Program& program, ir::Kernel& first, ir::Kernel& second, std::span<const int> writers) {
  const auto is_private = [&](const ir::Buffer* buffer) {
    const ir::Slot& slot = program.slots[buffer->slot];
    return slot.role == ir::Slot::Role::temporary && writers[buffer->slot] == 1 && !is_complex(slot.layout->dtype);
  };
  std::vector<ir::Assignment>& kept = *assignments(first);
  for (const ir::Assignment& one : std::exchange(*assignments(second), {})) {
    const auto same = std::ranges::find_if(kept, [&](const ir::Assignment& other) {
      return other.value == one.value && other.subscripts == one.subscripts && other.mask == one.mask &&
             other.buffer->shape == one.buffer->shape && is_private(other.buffer) && is_private(one.buffer);
    });
    same != kept.end() ? rename_slot(*program.graph, program.kernels, one.buffer->slot, same->buffer->slot)
                       : kept.push_back(one);
  }
  first.statements.merge(second.statements);
  second = {{}, ir::Write()};
}

}  // namespace

void rename_slot(ir::Graph& graph, std::span<ir::Kernel> kernels, std::uint32_t from, std::uint32_t to) {
  const auto renamed = [&](ir::Buffer buffer) {
    if (buffer.slot == from) buffer.slot = to;
    return graph.buffer(buffer);
  };
  for (ir::Kernel& kernel : kernels) {
    rewrite(graph, kernel, [&](ir::Expr node, ir::ExprSpan operands) {
      return node->op == ir::Op::load ? graph.load(renamed(*node->buffer), operands.subspan(1), operands[0]) : nullptr;
    });
    for (const ir::Buffer** target : targets(kernel)) *target = renamed(**target);
  }
}

void share_scans(ir::Program& program) {
  std::vector<std::size_t> scans;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    if (effects_of(program.kernels[k]) != nullptr) return;
    if (std::holds_alternative<ir::Scan>(program.kernels[k].sink) && program.loop_around(k) == nullptr)
      scans.push_back(k);
  }
  if (scans.size() < 2) return;
  std::vector<int> writers(program.slots.size());
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* buffer : buffers_written(kernel)) ++writers[buffer->slot];
  }
  bool changed = false;
  for (auto later = scans.begin(); later != scans.end(); ++later) {
    const auto same = std::find_if(scans.begin(), later, [&](std::size_t k) {
      return are_same_scan(program.kernels[k], program.kernels[*later]);
    });
    if (same == later) continue;
    const Footprint moved(program.kernels[*later]);
    const auto is_in_the_way = [&](const ir::Kernel& kernel) {
      const Footprint passed(kernel);
      return overwrites(program, moved, passed) || overlap(program, moved.read, passed.written);
    };
    if (std::ranges::any_of(std::span(program.kernels).subspan(*same, *later - *same), is_in_the_way)) continue;
    merge_scans(program, program.kernels[*same], program.kernels[*later], writers);
    changed = true;
  }
  if (changed) remove_dead_kernels(program);
}

}  // namespace ricci::transform
