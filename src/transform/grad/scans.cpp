#include "transform/grad/scans.hpp"

#include <algorithm>
#include <numeric>

#include "ir/linear.hpp"
#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/linear_systems.hpp"
#include "transform/grad/recurrences.hpp"
#include "transform/grad/reducers.hpp"
#include "transform/scans/linearity.hpp"
#include "transform/scans/passes.hpp"

namespace ricci::transform::grad {
namespace {

// How far a load moves in memory along each axis of the domain; nothing unless it moves along all.
Extents strides_along(const Extents& domain, Expr load) {
  Extents strides(domain.size());
  for (std::size_t k = 0; k < load->subscripts().size(); ++k) {
    const ir::Linear form = ir::linear_form(load->subscripts()[k]);
    for (std::size_t axis = 0; axis < domain.size(); ++axis)
      strides[axis] += form.coefficient(0, axis) * load->buffer->strides[k];
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (strides[axis] == 0 && domain[axis] > 1) return {};
  }
  return strides;
}

bool only_stores_states(const ir::Program& program, const ir::Scan& scan) {
  const auto is_fixed = [](Expr subscript) { return !subscript->contains(ir::Op::parameter); };
  return std::ranges::all_of(scan.assignments, [&](const ir::Assignment& one) {
    return one.value->op == ir::Op::parameter && one.mask == nullptr && std::ranges::all_of(one.subscripts, is_fixed) &&
           program.slots[one.buffer->slot].role == ir::Slot::Role::temporary;
  });
}

/// The same values, in which a min or max at a row's first point is its term. Otherwise an infinite term would tie
/// with the identity, and lose its gradient to it.
Exprs with_first_term_winning(ir::Graph& graph, const Extents& domain, const ir::Scan& scan, ExprSpan before,
                              ExprSpan values) {
  if (scan.monoid.size() > 1 || !picks_a_winner(scan.monoid.traits.reducer)) return {values.begin(), values.end()};
  Expr is_first = graph.boolean(true);
  for (std::size_t axis = domain.size() - scan.folded; axis < domain.size(); ++axis)
    is_first = graph.both(is_first, graph.eq(graph.index(0, axis, domain[axis]), graph.integer(0)));
  const Expr through = ir::append(graph, scan.monoid, before, scan.term)[0];
  return ir::rewrite(graph, values, [&](Expr node, ExprSpan) {
    return node == through ? graph.where(is_first, scan.term[0], node) : nullptr;
  });
}

/// The state after each point, and how its parts move with those of the state before.
struct Linearised {
  Linearised(const Builder& out, const Extents& domain, const ir::Scan& scan) {
    ir::Graph& graph = out.graph;
    const Exprs met = store_scan(out, domain, scan.folded, scan.monoid, scan.term, Direction::forwards);
    state = with_first_term_winning(graph, domain, scan, met, ir::append(graph, scan.monoid, met, scan.term));
    for (std::size_t part = 0; part < met.size(); ++part) {
      Exprs unit(met.size());
      if (ir::is_float(met[part]->type)) unit[part] = graph.real(1, met[part]->type);
      partials.push_back(ir::tangents(out.program, graph.tuple(state), met, unit));
    }
  }

  Exprs state;
  /// For each part before, those of all the parts after.
  std::vector<Exprs> partials;
};

}  // namespace

std::pair<Shape, Exprs> placed_like(ir::Graph& graph, const Extents& domain, ExprSpan models) {
  Extents strides;
  for (const Expr node : ir::postorder(models)) {
    if (node->op == ir::Op::load && strides.empty()) strides = strides_along(domain, node);
  }
  strides.resize(domain.size());
  std::vector<std::size_t> axes(domain.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](std::size_t axis) { return std::abs(strides[axis]); });
  Shape shape;
  Exprs subscripts;
  for (const std::size_t axis : axes) {
    shape.push_back(domain[axis]);
    const Expr index = graph.index(0, axis, domain[axis]);
    subscripts.push_back(strides[axis] < 0 ? graph.sub(graph.size(domain[axis] - 1), index) : index);
  }
  return {shape, subscripts};
}

