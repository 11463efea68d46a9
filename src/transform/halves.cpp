#include "transform/halves.hpp"

#include <utility>

#include "array/access.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/work.hpp"
#include "transform/grad/grad.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

using Role = ir::Slot::Role;

// Less work than this takes no longer than handing an array over does.
constexpr double least_operations = 1 << 18;
constexpr double fewest_terms = 8;
constexpr std::size_t most_kernels = 64, most_residuals = 16;
// About how many operations take as long as moving a byte.
constexpr double operations_per_byte = 4;

bool is_long_reduction(const ir::Kernel& kernel) {
  const auto is_long = [](ir::Expr node) { return node->op == ir::Op::fold && ir::trip_count(node) >= fewest_terms; };
  if (is_tiled(kernel)) return true;
  return is_plain_write(kernel) && std::ranges::any_of(postorder(roots(kernel), holds_fold), is_long) &&
         ir::operations(kernel) >= least_operations;
}

bool touches(const std::vector<const ir::Buffer*>& buffers, const Slots& slots) {
  return std::ranges::any_of(buffers, [&](const ir::Buffer* buffer) { return slots.contains(buffer->slot); });
}

void add_slots(Slots& slots, const std::vector<const ir::Buffer*>& buffers) {
  for (const ir::Buffer* buffer : buffers) slots.insert(buffer->slot);
}

double cost_when_fused(ir::Program program, const Traits& traits) {
  invert_scatters(program);
  unroll_short_axes(program, traits);
  factor_sums(program);
  fuse(program, traits);
  expose_reductions(program, traits);
  fuse_side_outputs(program);
  double cost = 0;
  for (const ir::Kernel& kernel : program.kernels)
    cost += ir::operations(kernel) + operations_per_byte * ir::bytes_touched(kernel);
  return cost;
}

}  // namespace

bool may_save_residuals(const ir::Program& program) {
  return program.loops.empty() && program.kernels.size() <= most_kernels &&
         std::ranges::any_of(program.kernels, is_long_reduction);
}

Halves::Halves(ir::Program program, const Slots& cotangents, Slots values)
    : program_(std::move(program)), values_(std::move(values)) {
  Slots dependent = cotangents, written;
  bool writes_once = true;
  for (const ir::Kernel& kernel : program_.kernels) {
    const std::vector<const ir::Buffer*> targets = buffers_written(kernel);
    needs_cotangent_.push_back(touches(buffers_read(kernel), dependent) || touches(targets, dependent));
    if (needs_cotangent_.back()) add_slots(dependent, targets);
    // What is written again, or put back as it was, holds different values at different times.
    writes_once = writes_once && (needs_cotangent_.back() || !touches(targets, written));
    add_slots(written, targets);
  }
  const bool values_stand_alone = std::ranges::none_of(values_, [&](auto slot) { return dependent.contains(slot); });
  if (writes_once && values_stand_alone && program_.loops.empty()) choose_residuals();
}

void Halves::choose_residuals() {
  Slots needed, changed;
  std::int64_t largest = 0;
  for (std::uint32_t slot = 0; slot < program_.slots.size(); ++slot) {
    if (program_.slots[slot].role != Role::temporary) largest = std::max(largest, program_.slots[slot].layout->size);
    if (program_.slots[slot].role == Role::output && !values_.contains(slot)) needed.insert(slot);
  }
  changed = needed;
  for (std::size_t k = program_.kernels.size(); k-- > 0;) {
    const ir::Kernel& kernel = program_.kernels[k];
    const std::vector<const ir::Buffer*> targets = buffers_written(kernel);
    if (!touches(targets, needed)) continue;
    const auto is_small = [&](const ir::Buffer* buffer) { return ir::volume(buffer->shape) <= largest; };
    if (needs_cotangent_[k] || touches(targets, changed) || residuals_.size() + targets.size() > most_residuals ||
        !std::ranges::all_of(targets, is_small) || !is_long_reduction(kernel)) {
      add_slots(needed, buffers_read(kernel));
      add_slots(changed, targets);
      continue;
    }
    Slots own;
    add_slots(own, targets);
    std::ranges::copy_if(own, std::back_inserter(residuals_), [&](auto slot) { return needed.contains(slot); });
  }
}

// A value is copied too, since its owner may change it before the backward half runs.
ir::Program Halves::saving(std::span<const std::uint32_t> slots, std::vector<std::uint32_t>& copies) const {
  ir::Program program = program_;
  std::size_t next = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (!needs_cotangent_[next++]) out.push_back(std::move(kernel));
  });
  for (std::uint32_t slot = 0; slot < program.slots.size(); ++slot) {
    if (program.slots[slot].role == Role::output && !values_.contains(slot)) program.slots[slot].role = Role::temporary;
  }
  for (const std::uint32_t slot : slots) {
    const std::shared_ptr<const detail::Layout> layout = program.slots[slot].layout;
    copies.push_back(values_.contains(slot) || std::ranges::any_of(layout->origin, std::identity())
                         ? program.add_output(layout->dtype, layout->shape)
                         : slot);
    if (copies.back() != slot) copy_slot(program, copies.back(), slot);
    program.slots[copies.back()].role = Role::output;
  }
  remove_dead_kernels(program);
  return program;
}

ir::Program Halves::forward(std::vector<std::uint32_t>& copies) const { return saving(residuals_, copies); }

ir::Program Halves::gradients_alone(ir::Program program) const {
  for (const std::uint32_t slot : values_) program.slots[slot].role = Role::temporary;
  remove_dead_kernels(program, /*trusts_later_checks=*/true);
  return program;
}

ir::Program Halves::backward(std::span<const Array> given) const {
  ir::Program program = program_;
  const std::vector<ir::Kernel> kernels = std::exchange(program.kernels, {});
  for (std::size_t k = 0; k < residuals_.size(); ++k) copy_slot(program, residuals_[k], program.add_input(given[k]));
  const Slots saved(residuals_.begin(), residuals_.end());
  std::ranges::copy_if(kernels, std::back_inserter(program.kernels),
                       [&](const ir::Kernel& kernel) { return !touches(buffers_written(kernel), saved); });
  return gradients_alone(std::move(program));
}

bool Halves::pay(const Traits& traits) const {
  if (residuals_.empty()) return false;
  // A pass over all pairs, or over ragged rows, always costs more than its totals. Counts of operations would hide
  // that: they know neither tiles nor how few points a gradient's box holds.
  const Slots saved(residuals_.begin(), residuals_.end());
  const auto saves_pass = [&](const ir::Kernel& kernel) {
    return (is_tiled(kernel) || std::ranges::any_of(postorder(roots(kernel), holds_fold), ir::is_ragged)) &&
           touches(buffers_written(kernel), saved);
  };
  if (std::ranges::any_of(program_.kernels, saves_pass)) return true;
  std::vector<Array> stand_ins;
  for (const std::uint32_t slot : residuals_)
    stand_ins.push_back(detail::ArrayAccess::make(program_.slots[slot].layout, nullptr, nullptr));
  std::vector<std::uint32_t> copies;
  const auto cost = [&](ir::Program first, ir::Program second) {
    return cost_when_fused(std::move(first), traits) + cost_when_fused(std::move(second), traits);
  };
  // A saved total no longer looks like one, so its factor would stay in a sum and be counted for every term.
  Halves factored = *this;
  factor_sums(factored.program_);
  return cost(factored.forward(copies), factored.backward(stand_ins)) <
         0.98 * cost(saving({}, copies), gradients_alone(program_));
}

}  // namespace ricci::transform
