#include "transform/grad/scatters.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/reducers.hpp"

namespace ricci::transform::grad {
namespace {

/// Scatters terms into new buffers that start at the identity, and gives those.
std::vector<const ir::Buffer*> scatter_afresh(const Stream& out, const Extents& domain, ir::Scatter scatter) {
  ir::Buffer model = *scatter.targets.front();
  scatter.targets.clear();
  for (const Expr identity : scatter.monoid.identity->operands) {
    model.type = identity->type;
    scatter.targets.push_back(out.buffer_like(model));
    out.fill(scatter.targets.back()->slot, {&identity, 1});
  }
  out.add({domain, scatter});
  return scatter.targets;
}

/// Combines states into those that a scatter's targets hold at `subscripts`.
ir::Write appending(ir::Graph& graph, const ir::Scatter& scatter, const Exprs& subscripts, ExprSpan states, Expr mask) {
  Exprs old;
  for (const ir::Buffer* target : scatter.targets) old.push_back(graph.load(target, subscripts));
  const Exprs combined = ir::append(graph, scatter.monoid, old, states);
  ir::Write write;
  for (std::size_t k = 0; k < combined.size(); ++k)
    write.assignments.push_back({scatter.targets[k], subscripts, combined[k], mask});
  return write;
}

// One scatter whose states hold only its terms, and a Write that combines them with the old states, whose gradient
// needs no rule of its own.
void split(const Stream& out, const Extents& domain, const ir::Scatter& scatter) {
  const Extents& shape = scatter.targets.front()->shape;
  const Exprs indices = out.graph.indices(0, shape);
  Exprs added;
  for (const ir::Buffer* fresh : scatter_afresh(out, domain, scatter)) added.push_back(out.graph.load(fresh, indices));
  out.add({shape, appending(out.graph, scatter, indices, added, nullptr)});
}

// Nothing is known of an operation but that it is associative, so each term needs the state that it met: the scatter
// becomes a recurrence. Points that differ along an axis which is itself a subscript never meet, and share a step.
Run as_recurrence(ir::Program& program, const Extents& domain, const ir::Scatter& scatter) {
  ir::Graph& graph = *program.graph;
  Exprs indices = graph.indices(0, domain), lengths;
  Extents parallel = domain;
  std::vector<std::size_t> serial;
  std::int64_t steps = 1;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (std::ranges::count(scatter.subscripts, indices[axis]) != 0) continue;
    serial.push_back(axis);
    lengths.push_back(graph.size(domain[axis]));
    steps *= std::exchange(parallel[axis], 1);
  }
  const Exprs at_step = ir::indices_at(graph, graph.step(steps), lengths);
  for (std::size_t k = 0; k < serial.size(); ++k) indices[serial[k]] = at_step[k];
  ir::Kernel step{parallel, appending(graph, scatter, scatter.subscripts, scatter.term, scatter.mask)};
  ir::substitute_indices(graph, step, indices);
  Run run{{}, steps};
  Stream(program, run.kernels).add(std::move(step));
  return run;
}

}  // namespace

std::vector<Run> prepare_scatters(ir::Program& program, std::vector<Run> runs, std::span<const Variable> variables) {
  const Activity activity(runs, variables);
  const auto is_active = [&](const ir::Buffer* target) { return activity.ever(target->slot); };
  std::vector<Run> prepared;
  for (Run& run : runs) {
    prepared.push_back({{}, run.steps});
    for (ir::Kernel& kernel : run.kernels) {
      const Stream out(program, prepared.back().kernels);
      const auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
      if (scatter == nullptr || scatter->monoid.traits.reducer == ir::Reducer::sum || ir::volume(kernel.domain) == 0 ||
          std::ranges::none_of(scatter->targets, is_active)) {
        out.add(std::move(kernel));
      } else if (scatter->monoid.traits.reducer != ir::Reducer::custom || run.steps) {
        split(out, kernel.domain, *scatter);
      } else {
        prepared.push_back(as_recurrence(program, kernel.domain, *scatter));
        prepared.emplace_back();
      }
    }
  }
  return prepared;
}

Adjoints share_in_scatter(const Stream& out, Masks& masks, const Extents& domain, const ir::Scatter& scatter,
                          const Adjoints& of_targets) {
  if (scatter.monoid.traits.reducer == ir::Reducer::custom) {
    // This names the reducer, if it has no derivative at all.
    ir::with_tangents(out.program, scatter.monoid, [](Expr) -> Expr { return nullptr; });
    fail(ErrorKind::type,
         "a serial scatter by a registered reducer has no reverse-mode gradient; use jvp, or reduce over a mask");
  }
  const auto total = [&](const ir::Monoid& monoid, ExprSpan term) {
    ir::Scatter other = scatter;
    other.monoid = monoid;
    other.term.assign(term.begin(), term.end());
    Exprs loads;
    for (const ir::Buffer* buffer : scatter_afresh(out, domain, std::move(other)))
      loads.push_back(out.graph.load(buffer, scatter.subscripts));
    return loads;
  };
  const auto own_total = [&] { return total(scatter.monoid, scatter.term); };
  Exprs extents, values;
  for (const std::int64_t extent : domain) extents.push_back(out.graph.size(extent));
  for (const Adjoint& adjoint : of_targets) values.push_back(adjoint.value);
  const Groups groups{scatter.monoid, scatter.term, ir::position_of(out.graph, out.graph.indices(0, domain), extents),
                      total, own_total};
  return share_among_terms(out.graph, masks, groups, values, scatter.mask);
}

}  // namespace ricci::transform::grad
