#include "backend/cpu/schedules/prepare.hpp"

#include <algorithm>

#include "backend/cpu/thresholds.hpp"
#include "ir/evaluate.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "schedule/generic.hpp"

namespace ricci::backend::cpu {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Type;

// Narrow positions fill as many lanes as their values do. The greatest int32 is kept for the identity.
bool has_narrow_position(const ir::MonoidTraits& traits, ir::ExprSpan term) {
  return tracks_position(traits) && term[1]->type == Type::int64 && size_of(term[0]->type) <= 4 &&
         term[1]->range.within(INT32_MIN, INT32_MAX - 1);
}

void narrow_position(ir::Graph& graph, ir::Monoid& monoid, Exprs& term) {
  monoid = with_position_type(graph, monoid, Type::int32);
  term[1] = graph.cast(term[1], Type::int32);
}

Expr improved_fold(ir::Graph& graph, Expr fold, std::int64_t longest) {
  const ir::ExprSpan extents = fold->extents();
  if (!std::all_of(extents.begin(), extents.end(), [](Expr n) { return n->is_constant() && n->integer() > 0; }))
    return fold;
  if (extents.size() == 1 && extents[0]->integer() <= longest && !fold->operands[0]->contains(Op::fold)) {
    return graph.tuple(ir::unroll(graph, fold));
  }
  Exprs term = graph.parts(fold->operands[0]);
  if (!has_narrow_position(fold->traits, term)) return fold;
  ir::Monoid monoid = ir::monoid_of(fold);
  narrow_position(graph, monoid, term);
  const Exprs total = graph.parts(graph.fold(monoid, extents, term));
  return graph.tuple(Exprs{total[0], graph.cast(total[1], Type::int64)});
}

// Comparing or converting indices takes half the instructions in 32 bits. Once sizes are arguments, nothing shows that
// they fit.
Expr with_narrow_indices(ir::Graph& graph, Expr node) {
  const bool compares = node->op == Op::prim && is_comparison(node->prim);
  if (!compares && !(node->op == Op::cast && is_float(node->type))) return node;
  Exprs operands;
  for (const Expr operand : node->operands) {
    if (operand->type != Type::int64 || operand->contains(Op::load) || !operand->range.within(INT32_MIN, INT32_MAX))
      return node;
    operands.push_back(operand->is_constant() && operand->incidental ? graph.size(operand->integer(), Type::int32)
                                                                     : graph.cast(operand, Type::int32));
  }
  return graph.rebuild(node, operands);
}

// A read that wraps around at a place known only at run time is contiguous on either side of it, so as two loads it
// needs no gather. Where the place is fixed, `split_interior` does better.
Expr split_at_wrap(ir::Graph& graph, Expr load) {
  const ir::Linear form = ir::linear_form(load->subscripts()[0]);
  for (const auto& [choice, coefficient] : form.terms) {
    if (coefficient != 1 || choice->op != Op::where || !choice->operands[0]->contains(Op::load)) continue;
    const ir::Linear first = ir::linear_form(choice->operands[1]), second = ir::linear_form(choice->operands[2]);
    const std::uint64_t irregular = first.irregular_axes();
    const auto walks = [&](const ir::Linear::Term& term) {
      return term.atom->op == Op::index && term.atom->level == 0 && (term.atom->axes & irregular) == 0;
    };
    if (first.terms != second.terms || std::ranges::none_of(first.terms, walks)) continue;
    const auto side = [&, wrap = choice](const ir::Linear& arm) {
      ir::Linear offset = form;
      offset.add({0, {{wrap, 1}}}, -1);
      offset.add(arm);
      ir::Node read = *graph.load(load->buffer, Exprs{build(graph, offset)}, load->operands[0]);
      read.proven = false;
      return graph.intern(read);
    };
    return graph.if_(choice->operands[0], side(first), side(second));
  }
  return load;
}

void narrow_sink_position(ir::Graph& graph, ir::Reduce& reduce) {
  narrow_position(graph, reduce.monoid, reduce.term);
  const ir::Binding widened{0, {}, {nullptr, graph.cast(graph.parameter(0, 1, Type::int32), Type::int64)}};
  for (ir::Assignment& assignment : reduce.assignments) {
    assignment.subscripts = ir::substitute(graph, assignment.subscripts, widened);
    assignment.value = ir::substitute(graph, assignment.value, widened);
    if (assignment.mask != nullptr) assignment.mask = ir::substitute(graph, assignment.mask, widened);
  }
}

// The parts of complex numbers and the fields of records are written through one buffer, to be seen side by side.
void join_fields(ir::Graph& graph, std::vector<ir::Assignment>& assignments) {
  for (std::size_t k = 1; k < assignments.size(); ++k) {
    const ir::Buffer &before = *assignments[k - 1].buffer, &own = *assignments[k].buffer;
    const std::int64_t gap = own.byte_offset - before.byte_offset, size = size_of(own.type);
    if (own.slot != before.slot || own.type != before.type || gap <= 0 || gap > 3 * size || gap % size != 0) continue;
    assignments[k].buffer = &before;
    assignments[k].subscripts = {graph.add(assignments[k].subscripts[0], graph.integer(gap / size))};
  }
}

}  // namespace