void add_scan(const Builder& out, const Extents& domain, ir::Scan scan, Direction direction) {
  ir::Graph& graph = out.graph;
  Exprs indices = graph.indices(0, domain);
  for (std::size_t axis = domain.size() - scan.folded; axis < domain.size() && direction == Direction::backwards;
       ++axis)
    indices[axis] = graph.sub(graph.size(domain[axis] - 1), indices[axis]);
  ir::Kernel kernel{domain, std::move(scan)};
  ir::substitute_indices(graph, kernel, indices);
  out.add(std::move(kernel));
}

Exprs store_scan(const Builder& out, const Extents& domain, std::size_t folded, const ir::Monoid& monoid, ExprSpan term,
                 Direction direction) {
  ir::Graph& graph = out.graph;
  const auto [shape, subscripts] = placed_like(graph, domain, term);
  ir::Scan scan{folded, ir::at_level(graph, monoid, 1), {term.begin(), term.end()}, {}};
  Exprs loads;
  for (const Expr part : graph.parameters(0, monoid.identity->parts)) {
    const ir::Buffer* const states = out.program.buffer(out.program.add_temporary(ir::dtype_of(part->type), shape));
    scan.assignments.push_back({states, subscripts, part});
    loads.push_back(graph.load(states, subscripts));
  }
  add_scan(out, domain, std::move(scan), direction);
  return loads;
}

ScanStep reverse_scan(const Builder& out, const Extents& domain, const ir::Scan& scan, const Adjoints& of_assignments) {
  if (!spelt_step(scan).empty()) return reverse_steps(out, domain, scan, of_assignments);
  Linearised step(out, domain, scan);
  Exprs cotangents(step.state.size());
  for (std::size_t k = 0; k < of_assignments.size(); ++k) {
    const auto& [value, mask, is_steep] = of_assignments[k];
    Expr& cotangent = cotangents[scan.assignments[k].value->position];
    if (value != nullptr) cotangent = ir::add_tangents(out.graph, cotangent, guarded(out.graph, mask, value));
  }
  const bool is_steep = std::ranges::any_of(of_assignments, &Adjoint::is_steep);
  Adjoints adjoints;
  for (const Expr later : solve_recurrence(out, domain, scan.folded, step.partials, cotangents, Direction::backwards))
    adjoints.push_back({later, nullptr, is_steep});
  return {std::move(step.state), std::move(adjoints)};
}

Exprs forward_scan(const Builder& out, const Extents& domain, const ir::Scan& scan,
                   FunctionRef<Exprs(ExprSpan)> tangents_of) {
  const Linearised step(out, domain, scan);
  const std::size_t size = step.state.size();
  Exprs changes = tangents_of(step.state);
  std::vector<Exprs> gains(size, Exprs(size));
  for (std::size_t after = 0; after < size; ++after) {
    if (changes[after] == out.graph.integer(0, changes[after]->type)) changes[after] = nullptr;
    for (std::size_t before = 0; before < size; ++before) gains[after][before] = step.partials[before][after];
  }
  return solve_recurrence(out, domain, scan.folded, gains, changes, Direction::forwards);
}

}  // namespace ricci::transform::grad

namespace ricci::transform {

void prepare_scans(ir::Program& program, const Traits& traits) {
  using namespace grad;
  if (traits.optimises) {
    hoist_vectors(program);
    scan_recurrences(program, traits);
    scan_windows(program);
  }
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    auto* const scan = std::get_if<ir::Scan>(&kernel.sink);
    if (scan == nullptr || only_stores_states(program, *scan)) return kernels.push_back(std::move(kernel));
    const Builder out(program, kernels);
    if (!spelt_step(*scan).empty()) return add_with_own_states(out, kernel.domain, std::move(*scan));
    const Exprs before = store_scan(out, kernel.domain, scan->folded, scan->monoid, scan->term, Direction::forwards);
    ir::substitute_states(out.graph, *scan, before);
    for (ir::Assignment& one : scan->assignments)
      one.value = with_first_term_winning(out.graph, kernel.domain, *scan, before, {&one.value, 1})[0];
    out.add({kernel.domain, ir::Write{std::move(scan->assignments)}});
  });
}

}  // namespace ricci::transform
