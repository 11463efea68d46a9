#include "backend/cpu/kernel/loop_body.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/row_pass.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Type;

// The kernel's indices, as the nodes that its expressions hold.
Exprs kernel_indices(ir::Graph& graph, const ir::Kernel& kernel) {
  Exprs indices;
  for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
    indices.push_back(graph.index(0, axis, std::max<std::int64_t>(kernel.domain[axis], 0)));
  }
  return indices;
}

bool is_contiguous_along(Expr value, std::size_t axis) {
  const Exprs nodes = ir::postorder({&value, 1});
  return std::any_of(nodes.begin(), nodes.end(), [&](Expr node) {
    return node->op == ir::Op::load && ir::linear_form(node->subscripts()[0]).coefficient(0, axis) == 1;
  });
}

Expr read_panel(ir::Graph& graph, std::size_t slot, Type type, Expr offset) {
  const Exprs operands = {graph.start(), offset};
  ir::Node load;
  load.op = ir::Op::load;
  load.type = type;
  load.proven = true;
  load.buffer = graph.buffer({static_cast<std::uint32_t>(slot), type, 0, {}, {}});
  load.operands = operands;
  return graph.intern(load);
}

// Gives the load that replaces the panel's value.
Expr pack_panel(LoopBody& loop_body, const Blueprint& blueprint, const Panel& panel, bool of_rows) {
  ir::Graph& graph = *blueprint.generic.graph;
  const Schedule& schedule = blueprint.schedule;
  const Exprs indices = kernel_indices(graph, blueprint.generic.kernel);
  const auto parameter = [&](std::size_t position) { return graph.parameter(0, position, Type::int64); };

  LoopBody::Packed packed{panel, of_rows, loop_body.parameters++};
  Expr step = graph.integer(0);
  for (std::size_t axis = schedule.first_folded(); axis < indices.size(); ++axis) {
    if ((panel.value->axes >> axis & 1U) == 0) continue;
    packed.axes.push_back(axis);
    step = graph.add(graph.mul(step, parameter(loop_body.count_parameter(axis))),
                     graph.sub(indices[axis], parameter(loop_body.start_parameter(axis))));
  }
  const ir::ExprSpan extents = panel.fold != nullptr ? panel.fold->extents() : ir::ExprSpan();
  for (std::size_t k = 0; k < extents.size(); ++k) {
    const Expr index = graph.index(panel.fold->level, k, extents[k]->is_constant() ? extents[k]->integer() : 0);
    step = graph.add(graph.mul(step, extents[k]), index);
  }
  const Expr width = graph.integer(of_rows ? schedule.rows : schedule.lanes * schedule.vectors);
  const Expr offset = graph.add(parameter(packed.start_parameter), graph.mul(step, width));
  packed.column_first = !of_rows && is_contiguous_along(panel.value, schedule.column);
  packed.inner_extents = ir::make_listing(extents);
  packed.offset_and_value = ir::make_listing(Exprs{offset, panel.value});

  const std::size_t slot = blueprint.generic.pointers.size() + loop_body.panels.size();
  loop_body.panels.push_back(std::move(packed));
  return read_panel(graph, slot, panel.value->type, offset);
}

void find_next_row(LoopBody& loop_body, const Blueprint& blueprint) {
  ir::Graph& graph = *blueprint.generic.graph;
  const ir::Kernel& kernel = blueprint.generic.kernel;
  const std::size_t column = blueprint.schedule.column;
  std::size_t row = column - 1;
  while (row > 0 && kernel.domain[row] == 1) --row;
  Exprs offsets;
  const auto add = [&](const ir::Buffer* buffer, Expr offset) {
    if (offset->contains(ir::Op::load) || !offset->speculatable || offset->free_levels > 1 ||
        (offset->axes >> row & 1U) == 0 || ir::linear_form(offset).coefficient(0, column) != 1 ||
        std::ranges::count(loop_body.fetched, buffer->slot) != 0)
      return;
    loop_body.fetched.push_back(buffer->slot);
    offsets.push_back(offset);
  };
  for (const Expr node : ir::postorder(roots(kernel))) {
    if (node->op == ir::Op::load) add(node->buffer, node->subscripts()[0]);
  }
  if (loop_body.cached_type && !blueprint.schedule.streams) {
    for (const ir::Assignment& assignment : *assignments(kernel)) add(assignment.buffer, assignment.subscripts[0]);
  }
  Exprs indices = kernel_indices(graph, kernel);
  indices[row] = graph.add(indices[row], graph.integer(1));
  loop_body.next_row = ir::make_listing(ir::substitute(graph, offsets, {0, indices}));
}

// What is left of a row result's mask at the first column, where it is made.
Expr mask_at_row_start(ir::Graph& graph, Expr mask, std::size_t column) {
  if (mask == nullptr) return nullptr;
  ir::Binding at_start{0, Exprs(column + 1)};
  at_start.indices[column] = graph.integer(0);
  const Expr rest = ir::substitute(graph, mask, at_start);
  return rest == graph.boolean(true) ? nullptr : rest;
}

