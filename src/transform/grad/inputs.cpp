// A derivative writes to none of its arguments, so the program under it updates copies.
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "transform/grad/activity.hpp"

namespace ricci::transform {
namespace {

using namespace grad;

// The notation's only effects clear elements, so it does no harm if several points assign one.
ir::Kernel without_effects(ir::Kernel kernel) {
  auto* const write = std::get_if<ir::Write>(&kernel.sink);
  if (write == nullptr || write->effects == nullptr) return kernel;
  for (Expr token = std::exchange(write->effects, nullptr); token->op != ir::Op::start; token = token->operands[0]) {
    if (token->op != ir::Op::store || token->operands[1]->axes != 0 || token->operands[1]->contains(ir::Op::load)) {
      fail(ErrorKind::type,
           "a loop with atomics, or whose stores have an order, has no derivative; use a map, a reduction or group_by");
    }
    write->assignments.push_back(
        {token->buffer, {token->subscripts().begin(), token->subscripts().end()}, token->operands[1]});
  }
  return kernel;
}

}  // namespace

void copy_slot(ir::Program& program, std::uint32_t to, std::uint32_t from) {
  Builder(program, program.kernels).copy(to, from);
}

std::vector<std::uint32_t> protect_inputs(ir::Program& program) {
  std::vector<std::uint32_t> final_slot(program.slots.size());
  std::iota(final_slot.begin(), final_slot.end(), 0);
  std::vector<ir::Kernel> copies;
  const Builder out(program, copies);
  for (ir::Kernel& kernel : program.kernels) {
    kernel = without_effects(std::move(kernel));
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
      const std::uint32_t slot = buffer->slot;
      if (program.slots[slot].role != ir::Slot::Role::input || final_slot[slot] != slot) continue;
      final_slot[slot] = program.add_temporary(out.dtype(slot), out.shape(slot));
      out.copy(final_slot[slot], slot);
    }
  }
  if (final_slot.size() == program.slots.size()) return final_slot;

  const auto moved = [&](const ir::Buffer* buffer) {
    return final_slot[buffer->slot] == buffer->slot ? buffer : out.same_part(*buffer, final_slot[buffer->slot]);
  };
  for (ir::Kernel& kernel : program.kernels) {
    ir::rewrite(out.graph, kernel, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      return node->op == ir::Op::load ? out.graph.load(moved(node->buffer), operands.subspan(1)) : nullptr;
    });
    for (const ir::Buffer** target : ir::targets(kernel)) *target = moved(*target);
  }
  program.kernels.insert(program.kernels.begin(), copies.begin(), copies.end());
  for (ir::Loop& loop : program.loops) {
    loop.first += copies.size();
    loop.last += copies.size();
  }
  return final_slot;
}

}  // namespace ricci::transform
