#include "transform/grad/stream.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform::grad {
namespace {

// The notation's only effects clear elements, so it does no harm if several points assign one.
ir::Kernel without_effects(ir::Kernel kernel) {
  auto* const write = std::get_if<ir::Write>(&kernel.sink);
  if (write == nullptr || write->effects == nullptr) return kernel;
  for (Expr token = std::exchange(write->effects, nullptr); token->op != ir::Op::start; token = token->operands[0]) {
    if (token->op != ir::Op::store || token->operands[1]->axes != 0) fail_sink();
    write->assignments.push_back(
        {token->buffer, {token->subscripts().begin(), token->subscripts().end()}, token->operands[1]});
  }
  return kernel;
}

// The usual pass keeps all of a loop, but a linear recurrence needs neither its tape nor its own values.
void drop_unread_slots(const ir::Program& program, std::vector<Run>& runs) {
  std::vector<std::vector<const ir::Kernel*>> writers(program.slots.size());
  std::vector<const ir::Kernel*> waiting;
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      if (contains(kernel, ir::Op::check)) waiting.push_back(&kernel);
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
        const bool is_temporary = program.slots[buffer->slot].role == ir::Slot::Role::temporary;
        (is_temporary ? writers[buffer->slot] : waiting).push_back(&kernel);
      }
    }
  }
  std::set<const ir::Kernel*> needed;
  while (!waiting.empty()) {
    const ir::Kernel& kernel = *waiting.back();
    waiting.pop_back();
    if (!needed.insert(&kernel).second) continue;
    // A scatter reads its targets too.
    for (const auto& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
      for (const ir::Buffer* buffer : buffers)
        std::ranges::copy(std::exchange(writers[buffer->slot], {}), std::back_inserter(waiting));
    }
  }
  for (Run& run : runs) {
    std::vector<ir::Kernel> kept;
    for (ir::Kernel& kernel : run.kernels) {
      if (needed.contains(&kernel)) kept.push_back(std::move(kernel));
    }
    run.kernels = std::move(kept);
  }
}

}  // namespace

std::vector<Run> take_runs(ir::Program& program) {
  std::vector<Run> runs;
  std::size_t next = 0;
  const auto take_until = [&](std::size_t end, std::optional<std::int64_t> steps) {
    runs.push_back({{}, steps});
    for (; next < end; ++next) runs.back().kernels.push_back(without_effects(std::move(program.kernels[next])));
    if (steps && *steps <= 0) runs.pop_back();
  };
  for (const ir::Loop& loop : program.loops) {
    take_until(loop.first, std::nullopt);
    take_until(loop.last, loop.count);
  }
  take_until(program.kernels.size(), std::nullopt);
  program.kernels.clear();
  program.loops.clear();
  return runs;
}

void put_runs(ir::Program& program, std::vector<Run> runs) {
  drop_unread_slots(program, runs);
  for (Run& run : runs) {
    const std::size_t first = program.kernels.size();
    std::move(run.kernels.begin(), run.kernels.end(), std::back_inserter(program.kernels));
    if (run.steps && !run.kernels.empty()) program.loops.push_back({first, program.kernels.size(), *run.steps});
  }
  remove_dead_kernels(program);
}

void Stream::add(ir::Kernel kernel) const {
  if (ir::volume(kernel.domain) == 0) return;
  if (ir::folded_axes(kernel) == 0 && std::count(kernel.domain.begin(), kernel.domain.end(), 1) != 0) {
    Extents domain;
    Exprs indices;
    for (const std::int64_t extent : kernel.domain) {
      indices.push_back(extent == 1 ? graph.integer(0) : graph.index(0, domain.size(), extent));
      if (extent != 1) domain.push_back(extent);
    }
    ir::substitute_indices(graph, kernel, indices);
    kernel.domain = std::move(domain);
  }
  kernels_.push_back(std::move(kernel));
}

void Stream::fill(std::uint32_t slot, ExprSpan values) const {
  ir::Write write;
  for (int part = 0; part < parts_in(dtype(slot)); ++part) {
    const ir::Buffer* const buffer = program.buffer(slot, part);
    const Expr given = part < std::ssize(values) ? values[static_cast<std::size_t>(part)] : nullptr;
    write.assignments.push_back(
        {buffer, graph.indices(0, shape(slot)), graph.cast(given != nullptr ? given : graph.integer(0), buffer->type)});
  }
  add({shape(slot), std::move(write)});
}

Exprs Stream::store(ExprSpan values, const Extents& domain) const {
  const Extents used = restricted(domain, axes_of(values));
  Shape stored;
  Exprs subscripts, loads;
  for (std::size_t axis = 0; axis < used.size(); ++axis) {
    if (used[axis] == 1) continue;
    stored.push_back(used[axis]);
    subscripts.push_back(graph.index(0, axis, used[axis]));
  }
  ir::Write write;
  for (const Expr value : values) {
    const ir::Buffer* const buffer = program.buffer(program.add_temporary(ir::dtype_of(value->type), stored));
    write.assignments.push_back({buffer, subscripts, value});
    loads.push_back(graph.load(buffer, subscripts));
  }
  add({used, std::move(write)});
  return loads;
}

Exprs Stream::elements(std::uint32_t slot) const {
  Exprs loads;
  for (int part = 0; part < parts_in(dtype(slot)); ++part) {
    loads.push_back(graph.load(program.buffer(slot, part), graph.indices(0, shape(slot))));
  }
  return loads;
}

