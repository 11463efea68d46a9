#include "transform/steps/parts.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace ricci::transform::steps {

Uses::Uses(const ir::Kernel& kernel) {
  for (const Reference& one : ir::references(kernel)) (one.writes ? written : read).insert(one.buffer->slot);
}

Uses::Uses(std::span<const Item> items) {
  for (const Item& item : items) {
    for (const Reference& one : ir::references(item)) (one.writes ? written : read).insert(one.buffer->slot);
  }
}

bool meet(const ir::Program& program, const SlotSet& some, const SlotSet& others) {
  return std::ranges::any_of(some, [&](std::uint32_t a) {
    return std::ranges::any_of(others, [&](std::uint32_t b) { return program.may_overlap(a, b); });
  });
}

bool commute(const ir::Program& program, const Uses& a, const Uses& b) {
  return !meet(program, a.written, b.written) && !meet(program, a.written, b.read) && !meet(program, a.read, b.written);
}

std::vector<const ir::Buffer*> own_targets(const ir::Program& program, const Item& loop) {
  std::vector<const ir::Buffer*> targets;
  SlotSet unfit;
  for (const auto& [a, b] : program.overlaps) unfit.insert({a, b});
  for (const Reference& one : ir::references(loop)) {
    if (one.is_opaque || one.buffer != program.buffer(one.buffer->slot, part_of(*one.buffer)))
      unfit.insert(one.buffer->slot);
    if (one.writes && std::ranges::count(targets, one.buffer) == 0) targets.push_back(one.buffer);
  }
  std::erase_if(targets, [&](const ir::Buffer* one) { return unfit.contains(one->slot) || bytes_of(one) == 0; });
  return targets;
}

bool is_temporary(const ir::Program& program, const ir::Buffer* buffer) {
  return program.slots[buffer->slot].role == ir::Slot::Role::temporary;
}

const ir::Buffer* new_temporary(ir::Program& program, ir::Type type, const Extents& shape) {
  return program.buffer(program.add_temporary(ir::dtype_of(type), shape));
}

double bytes_of(const ir::Buffer* buffer) {
  return static_cast<double>(ir::volume(buffer->shape)) * static_cast<double>(size_of(buffer->type));
}

std::set<std::uint32_t> statements_of(const Item& item) {
  std::set<std::uint32_t> all;
  for (const ir::Kernel* kernel : ir::kernels_in(item))
    all.insert(kernel->statements.begin(), kernel->statements.end());
  return all;
}

Expr conjunction(ir::Graph& graph, Expr first, Expr second) {
  if (first == nullptr || first == graph.boolean(true)) return second == graph.boolean(true) ? nullptr : second;
  if (second == nullptr) return first;
  return second->speculatable ? graph.both(first, second) : graph.if_(first, second, graph.boolean(false));
}

std::int64_t segment_length(std::int64_t steps, std::int64_t best, std::int64_t limit) {
  // The first is the bound of `schedule::worthwhile_constant`.
  constexpr std::int64_t most_compiled_steps = 64, most_tries = 256;
  for (std::int64_t k = 0; k <= std::min(std::abs(limit - best), most_tries); ++k) {
    const std::int64_t length = limit > best ? best + k : best - k;
    if ((steps - 1) % length >= most_compiled_steps) return length;
  }
  return best;
}

void add_kernel(ir::Program& program, Items& items, ir::Kernel kernel) {
  std::vector<ir::Kernel> added;
  Builder(program, added).add(std::move(kernel));
  for (ir::Kernel& one : added) items.push_back({std::move(one)});
}

void insert_items(Items& items, std::size_t at, Items more) {
  items.insert(items.begin() + static_cast<std::ptrdiff_t>(at), std::make_move_iterator(more.begin()),
               std::make_move_iterator(more.end()));
}

Items retimed(ir::Graph& graph, Items body, std::size_t depth, Expr step, std::size_t deeper) {
  for (Item& item : body) {
    for (ir::Kernel* kernel : ir::kernels_in(item)) {
      ir::replace_steps(graph, *kernel, [&](Expr old) {
        if (old->position == depth) return step;
        return old->position < depth ? old : graph.step(old->integer(), old->position + deeper);
      });
    }
  }
  return body;
}

}  // namespace ricci::transform::steps
