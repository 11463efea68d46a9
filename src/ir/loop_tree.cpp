#include "ir/loop_tree.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

// `next` is the first loop that has not been entered.
Items items_between(const Program& program, std::size_t first, std::size_t last, std::size_t& next) {
  Items items;
  while (first < last) {
    if (next == program.loops.size() || program.loops[next].first != first) {
      items.push_back({program.kernels[first++]});
      continue;
    }
    const Loop& loop = program.loops[next++];
    Items body = items_between(program, first, loop.last, next);
    if (loop.count > 0) items.push_back({{}, loop.count, std::move(body)});
    first = loop.last;
  }
  return items;
}

void append_items(Program& program, Items& items) {
  for (Item& item : items) {
    if (!item.is_loop()) {
      program.kernels.push_back(std::move(item.kernel));
    } else if (!kernels_in(item).empty()) {
      const std::size_t loop = program.loops.size();
      program.loops.push_back({program.kernels.size(), 0, item.count});
      append_items(program, item.body);
      program.loops[loop].last = program.kernels.size();
    }
  }
}

template <class ItemType, class KernelType>
void collect_kernels(ItemType& item, std::vector<KernelType*>& found) {
  if (!item.is_loop()) found.push_back(&item.kernel);
  for (ItemType& inner : item.body) collect_kernels(inner, found);
}

}  // namespace

Items items_of(const Program& program) {
  std::size_t next = 0;
  return items_between(program, 0, program.kernels.size(), next);
}

Item item_of(const Program& program, const Loop& loop) {
  auto next = static_cast<std::size_t>(&loop - program.loops.data()) + 1;
  return {{}, loop.count, items_between(program, loop.first, loop.last, next)};
}

void set_items(Program& program, Items items) {
  program.kernels.clear();
  program.loops.clear();
  append_items(program, items);
}

std::vector<Kernel*> kernels_in(Item& item) {
  std::vector<Kernel*> found;
  collect_kernels(item, found);
  return found;
}

std::vector<const Kernel*> kernels_in(const Item& item) {
  std::vector<const Kernel*> found;
  collect_kernels(item, found);
  return found;
}

std::vector<Reference> references(const Kernel& kernel) {
  std::vector<Reference> found;
  const bool has_effects = effects_of(kernel) != nullptr;
  for (const Expr node : postorder(roots(kernel), [](Expr node) { return node->contains(Op::load); })) {
    if (node->op == Op::load)
      found.push_back({node->buffer, {node->subscripts().begin(), node->subscripts().end()}, false, has_effects});
  }
  const auto* const scatter = std::get_if<Scatter>(&kernel.sink);
  if (scatter != nullptr && scatter->targets.size() == 1) {
    for (const bool writes : {false, true}) found.push_back({scatter->targets[0], scatter->subscripts, writes});
  } else if (assignments(kernel) != nullptr && !has_effects) {
    for (const std::span<const Assignment> list : {std::span(*assignments(kernel)), side_outputs(kernel)}) {
      for (const Assignment& one : list) found.push_back({one.buffer, one.subscripts, true});
    }
  } else {
    for (const Buffer* buffer : buffers_written(kernel)) {
      for (const bool writes : {false, true}) found.push_back({buffer, {}, writes, true});
    }
  }
  return found;
}

std::vector<Reference> references(const Item& item) {
  std::vector<Reference> found;
  for (const Kernel* kernel : kernels_in(item)) std::ranges::move(references(*kernel), std::back_inserter(found));
  return found;
}

void redirect(Graph& graph, Kernel& kernel, FunctionRef<void(Reference&)> change) {
  if (effects_of(kernel) != nullptr) return;
  rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
    if (node->op != Op::load) return nullptr;
    Reference read{node->buffer, {operands.begin() + 1, operands.end()}};
    change(read);
    return graph.load(read.buffer, read.subscripts);
  });
  const auto change_target = [&](const Buffer*& buffer, Exprs& subscripts) {
    Reference written{buffer, subscripts, true};
    change(written);
    buffer = written.buffer;
    subscripts = std::move(written.subscripts);
  };
  if (auto* const scatter = std::get_if<Scatter>(&kernel.sink); scatter != nullptr && scatter->targets.size() == 1)
    change_target(scatter->targets[0], scatter->subscripts);
  if (assignments(kernel) == nullptr) return;
  for (Assignment& one : *assignments(kernel)) change_target(one.buffer, one.subscripts);
}

void replace_steps(Graph& graph, Kernel& kernel, FunctionRef<Expr(Expr)> replacement) {
  rewrite(graph, kernel, [&](Expr node, ExprSpan) { return node->op == Op::step ? replacement(node) : nullptr; });
}

bool overwrites_all(const Kernel& kernel, const Assignment& assignment) {
  const std::span<const std::int64_t> points(kernel.domain.data(), kernel.domain.size() - folded_axes(kernel));
  return assignment.is_at_every_point() && volume(points) == volume(assignment.buffer->shape) &&
         std::ranges::all_of(assignment.subscripts, [](Expr at) { return at->op == Op::index || at->is_constant(); });
}

std::optional<Walk> walk_of(Expr subscript, std::size_t depth) {
  if (!subscript->contains(Op::step)) return std::nullopt;
  const Linear form = linear_form(subscript);
  if (form.terms.size() != 1) return std::nullopt;
  const auto [atom, sign] = form.terms[0];
  constexpr std::int64_t far = std::int64_t{1} << 60;
  if (atom->op != Op::step || atom->position != depth || (sign != 1 && sign != -1) || form.constant < -far ||
      form.constant > far)
    return std::nullopt;
  return Walk{sign, sign * form.constant};
}

std::optional<TimeAxis> time_axis(std::span<const Reference> all, const Buffer* buffer, std::size_t depth) {
  for (std::size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    TimeAxis found{axis, 0, INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN};
    const auto follows = [&](const Reference& one) {
      if (one.buffer != buffer) return true;
      const std::optional<Walk> walk = one.is_opaque ? std::nullopt : walk_of(one.subscripts[axis], depth);
      if (!walk || walk->sign == -found.sign) return false;
      found.sign = walk->sign;
      found.low = std::min(found.low, walk->lead);
      found.high = std::max(found.high, walk->lead);
      if (!one.writes) return true;
      found.low_written = std::min(found.low_written, walk->lead);
      found.high_written = std::max(found.high_written, walk->lead);
      return true;
    };
    if (std::ranges::all_of(all, follows) && found.low_written != INT64_MAX) return found;
  }
  return std::nullopt;
}

}  // namespace ricci::ir
