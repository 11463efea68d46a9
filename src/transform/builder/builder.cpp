#include "transform/builder/builder.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform::builder {

std::size_t end_of_nest(std::span<const Run> runs, std::size_t first) {
  const auto name = [&](std::size_t k) { return runs[k].steps ? runs[k].steps->names[0] : 0; };
  std::size_t end = first + 1;
  while (end < runs.size() && name(first) != 0 && name(end) == name(first)) ++end;
  return end;
}

std::vector<Run> take_runs(ir::Program& program) {
  std::vector<Run> runs;
  const ir::Loop* current = nullptr;
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    const ir::Loop* const loop = program.loop_around(k);
    if (loop != nullptr && program.runs_of(k) == 0) continue;
    if (std::exchange(current, loop) != loop || runs.empty()) {
      Steps steps;
      for (const ir::Loop* around : program.loops_around(k)) {
        steps.counts.push_back(around->count);
        steps.names.push_back(around - program.loops.data() + 1);
      }
      runs.push_back({{}, loop != nullptr ? std::optional(steps) : std::nullopt});
    }
    runs.back().kernels.push_back(std::move(program.kernels[k]));
  }
  program.kernels.clear();
  program.loops.clear();
  return runs;
}

void put_runs(ir::Program& program, std::vector<Run> runs) {
  std::vector<std::pair<std::int64_t, std::size_t>> open;  // a loop's name, and its place among the program's
  for (Run& run : runs) {
    if (run.kernels.empty()) continue;
    const Steps steps = run.steps.value_or(Steps());
    std::size_t depth = 0;
    while (depth < std::min(open.size(), steps.names.size()) && steps.names[depth] != 0 &&
           steps.names[depth] == open[depth].first)
      ++depth;
    for (open.resize(depth); depth < steps.names.size(); ++depth) {
      open.emplace_back(steps.names[depth], program.loops.size());
      program.loops.push_back({program.kernels.size(), 0, steps.counts[depth]});
    }
    std::ranges::move(run.kernels, std::back_inserter(program.kernels));
    for (const auto& [name, loop] : open) program.loops[loop].last = program.kernels.size();
  }
}

void Builder::add(ir::Kernel kernel) const {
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
  kernel.statements.insert(statements.begin(), statements.end());
  kernels_.push_back(std::move(kernel));
}

void Builder::fill(std::uint32_t slot, ExprSpan values) const {
  ir::Write write;
  for (int part = 0; part < parts_in(dtype(slot)); ++part) {
    const ir::Buffer* const buffer = program.buffer(slot, part);
    const Expr given = part < std::ssize(values) ? values[static_cast<std::size_t>(part)] : nullptr;
    write.assignments.push_back(
        {buffer, graph.indices(0, shape(slot)), graph.cast(given != nullptr ? given : graph.integer(0), buffer->type)});
  }
  add({shape(slot), std::move(write)});
}

Exprs Builder::store(ExprSpan values, const Extents& domain) const {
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

Exprs Builder::elements(std::uint32_t slot) const {
  Exprs loads;
  for (int part = 0; part < parts_in(dtype(slot)); ++part) {
    loads.push_back(graph.load(program.buffer(slot, part), graph.indices(0, shape(slot))));
  }
  return loads;
}

const ir::Buffer* Builder::same_part(const ir::Buffer& model, std::uint32_t slot) const {
  if (&model != program.buffer(model.slot, part_of(model)))
    internal_error("a gradient through a view of part of a slot");
  return program.buffer(slot, part_of(model));
}

const ir::Buffer* Builder::buffer_like(const ir::Buffer& model) const {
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

Expr sum_over(ir::Graph& graph, ExprSpan extents, ExprSpan terms) {
  return graph.fold(ir::primitive_monoid(graph, ir::Prim::add, graph.tuple(terms)->parts, 1), extents, terms);
}

Expr over_own_shape(ir::Graph& graph, const Extents& domain, const ir::Assignment& one) {
  if (one.mask != nullptr || ir::volume(domain) != ir::volume(one.buffer->shape)) return nullptr;
  ir::Binding binding{0, Exprs(domain.size(), graph.integer(0))};
  for (std::size_t axis = 0; axis < one.subscripts.size(); ++axis) {
    const Expr subscript = one.subscripts[axis];
    if (subscript->op != ir::Op::index && !subscript->is_constant()) return nullptr;
    if (subscript->op == ir::Op::index)
      binding.indices[subscript->position] = graph.index(0, axis, one.buffer->shape[axis]);
  }
  return ir::substitute(graph, one.value, binding);
}

std::int64_t largest_touched(const ir::Program& program) {
  std::int64_t largest = 1;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const auto& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
      for (const ir::Buffer* buffer : buffers) largest = std::max(largest, ir::volume(buffer->shape));
    }
  }
  return largest;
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

Expr after_checks(ir::Graph& graph, ExprSpan subscripts, Expr value) {
  for (const Expr subscript : subscripts) {
    if (subscript->contains(ir::Op::check)) value = graph.where(graph.le(graph.integer(0), subscript), value, value);
  }
  return value;
}

}  // namespace ricci::transform::builder
