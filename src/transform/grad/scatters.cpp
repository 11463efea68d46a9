#include "transform/grad/scatters.hpp"

#include <algorithm>
#include <bit>

#include "ir/linear.hpp"
#include "ir/linear_steps.hpp"
#include "ir/order.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/reducers.hpp"
#include "transform/grad/scans.hpp"

namespace ricci::transform::grad {
namespace {

/// Scatters terms into new buffers that start at the identity, and gives those.
std::vector<const ir::Buffer*> scatter_afresh(const Builder& out, const Extents& domain, ir::Scatter scatter) {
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
void split(const Builder& out, const Extents& domain, const ir::Scatter& scatter) {
  const Extents& shape = scatter.targets.front()->shape;
  const Exprs indices = out.graph.indices(0, shape);
  Exprs added;
  for (const ir::Buffer* fresh : scatter_afresh(out, domain, scatter)) added.push_back(out.graph.load(fresh, indices));
  out.add({shape, appending(out.graph, scatter, indices, added, nullptr)});
}

// Points that differ along an axis which is itself a subscript never share a target. These are the other axes.
std::vector<std::size_t> meeting_axes(ir::Graph& graph, const Extents& domain, const ir::Scatter& scatter) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (std::ranges::count(scatter.subscripts, graph.index(0, axis, domain[axis])) == 0) axes.push_back(axis);
  }
  return axes;
}

// Nothing is known of an operation but that it is associative, so each term needs the state that it met: the scatter
// becomes a recurrence, in which points that never meet share a step.
Run as_recurrence(ir::Program& program, const Extents& domain, const ir::Scatter& scatter) {
  ir::Graph& graph = *program.graph;
  Exprs indices = graph.indices(0, domain), lengths;
  Extents parallel = domain;
  const std::vector<std::size_t> serial = meeting_axes(graph, domain, scatter);
  std::int64_t steps = 1;
  for (const std::size_t axis : serial) {
    lengths.push_back(graph.size(domain[axis]));
    steps *= std::exchange(parallel[axis], 1);
  }
  const Exprs at_step = ir::indices_at(graph, graph.step(steps), lengths);
  for (std::size_t k = 0; k < serial.size(); ++k) indices[serial[k]] = at_step[k];
  ir::Kernel step{parallel, appending(graph, scatter, scatter.subscripts, scatter.term, scatter.mask)};
  ir::substitute_indices(graph, step, indices);
  Run run{{}, steps};
  Builder(program, run.kernels).add(std::move(step));
  return run;
}

// The same in parallel: the terms are sorted by target, and scanned afresh from the first of each.
void add_as_sorted_scan(const Builder& out, const Extents& domain, const ir::Scatter& scatter) {
  ir::Graph& graph = out.graph;
  const Extents& shape = scatter.targets.front()->shape;
  const Extents line{ir::volume(domain)};
  const auto sizes = [&](const Extents& extents) {
    Exprs nodes;
    for (const std::int64_t extent : extents) nodes.push_back(graph.size(extent));
    return nodes;
  };
  const Exprs terms = out.store(terms_where(graph, scatter.monoid, scatter.mask, scatter.term), domain);
  const Expr nowhere = graph.size(ir::volume(shape)), target = ir::position_of(graph, scatter.subscripts, sizes(shape));
  const ir::Buffer* const points = out.program.buffer(out.program.add_temporary(int64, line));
  const ir::Buffer* const keys = out.program.buffer(out.program.add_temporary(int64, line));
  const Exprs rank{ir::rank_parameter(graph)};
  ir::Sort sort{
      domain.size(), {scatter.mask != nullptr ? graph.if_(scatter.mask, target, nowhere) : target}, 0, line[0], {}};
  sort.assignments = {{points, rank, ir::position_of(graph, graph.indices(0, domain), sizes(domain))},
                      {keys, rank, graph.parameter(0, 1, ir::Type::int64)}};
  out.add({domain, std::move(sort)});

  const Expr index = graph.index(0, 0, line[0]), key = graph.load(keys, {&index, 1});
  const auto is_boundary = [&](std::int64_t side) {
    const Expr beside = graph.add(index, graph.integer(side)), held = ir::indices_at(graph, beside, sizes(line))[0];
    return graph.either(graph.ne(beside, held), graph.ne(graph.load(keys, {&held, 1}), key));
  };
  const Exprs point = ir::indices_at(graph, graph.load(points, {&index, 1}), sizes(domain));
  const auto [monoid, term] =
      ir::with_restarts(graph, {scatter.monoid, ir::substitute(graph, terms, {0, point})}, is_boundary(-1));
  Exprs total = ir::append(graph, monoid, store_scan(out, line, 1, monoid, term, Direction::forwards), term);
  total.resize(terms.size());
  const Expr ends_group = graph.both(is_boundary(1), graph.lt(key, nowhere));
  out.add({line, appending(graph, scatter, ir::indices_at(graph, key, sizes(shape)), total, ends_group)});
}

// A sort costs more than a few steps, and needs room for every point of the box, which a ragged one does not fill.
bool is_worth_sorting(ir::Graph& graph, const Extents& domain, const ir::Scatter& scatter) {
  constexpr std::int64_t fewest_steps = 64, most_points = std::int64_t{1} << 32;
  Extents serial;
  for (const std::size_t axis : meeting_axes(graph, domain, scatter)) serial.push_back(domain[axis]);
  // Terms that hold loops would make each of a few steps long, and slow to compile.
  const bool has_loops = std::ranges::any_of(scatter.term, [](Expr part) { return part->contains(ir::Op::while_); });
  return ir::volume(serial) >= (has_loops ? 2 : fewest_steps) && ir::volume(domain) <= most_points &&
         ir::volume(scatter.targets.front()->shape) > 0;
}

// Whether the kernels just before a scatter set all that it touches to the identity, which is then no term: it must
// not win against a term that equals it.
bool starts_afresh(std::span<const ir::Kernel> earlier, const ir::Kernel& kernel) {
  const auto& scatter = std::get<ir::Scatter>(kernel.sink);
  const auto clears = [&](const ir::Kernel& writer, std::size_t part) {
    const auto* const write = std::get_if<ir::Write>(&writer.sink);
    return write != nullptr && std::ranges::any_of(write->assignments, [&](const ir::Assignment& one) {
             const auto is_plain = [](Expr subscript) { return subscript->operands.empty(); };
             const bool everywhere = ir::volume(writer.domain) == ir::volume(one.buffer->shape) &&
                                     std::popcount(axes_of(one.subscripts)) == std::ssize(writer.domain) &&
                                     std::ranges::all_of(one.subscripts, is_plain);
             return one.buffer == scatter.targets[part] && one.value == scatter.monoid.identity->operands[part] &&
                    one.mask == nullptr &&
                    (everywhere || (writer.domain == kernel.domain && one.subscripts == scatter.subscripts));
           });
  };
  const auto fills = earlier.last(std::min(earlier.size(), scatter.targets.size()));
  for (std::size_t part = 0; part < scatter.targets.size(); ++part) {
    const auto writer = std::find_if(fills.rbegin(), fills.rend(), [&](const ir::Kernel& one) {
      return std::ranges::count(ir::buffers_written(one), scatter.targets[part]) != 0;
    });
    if (writer == fills.rend() || !clears(*writer, part)) return false;
  }
  return true;
}

std::vector<Run> prepare(ir::Program& program, std::vector<Run> runs, std::span<const Variable> variables,
                         FunctionRef<bool(const ir::Scatter&)> is_chosen) {
  const Activity activity(runs, variables);
  const auto is_active = [&](const ir::Buffer* target) { return activity.ever(target->slot); };
  std::vector<Run> prepared;
  for (Run& run : runs) {
    prepared.push_back({{}, run.steps});
    for (ir::Kernel& given : run.kernels) {
      std::vector<ir::Kernel>& kernels = prepared.back().kernels;
      const Builder out(program, kernels);
      const std::size_t count = kernels.size();
      out.add(std::move(given));
      const auto* const added = kernels.size() > count ? std::get_if<ir::Scatter>(&kernels.back().sink) : nullptr;
      if (added == nullptr || !is_chosen(*added) || std::ranges::none_of(added->targets, is_active)) continue;
      const bool recurs = added->monoid.traits.reducer == ir::Reducer::custom && !run.steps;
      if (!recurs && starts_afresh(std::span(kernels).first(count), kernels.back())) continue;

      const Extents domain = kernels.back().domain;
      const ir::Scatter scatter = *added;
      kernels.pop_back();
      if (recurs && is_worth_sorting(out.graph, domain, scatter)) {
        add_as_sorted_scan(out, domain, scatter);
      } else if (recurs) {
        prepared.push_back(as_recurrence(program, domain, scatter));
        prepared.emplace_back();
      } else {
        split(out, domain, scatter);
      }
    }
  }
  return prepared;
}

}  // namespace