const ir::Buffer* Stream::same_part(const ir::Buffer& model, std::uint32_t slot) const {
  if (&model != program.buffer(model.slot, part_of(model)))
    internal_error("a gradient through a view of part of a slot");
  return program.buffer(slot, part_of(model));
}

const ir::Buffer* Stream::buffer_like(const ir::Buffer& model) const {
  return program.buffer(program.add_temporary(ir::dtype_of(model.type), model.shape));
}

Extents restricted(Extents domain, std::uint64_t axes) {
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if ((axes >> axis & 1U) == 0) domain[axis] = 1;
  }
  return domain;
}

std::uint64_t axes_of(ExprSpan values) {
  std::uint64_t axes = 0;
  for (const Expr value : values) axes |= value != nullptr ? value->axes : 0;
  return axes;
}

Exprs fold_axes(ir::Graph& graph, const ir::Monoid& monoid, ExprSpan term, const Extents& domain, std::uint64_t axes) {
  ir::Binding binding{0, Exprs(domain.size())};
  Exprs extents;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if ((axes >> axis & 1U) == 0) continue;
    binding.indices[axis] = domain[axis] == 1 ? graph.integer(0) : graph.index(1, extents.size(), domain[axis]);
    if (domain[axis] != 1) extents.push_back(graph.size(domain[axis]));
  }
  Exprs moved = ir::substitute(graph, term, binding);
  return extents.empty() ? moved : graph.parts(graph.fold(ir::at_level(graph, monoid, 1), extents, moved));
}

std::int64_t largest_slot(const ir::Program& program) {
  std::int64_t largest = 1;
  for (const ir::Slot& slot : program.slots) largest = std::max(largest, slot.layout->size);
  return largest;
}

Expr in_range(ir::Graph& graph, Expr value, std::int64_t extent) {
  return graph.both(graph.le(graph.integer(0), value), graph.lt(value, graph.size(extent)));
}

Expr in_bounds(ir::Graph& graph, ExprSpan subscripts, const Extents& shape) {
  Expr inside = graph.boolean(true);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    inside = graph.both(inside, in_range(graph, subscripts[axis], shape[axis]));
  return inside;
}

Expr guarded(ir::Graph& graph, Expr mask, Expr value) {
  if (mask == nullptr) return value;
  const Expr zero = graph.integer(0, value->type);
  // A plain read is better chosen than branched to, and what wrote it can then fuse.
  return value->op == ir::Op::load && value->speculatable ? graph.where(mask, value, zero)
                                                          : graph.if_(mask, value, zero);
}

Activity::Activity(const std::vector<Run>& runs, std::span<const Variable> variables,
                   const std::set<std::uint32_t>& fixed) {
  for (const Variable& variable : variables) {
    if (variable.slot) since_[*variable.slot] = 0;
    scalars_.insert(scalars_.end(), variable.scalars.begin(), variable.scalars.end());
  }
  std::size_t first = 0;
  for (const Run& run : runs) {
    // What one step of a loop writes, every kernel of the next finds.
    for (bool again = true; std::exchange(again, false);) {
      for (std::size_t k = 0; k < run.kernels.size(); ++k) {
        if (!reads_active(run.kernels[k], first + k)) continue;
        for (const ir::Buffer* buffer : ir::buffers_written(run.kernels[k])) {
          const bool is_new = ir::is_float(buffer->type) && !fixed.contains(buffer->slot) &&
                              since_.try_emplace(buffer->slot, run.steps ? first : first + k + 1).second;
          again = again || (is_new && run.steps);
        }
      }
    }
    first += run.kernels.size();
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
  // A scatter reads the states that it combines into.
  if (const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) {
    const auto is_active = [&](const ir::Buffer* target) { return before(number, target->slot); };
    if (std::any_of(scatter->targets.begin(), scatter->targets.end(), is_active)) return true;
  }
  const Exprs nodes = ir::postorder(ir::roots(kernel));
  return std::any_of(nodes.begin(), nodes.end(), [&](Expr node) {
    return node->op == ir::Op::load ? before(number, node->buffer->slot)
                                    : node->op == ir::Op::argument && of_scalar(node->position);
  });
}

void fail_sink() { internal_error("a gradient of a kernel that the notation does not make"); }

}  // namespace ricci::transform::grad

namespace ricci::transform {

void copy_slot(ir::Program& program, std::uint32_t to, std::uint32_t from) {
  grad::Stream(program, program.kernels).copy(to, from);
}

std::vector<std::uint32_t> protect_inputs(ir::Program& program) {
  std::vector<std::uint32_t> final_slot(program.slots.size());
  std::iota(final_slot.begin(), final_slot.end(), 0);
  std::vector<ir::Kernel> copies;
  const grad::Stream stream(program, copies);
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
      const std::uint32_t slot = buffer->slot;
      if (program.slots[slot].role != ir::Slot::Role::input || final_slot[slot] != slot) continue;
      final_slot[slot] = program.add_temporary(stream.dtype(slot), stream.shape(slot));
      stream.copy(final_slot[slot], slot);
    }
  }
  if (final_slot.size() == program.slots.size()) return final_slot;

  const auto moved = [&](const ir::Buffer* buffer) {
    return final_slot[buffer->slot] == buffer->slot ? buffer : stream.same_part(*buffer, final_slot[buffer->slot]);
  };
  for (ir::Kernel& kernel : program.kernels) {
    kernel = grad::without_effects(std::move(kernel));
    ir::rewrite(stream.graph, kernel, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
      return node->op == ir::Op::load ? stream.graph.load(moved(node->buffer), operands.subspan(1)) : nullptr;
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
