#include "backend/cuda/schedules/unroll.hpp"

#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

// Binds `axes` to the point with this row-major number.
void bind_point(const Problem& problem, const Axes& axes, std::int64_t number, Binding& binding) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    binding.indices[*axis] = problem.graph.integer(number % problem.kernel.domain[*axis]);
    number /= problem.kernel.domain[*axis];
  }
}

void add_assignments(const Problem& problem, const Binding& binding, std::vector<Assignment>& all) {
  Kernel copy{{}, Write{*assignments(problem.kernel)}};
  replace_roots(copy, [&](ExprSpan old) { return substitute(problem.graph, old, binding); });
  for (Assignment& each : *assignments(copy)) {
    if (each.mask == problem.graph.boolean(true)) each.mask = nullptr;
    if (each.mask != problem.graph.boolean(false)) all.push_back(each);
  }
}

// With offsets in canonical form, loads of one element become one load.
Kernel with_canonical_offsets(Graph& graph, Kernel kernel) {
  rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
    if (node->op != Op::load) return nullptr;
    return graph.load(node->buffer, Exprs{build(graph, linear_form(operands[1]))}, operands[0]);
  });
  for (Assignment& each : *assignments(kernel)) each.subscripts = {build(graph, linear_form(each.subscripts[0]))};
  return kernel;
}

}  // namespace

Exprs unroll_folds(Graph& graph, ExprSpan roots, std::int64_t most_terms) {
  if (std::none_of(roots.begin(), roots.end(), [](Expr root) { return root->contains(Op::fold); })) {
    return {roots.begin(), roots.end()};
  }
  return rewrite(graph, roots, [&](Expr node, ExprSpan operands) -> Expr {
    if (node->op != Op::fold) return nullptr;
    const Expr fold = graph.rebuild(node, operands);
    if (fold->op != Op::fold) return fold;
    std::vector<std::int64_t> extents;
    for (const Expr extent : fold->extents())
      extents.push_back(extent->is_constant() ? extent->integer() : most_terms + 1);
    const bool is_short =
        volume(extents) <= most_terms && schedule::operation_count({&fold, 1}) <= most_unrolled_operations;
    return is_short ? graph.tuple(unroll(graph, fold)) : fold;
  });
}

Kernel without_short_folds(const Problem& problem) {
  Kernel kernel = problem.kernel;
  if (problem.largest_constant > 1) {
    replace_roots(kernel, [&](ExprSpan old) { return unroll_folds(problem.graph, old, short_fold); });
  }
  return kernel;
}

Kernel unroll_other_axes(const Problem& problem, const Axes& outer) {
  Graph& graph = problem.graph;
  const Exprs* term = nullptr;
  bool assigns_at_every_step = false;
  match(
      problem.kernel, [](const Write&) {}, [&](const Reduce& reduce) { term = &reduce.term; },
      [&](const Scan& scan) {
        term = &scan.term;
        assigns_at_every_step = true;
      },
      [](const OneOf<Scatter, Select, Sort> auto&) { internal_error("this sink cannot be unrolled"); });
  const Monoid* const monoid = sink_monoid(problem.kernel);
  const Axes inner = axes_in(problem.kept, ~mask_of(outer));
  std::vector<std::int64_t> domain;
  Binding binding{0, Exprs(problem.kernel.domain.size())};
  for (const std::size_t axis : outer) {
    binding.indices[axis] = graph.index(0, domain.size(), problem.kernel.domain[axis]);
    domain.push_back(problem.kernel.domain[axis]);
  }

  Write write;
  for (std::int64_t point = 0; point < problem.points(inner); ++point) {
    bind_point(problem, inner, point, binding);
    if (monoid != nullptr) binding.parameters = graph.parts(monoid->identity);
    for (std::int64_t step = 0; monoid != nullptr && step < problem.points(problem.folded); ++step) {
      bind_point(problem, problem.folded, step, binding);
      if (assigns_at_every_step) add_assignments(problem, binding, write.assignments);
      binding.parameters = append(graph, *monoid, binding.parameters, substitute(graph, *term, binding));
    }
    if (!assigns_at_every_step) add_assignments(problem, binding, write.assignments);
  }
  Kernel kernel{domain, std::move(write)};
  replace_roots(kernel, [&](ExprSpan old) { return unroll_folds(graph, old, problem.points(inner)); });
  return with_canonical_offsets(graph, std::move(kernel));
}

std::optional<Kernel> unroll_short_reduction(const Problem& problem) {
  const std::size_t kept = problem.kept.size();
  const std::int64_t terms = problem.points(problem.folded);
  if (terms > 1) {
    const bool along =
        std::any_of(problem.accesses.begin(), problem.accesses.end(), [&](const schedule::Access& access) {
          return access.in_term && std::abs(access.strides.back()) == 1 && kept != 0 &&
                 access.strides[kept - 1] >= terms;
        });
    const bool plenty =
        problem.folded.size() > 1 && problem.points(problem.kept) >= problem.resident_threads() / nested_fold_fill;
    const std::int64_t too_many = along ? short_fold : plenty ? short_nested_fold : short_strided_fold;
    if (problem.largest_constant == 1 || terms >= too_many) return std::nullopt;
    const double operations = schedule::operation_count(std::get<Reduce>(problem.kernel.sink).term);
    if (static_cast<double>(terms) * operations > most_unrolled_operations) return std::nullopt;
  }
  return unroll_other_axes(problem, problem.kept);
}

Kernel split_axis(const Problem& problem, std::size_t axis, std::int64_t extent) {
  Graph& graph = problem.graph;
  Kernel kernel = problem.kernel;
  kernel.domain[axis] /= extent;
  kernel.domain.insert(kernel.domain.begin() + static_cast<std::ptrdiff_t>(axis) + 1, extent);
  Exprs indices = graph.indices(0, kernel.domain);
  indices[axis] = graph.add(graph.mul(indices[axis], graph.size(extent)), indices[axis + 1]);
  indices.erase(indices.begin() + static_cast<std::ptrdiff_t>(axis) + 1);
  substitute_indices(graph, kernel, indices);
  return with_canonical_offsets(graph, std::move(kernel));
}

Kernel unroll_axis(const Problem& problem, std::size_t axis, std::int64_t count, std::int64_t gap) {
  Graph& graph = problem.graph;
  std::vector<std::int64_t> domain = problem.kernel.domain;
  const std::int64_t extent = domain[axis], span = count * gap;
  domain[axis] = ceil_div(extent, span) * gap;
  const Expr index = graph.index(0, axis, domain[axis]);
  const Expr start = graph.mul(gap > 1 ? graph.prim(Prim::div, {index, graph.size(gap)}) : index, graph.size(span));
  const Expr first = graph.add(graph.prim(Prim::min, {start, graph.size(extent - span)}),
                               gap > 1 ? graph.prim(Prim::rem, {index, graph.size(gap)}) : graph.integer(0));
  Write write;
  Binding binding{0, Exprs(domain.size())};
  for (std::int64_t step = 0; step < count; ++step) {
    binding.indices[axis] = graph.add(first, graph.integer(step * gap));
    add_assignments(problem, binding, write.assignments);
  }
  return with_canonical_offsets(graph, {domain, std::move(write)});
}

}  // namespace ricci::backend::cuda