std::vector<Run> prepare_scatters(ir::Program& program, std::vector<Run> runs, std::span<const Variable> variables) {
  return prepare(program, std::move(runs), variables,
                 [](const ir::Scatter& scatter) { return scatter.monoid.traits.reducer != ir::Reducer::sum; });
}

std::vector<Run> prepare_for_tangents(ir::Program& program, std::vector<Run> runs,
                                      std::span<const Variable> variables) {
  return prepare(program, std::move(runs), variables,
                 [](const ir::Scatter& scatter) { return has_tangent_by_terms(scatter); });
}

bool may_repeat(const Extents& domain, ExprSpan subscripts) {
  std::uint64_t told_apart = 0;
  for (const Expr subscript : subscripts) {
    if (std::has_single_bit(subscript->axes) && ir::linear_form(subscript).irregular_axes() == 0)
      told_apart |= subscript->axes;
  }
  return ir::volume(restricted(domain, ~told_apart)) > 1;
}

void assign_repeatedly(const Builder& out, const Extents& domain, const ir::Assignment& assignment) {
  const ir::Buffer* const buffer = assignment.buffer;
  const Exprs& subscripts = assignment.subscripts;
  const Expr value = assignment.value, mask = assignment.mask;
  const ir::Monoid greatest = ir::primitive_monoid(out.graph, ir::Prim::max, {&buffer->type, 1}, 1);
  out.add({domain, ir::Write{{{buffer, subscripts, greatest.identity->operands[0], mask}}}});
  out.add({domain, ir::Scatter{greatest, {value}, {buffer}, subscripts, mask}});
}