schedule::Nest with_tiny_axis_unrolled(schedule::Nest nest) {
  auto* const write = std::get_if<ir::Write>(&nest.kernel.sink);
  std::vector<std::int64_t>& domain = nest.kernel.domain;
  if (write == nullptr || write->effects != nullptr || domain.size() < 2 ||
      ir::volume(domain) < least_points_to_unroll_axis || write->assignments.size() > 1 ||
      ir::postorder(ir::roots(std::as_const(nest.kernel))).size() > most_nodes_to_unroll_axis) {
    return nest;
  }
  for (const schedule::Access& access : schedule::accesses(nest.kernel)) {
    const auto axis = static_cast<std::size_t>(std::ranges::find(access.strides, 1) - access.strides.begin());
    if (axis == domain.size() || domain[axis] > longest_unrolled ||
        std::ranges::count(access.strides, domain[axis]) == 0)
      continue;
    ir::Write unrolled;
    for (std::int64_t step = 0; step < domain[axis]; ++step) {
      ir::Kernel copy = nest.kernel;
      Exprs indices = nest.graph->indices(0, domain);
      indices[axis] = nest.graph->integer(step);
      ir::substitute_indices(*nest.graph, copy, indices);
      unrolled.assignments.push_back(ir::assignments(copy)->front());
    }
    *write = std::move(unrolled);
    domain[axis] = 1;
    return schedule::make_nest(nest.kernel);
  }
  return nest;
}

void prepare_for_scheduling(schedule::Nest& nest) {
  ir::Graph& graph = *nest.graph;
  ir::Kernel& kernel = nest.kernel;
  const std::int64_t longest = std::min(longest_unrolled, schedule::worthwhile_constant(kernel));
  ir::rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) {
    const Expr rebuilt = graph.rebuild(node, operands);
    if (rebuilt->op == Op::load && rebuilt->subscripts().size() == 1) return split_at_wrap(graph, rebuilt);
    return rebuilt->op == Op::fold ? improved_fold(graph, rebuilt, longest) : with_narrow_indices(graph, rebuilt);
  });
  if (auto* assignments = ir::assignments(kernel)) join_fields(graph, *assignments);

  const auto give_a_folded_axis = [&](std::size_t& folded) {
    if (folded != 0) return;
    kernel.domain.push_back(1);
    folded = 1;
  };
  match(
      kernel, [](ir::OneOf<ir::Write, ir::Scatter, ir::Select, ir::Sort> auto&) {},
      [&](ir::Scan& scan) { give_a_folded_axis(scan.folded); },
      [&](ir::Reduce& reduce) {
        if (ir::volume(kernel.domain) > 0 && has_narrow_position(reduce.monoid.traits, reduce.term))
          narrow_sink_position(graph, reduce);
        give_a_folded_axis(reduce.folded);
      });
}

}  // namespace ricci::backend::cpu
