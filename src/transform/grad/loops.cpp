// The pullback's way into a while loop that reads a differentiated array at subscripts of its own.
//
// Its passes become an axis of the domain. Each finds the state that it met by running the loop again, and the adjoint
// of the state that it made by forward mode through the passes after it. That takes no tape, and quadratic time.
#include <algorithm>

#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "ir/tangent.hpp"
#include "transform/grad/pullback.hpp"

namespace ricci::transform::grad {
namespace {

/// The loop with a last part that counts its passes, which goes on while `condition(count)` holds.
Exprs with_pass_count(ir::Graph& graph, Expr loop, FunctionRef<Expr(Expr count)> condition) {
  Exprs start = graph.parts(loop->operands[0]), next = graph.parts(loop->operands[2]);
  const Expr count = graph.parameter(loop->level, start.size(), ir::Type::int64);
  start.push_back(graph.integer(0));
  next.push_back(graph.add(count, graph.integer(1)));
  return graph.parts(graph.while_(loop->level, start, condition(count), next));
}

Expr number_of_passes(ir::Graph& graph, Expr loop) {
  const Expr condition = loop->operands[1];
  if (condition->is(ir::Prim::lt)) {
    const Expr counter = condition->operands[0], end = condition->operands[1];
    if (counter->op == ir::Op::parameter && counter->level == loop->level && counter->type == ir::Type::int64 &&
        !end->uses_level(loop->level) &&
        graph.get(loop->operands[2], counter->position) == graph.add(counter, graph.integer(1))) {
      return graph.sub(end, graph.get(loop->operands[0], counter->position));
    }
  }
  return with_pass_count(graph, loop, [&](Expr) { return condition; }).back();
}

}  // namespace

bool Pullback::reads_by_pass(Expr loop) {
  const Exprs inside = ir::postorder(loop->operands, [](Expr node) { return node->contains(ir::Op::load); });
  return std::ranges::any_of(
      inside, [&](Expr node) { return node->op == ir::Op::load && node->free_levels > 1 && is_active(node); });
}

Adjoints Pullback::adjoints_of_inputs(Expr function, ExprSpan inputs, ExprSpan at, const Total& total, Expr mask) {
  Adjoints adjoints(inputs.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (!ir::is_float(inputs[k]->type)) continue;
    const Exprs slopes = ir::partials(out_.program, function, inputs, k);
    Expr sum = nullptr;
    for (std::size_t part = 0; part < slopes.size(); ++part) {
      if (slopes[part] == nullptr || total.adjoints[part] == nullptr) continue;
      const ir::Type type = adjoint_type(inputs[k]->type);
      const Expr slope = ir::substitute(graph_, slopes[part], {0, {}, {at.begin(), at.end()}});
      sum =
          ir::add_tangents(graph_, sum, graph_.mul(graph_.cast(total.adjoints[part], type), graph_.cast(slope, type)));
    }
    adjoints[k] = {sum, mask, total.is_steep};
  }
  return adjoints;
}

void Pullback::enter_loop(const Extents& outer, Expr loop, const Adjoints& adjoints) {
  const Total total = gather_adjoints(outer, loop, adjoints);
  const Exprs start = graph_.parts(loop->operands[0]), next = graph_.parts(loop->operands[2]);
  const Exprs any_state = graph_.parameters(0, loop->parts);
  const Expr rest = graph_.while_(loop->level, any_state, loop->operands[1], next);
  run(total.domain, start, adjoints_of_inputs(rest, any_state, start, total, total.mask), false);

  Expr passes = number_of_passes(graph_, loop);
  Extents domain = total.domain;
  domain.push_back(ir::most_trips(passes));
  if (passes->contains(ir::Op::while_)) {
    passes = guarded(graph_, total.mask, passes);
    passes = stored_if_small({&passes, 1}, total.domain).front();
  }
  const Expr pass = graph_.index(0, domain.size() - 1, domain.back());
  const Exprs met = with_pass_count(graph_, loop, [&](Expr count) { return graph_.lt(count, pass); });
  for (const Expr part : met) active_[part] = false;
  const Exprs made = ir::substitute(graph_, next, {loop->level, {}, met});
  const Expr mask = masks.narrowed(total.mask, graph_.lt(pass, passes));
  run(domain, made, adjoints_of_inputs(rest, any_state, made, total, mask), false);
}

}  // namespace ricci::transform::grad