// Loops do not nest, so within a recurrence each term searches its step for the others that share its target.
Exprs totals_by_term(const Builder& out, const Extents& domain, const ir::Scatter& scatter) {
  ir::Graph& graph = out.graph;
  const ir::Monoid monoid = ir::at_level(graph, scatter.monoid, 1);
  ir::Binding other{0, graph.indices(0, domain)};
  Exprs extents, own_indices, other_indices;
  for (const std::size_t axis : meeting_axes(graph, domain, scatter)) {
    own_indices.push_back(other.indices[axis]);
    other_indices.push_back(other.indices[axis] = graph.index(1, extents.size(), domain[axis]));
    extents.push_back(graph.size(domain[axis]));
  }
  if (extents.empty()) return scatter.term;

  Expr meets = graph.boolean(true);
  for (const Expr subscript : scatter.subscripts)
    meets = graph.both(meets, graph.eq(subscript, ir::substitute(graph, subscript, other)));
  if (scatter.mask != nullptr)
    meets = graph.if_(ir::substitute(graph, scatter.mask, other), meets, graph.boolean(false));
  const Exprs met = terms_where(graph, monoid, meets, ir::substitute(graph, scatter.term, other));
  const auto side = [&](ExprSpan first, ExprSpan second) {
    const Expr in_order = graph.lt(ir::position_of(graph, first, extents), ir::position_of(graph, second, extents));
    const Exprs total = graph.parts(graph.fold(monoid, extents, terms_where(graph, monoid, in_order, met)));
    return out.store(terms_where(graph, monoid, scatter.mask, total), domain);
  };
  const Exprs before = side(other_indices, own_indices), after = side(own_indices, other_indices);
  return ir::combine(graph, monoid, ir::combine(graph, monoid, before, scatter.term), after);
}

Exprs group_totals(const Builder& out, const Extents& domain, ir::Scatter scatter, const ir::Monoid& monoid,
                   ExprSpan term) {
  scatter.monoid = monoid;
  scatter.term.assign(term.begin(), term.end());
  Exprs loads;
  for (const ir::Buffer* buffer : scatter_afresh(out, domain, scatter))
    loads.push_back(out.graph.load(buffer, scatter.subscripts));
  return loads;
}

Adjoints share_in_scatter(const Builder& out, Masks& masks, const Extents& domain, const ir::Scatter& scatter,
                          const Adjoints& of_targets) {
  const auto total = [&](const ir::Monoid& monoid, ExprSpan term) {
    return group_totals(out, domain, scatter, monoid, term);
  };
  const auto own_total = [&] { return total(scatter.monoid, scatter.term); };
  Exprs extents, values;
  for (const std::int64_t extent : domain) extents.push_back(out.graph.size(extent));
  const Expr mask = masks.of_any(of_targets);
  for (const Adjoint& adjoint : of_targets) values.push_back(adjoint.value);
  const Groups groups{scatter.monoid, scatter.term, ir::position_of(out.graph, out.graph.indices(0, domain), extents),
                      total, own_total};
  return share_among_terms(out.graph, masks, groups, values, mask, std::ranges::any_of(of_targets, &Adjoint::is_steep));
}

}  // namespace ricci::transform::grad