// A Reduce's side outputs follow its term as a token, which a listing turns into stores.
Exprs term_with_stores(ir::Graph& graph, const ir::Reduce& reduce) {
  Exprs term = reduce.term;
  Expr token = graph.start();
  for (const ir::Assignment& each : reduce.side_outputs)
    token = graph.store(token, each.buffer, each.subscripts, each.value);
  if (!reduce.side_outputs.empty()) term.push_back(token);
  return term;
}

Expr fold_of_block(const LoopBody& loop_body, const Blueprint& blueprint, ir::ExprSpan term) {
  ir::Graph& graph = *blueprint.generic.graph;
  const ir::Kernel& kernel = blueprint.generic.kernel;
  ir::Monoid monoid = *sink_monoid(kernel);
  if (blueprint.schedule.resumes) monoid.identity = graph.tuple(graph.parameters(0, monoid.identity->parts));
  ir::Binding binding{0, Exprs(kernel.domain.size())};
  Exprs extents;
  for (std::size_t axis = loop_body.first_folded; axis < kernel.domain.size(); ++axis) {
    const Expr count = graph.parameter(0, loop_body.count_parameter(axis), Type::int64);
    // Saying that the loop is entered lets what does not depend on it move out, even if that can fail.
    extents.push_back(kernel.domain[axis] == 0 ? graph.integer(0)
                                               : graph.prim(ir::Prim::max, {count, graph.integer(1)}));
    binding.indices[axis] = graph.add(graph.parameter(0, loop_body.start_parameter(axis), Type::int64),
                                      graph.index(monoid.level, axis - loop_body.first_folded, 0));
  }
  return graph.fold(monoid, extents, ir::substitute(graph, term, binding));
}

}  // namespace

LoopBody::LoopBody(const Blueprint& blueprint) : first_folded(blueprint.schedule.first_folded()) {
  ir::Graph& graph = *blueprint.generic.graph;
  ir::Kernel kernel = blueprint.generic.kernel;
  const ir::Monoid* monoid = sink_monoid(kernel);
  totals = monoid != nullptr ? monoid->size() : 0;
  parameters = start_parameter(kernel.domain.size());

  std::unordered_map<Expr, Expr> replacements;
  for (const Panel& panel : blueprint.column_panels())
    replacements[panel.value] = pack_panel(*this, blueprint, panel, false);
  for (const Panel& panel : blueprint.row_panels())
    replacements[panel.value] = pack_panel(*this, blueprint, panel, true);
  const auto replace = [&](Expr node, ir::ExprSpan operands) {
    if (const auto found = replacements.find(node); found != replacements.end()) return found->second;
    return std::ranges::equal(operands, node->operands) ? node : nullptr;
  };
  // Gives the listing of some work, whose results are read from parameters from now on.
  const auto cut_out = [&](const Exprs& work) {
    ir::Listing listing = ir::make_listing(ir::rewrite(graph, work, replace));
    for (const Expr value : work) replacements[value] = graph.parameter(0, parameters++, value->type);
    return listing;
  };
  const std::size_t column = blueprint.schedule.column;
  first_row_parameter = parameters;
  if (const std::optional<CachedValue> found = blueprint.cached_value()) {
    early_work = cut_out(schedule::row_work({&found->value, 1}, column));
    cached = ir::make_listing(ir::rewrite(graph, {&found->value, 1}, replace));
    cached_type = found->value->type;
    const std::size_t slot = blueprint.generic.pointers.size();
    replacements[found->value] = read_panel(graph, slot, *cached_type, kernel_indices(graph, kernel)[column]);
    replacements[found->in_fold] = read_panel(graph, slot, *cached_type, found->index);
  }
  if (blueprint.schedule.fetches_next_row) find_next_row(*this, blueprint);
  if (blueprint.schedule.fuses_rows) row_work = cut_out(schedule::row_work(hot_roots(kernel), column));

  const auto fold_term = [&](const Exprs& term) {
    fold = fold_of_block(*this, blueprint, replacements.empty() ? term : ir::rewrite(graph, term, replace));
  };
  const bool assigns = match(
      kernel,
      [&](ir::Write& write) {
        if (!replacements.empty()) ir::rewrite(graph, kernel, replace);
        effects = write.effects;
        return true;
      },
      [&](ir::Reduce& reduce) {
        fold_term(term_with_stores(graph, reduce));
        return true;
      },
      [&](ir::Scan& scan) {
        fold_term(scan.term);
        return false;
      },
      [](ir::OneOf<ir::Scatter, ir::Select, ir::Sort> auto&) -> bool {
        internal_error("this sink has loops of its own");
      });
  if (!assigns) return;
  for (ir::Assignment& each : *ir::assignments(kernel)) {
    const bool once = blueprint.schedule.fuses_rows && schedule::is_row_result(each, column);
    if (once) each.mask = mask_at_row_start(graph, each.mask, column);
    (once ? row_results : assignments).push_back(std::move(each));
  }
}

}  // namespace ricci::backend::cpu
