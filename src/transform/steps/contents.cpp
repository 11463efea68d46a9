// A history is first filled whole, and then given its starting values. Together those statements are one formula, which
// each step can evaluate for the slice that it needs.
#include <algorithm>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// The formula may never be evaluated at some elements, so a kernel of its own makes its checks. False if one is
// guarded.
bool keep_checks(ir::Program& program, const ir::Kernel& kernel, Items& checking) {
  const Exprs sure = ir::unconditional_nodes(kernel);
  for (const Expr node : ir::postorder(ir::roots(kernel))) {
    if (node->op != ir::Op::check) continue;
    if (node->free_levels > 1 || std::ranges::count(sure, node) == 0) return false;
    std::vector<ir::Kernel> added;
    Builder out(program, added);
    out.statements = kernel.statements;
    out.store({&node, 1}, kernel.domain);
    for (ir::Kernel& one : added) checking.push_back({std::move(one)});
  }
  return true;
}

bool gathers_floats(Expr value) {
  return std::ranges::any_of(ir::postorder({&value, 1}), [](Expr node) {
    return node->op == ir::Op::load && is_float(node->type) &&
           std::ranges::any_of(node->subscripts(), [](Expr subscript) { return subscript->contains(ir::Op::load); });
  });
}

// The last kernel before `at` that gives every element a value without reading any.
std::optional<std::size_t> last_filling(const Items& items, std::size_t at, const ir::Buffer* buffer) {
  while (at-- > 0) {
    const ir::Kernel& kernel = items[at].kernel;
    if (items[at].is_loop() || !ir::is_plain_write(kernel) || Uses(kernel).read.contains(buffer->slot)) continue;
    for (const ir::Assignment& one : *ir::assignments(kernel)) {
      if (one.buffer == buffer && ir::overwrites_all(kernel, one)) return at;
    }
  }
  return std::nullopt;
}

}  // namespace

Expr overlaid(ir::Graph& graph, Expr before, const Extents& domain, const ir::Assignment& one) {
  ir::Binding points{0, Exprs(domain.size())};
  Expr reached = graph.boolean(true);
  for (std::size_t axis = 0; axis < one.subscripts.size(); ++axis) {
    const ir::Linear form = ir::linear_form(one.subscripts[axis]);
    const Expr shifted = graph.add(graph.index(0, axis, one.buffer->shape[axis]), graph.size(-form.constant));
    if (form.terms.empty()) {
      reached = graph.both(reached, graph.eq(shifted, graph.integer(0)));
      continue;
    }
    const auto [index, coefficient] = form.terms[0];
    if (form.terms.size() > 1 || coefficient != 1 || index->op != ir::Op::index || points.indices[index->position])
      return nullptr;
    points.indices[index->position] = shifted;
    reached = graph.both(reached, in_range(graph, shifted, domain[index->position]));
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (points.indices[axis] == nullptr && domain[axis] != 1) return nullptr;
    if (points.indices[axis] == nullptr) points.indices[axis] = graph.integer(0);
  }
  const Exprs moved = ir::substitute(graph, Exprs{one.value, one.mask}, points);
  reached = conjunction(graph, reached, moved[1]);
  return reached != nullptr ? graph.if_(reached, moved[0], before) : moved[0];
}

Expr take_contents(ir::Program& program, Items& items, std::size_t& at, const ir::Buffer* buffer, bool may_gather) {
  ir::Graph& graph = *program.graph;
  const std::optional<std::size_t> first = last_filling(items, at, buffer);
  if (!first) return nullptr;
  Items changed(items.begin() + static_cast<std::ptrdiff_t>(*first), items.begin() + static_cast<std::ptrdiff_t>(at));
  Items checking;
  Expr contents = graph.integer(0, buffer->type);
  const auto sources = [&] { return Uses(ir::Kernel{{}, ir::Write{{{buffer, {}, contents}}}}).read; };
  for (Item& item : changed) {
    const auto names_it = [&](const Reference& one) { return one.buffer == buffer; };
    if (std::ranges::any_of(ir::references(item), names_it)) {
      ir::Kernel& kernel = item.kernel;
      if (item.is_loop() || !ir::is_plain_write(kernel)) return nullptr;
      ir::rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
        if (node->op != ir::Op::load || node->buffer != buffer) return nullptr;
        return ir::substitute(graph, contents, {0, {operands.begin() + 1, operands.end()}});
      });
      for (const ir::Assignment& one : *ir::assignments(kernel)) {
        if (one.buffer != buffer) continue;
        if (!keep_checks(program, {kernel.domain, ir::Write{{one}}, kernel.statements}, checking)) return nullptr;
        // A reduction over the whole array is better run by itself.
        if (one.value->contains(ir::Op::fold) && ir::overwrites_all(kernel, one)) return nullptr;
        if (!may_gather && gathers_floats(one.value)) return nullptr;
        contents = overlaid(graph, contents, kernel.domain, one);
        if (contents == nullptr) return nullptr;
      }
      std::erase_if(*ir::assignments(kernel), [&](const ir::Assignment& one) { return one.buffer == buffer; });
    }
    if (meet(program, sources(), Uses({&item, 1}).written)) return nullptr;
  }
  if (meet(program, sources(), Uses({&items[at], 1}).written) ||
      meet(program, Uses(checking).read, Uses(changed).written))
    return nullptr;
  std::ranges::move(changed, items.begin() + static_cast<std::ptrdiff_t>(*first));
  insert_items(items, std::exchange(at, at + checking.size()), checking);
  return contents;
}

}  // namespace ricci::transform::steps
