#include "transform/scans/versions.hpp"

#include <algorithm>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/builder/builder.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;

constexpr std::size_t most_versions = 64;

bool is_step_alone(const ir::Linear& form) { return form.terms.size() == 1 && form.terms[0].atom->op == ir::Op::step; }

bool add_version(ir::Graph& graph, Versions& found, const ir::Kernel& kernel, std::size_t number,
                 const ir::Assignment& one) {
  LoopTarget target{one.buffer, one.buffer->shape};
  for (std::size_t axis = 0; axis < one.subscripts.size(); ++axis) {
    if (!one.subscripts[axis]->contains(ir::Op::step)) continue;
    const ir::Linear form = ir::linear_form(one.subscripts[axis]);
    if (target.time_axis || !is_step_alone(form) || std::abs(form.terms[0].coefficient) != 1) return false;
    target.shape.erase(target.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    target.time_axis = axis;
    target.start = form.constant;
    target.direction = form.terms[0].coefficient;
  }
  ir::Buffer slice = *one.buffer;
  slice.shape = target.shape;
  const Expr value =
      builder::over_own_shape(graph, kernel.domain, {&slice, target.without_time(one.subscripts), one.value, one.mask});
  if (value == nullptr || one.per_row) return false;

  auto known = std::ranges::find(found.targets, one.buffer, &LoopTarget::buffer);
  if (known == found.targets.end()) known = found.targets.insert(known, target);
  known->last = found.all.size();
  found.all.push_back({static_cast<std::size_t>(known - found.targets.begin()), number, value});
  return known->time_axis == target.time_axis && known->start == target.start && known->direction == target.direction;
}

bool add_read(Versions& found, Version& reader, Expr load, const LoopTarget& target, std::int64_t steps) {
  std::int64_t lag = 0;
  if (target.time_axis) {
    const ir::Linear form = ir::linear_form(load->subscripts()[*target.time_axis]);
    lag = (target.start - form.constant) * target.direction;
    if (form.terms.empty()) return lag > 0 || -lag >= steps;
    if (!is_step_alone(form) || form.terms[0].coefficient != target.direction) return false;
  }
  std::optional<std::size_t> earlier;
  for (std::size_t k = 0; found.all[k].kernel < reader.kernel; ++k) {
    if (found.targets[found.all[k].target].buffer == target.buffer) earlier = k;
  }
  if (lag == 0 && earlier) {
    reader.reads.push_back({load, *earlier, 0});
  } else if (lag > 0 || !target.time_axis) {
    reader.reads.push_back({load, target.last, std::max<std::int64_t>(lag, 1)});
  }
  return true;
}

}  // namespace

Exprs LoopTarget::without_time(ir::ExprSpan subscripts) const {
  Exprs rest(subscripts.begin(), subscripts.end());
  if (time_axis) rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(*time_axis));
  return rest;
}

std::optional<Versions> find_versions(const ir::Program& program, std::span<const ir::Kernel> kernels,
                                      std::int64_t steps) {
  Versions found;
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    if (!is_plain_write(kernels[k])) return {};
    for (const ir::Assignment& one : *assignments(kernels[k])) {
      if (found.all.size() == most_versions || !add_version(*program.graph, found, kernels[k], k, one)) return {};
    }
  }
  const auto meets = [&](const ir::Buffer* buffer, const LoopTarget& target) {
    const bool other_part = buffer == program.buffer(buffer->slot, builder::part_of(*buffer)) &&
                            buffer->slot == target.buffer->slot && buffer->byte_offset != target.buffer->byte_offset;
    return buffer != target.buffer && !other_part && program.may_overlap(buffer->slot, target.buffer->slot);
  };
  for (const LoopTarget& target : found.targets) {
    if (std::ranges::any_of(found.targets, [&](const LoopTarget& other) { return meets(other.buffer, target); }))
      return {};
    for (Version& version : found.all) {
      for (const Expr load : ir::postorder({&version.value, 1})) {
        if (load->op != ir::Op::load) continue;
        if (meets(load->buffer, target) ||
            (load->buffer == target.buffer && !add_read(found, version, load, target, steps)))
          return {};
      }
    }
  }
  return found;
}

}  // namespace ricci::transform
