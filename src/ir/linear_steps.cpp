#include "ir/linear_steps.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"

namespace ricci::ir {
namespace {

// Such a gain of floats cannot overflow.
bool has_exponent(const Monoid& monoid) {
  return is_float(monoid.identity->parts[0]) && std::ranges::count(monoid.identity->parts, Type::int32) != 0;
}

// A matrix of `rows` × `rows` times a vector, or times another such matrix.
Exprs matrix_times(Graph& graph, ExprSpan matrix, ExprSpan right, std::size_t rows) {
  const std::size_t columns = right.size() / rows;
  Exprs product(right.size());
  for (std::size_t at = 0; at < product.size(); ++at) {
    for (std::size_t k = 0; k < rows; ++k) {
      const Expr term = graph.mul(matrix[at / columns * rows + k], right[k * columns + at % columns]);
      product[at] = k == 0 ? term : graph.add(product[at], term);
    }
  }
  return product;
}

}  // namespace

ScannedSteps with_restarts(Graph& graph, ScannedSteps steps, Expr restarts) {
  if (restarts == nullptr || restarts == graph.boolean(false)) return steps;
  steps.monoid = restarting(graph, steps.monoid);
  steps.term.push_back(restarts);
  return steps;
}

bool composes_float_steps(const Monoid& monoid) {
  return monoid.traits.reducer == Reducer::affine && is_float(monoid.identity->parts[0]);
}

bool scans_steps(const Kernel& kernel) {
  const auto* const scan = std::get_if<Scan>(&kernel.sink);
  return scan != nullptr && scan->monoid.traits.reducer == Reducer::affine;
}

std::size_t parts_of_state(const Monoid& monoid) {
  std::size_t parts = monoid.size() < 4 ? 1 : 2;
  while ((parts + 1) * (parts + 2) <= monoid.size()) ++parts;
  return parts;
}

bool has_matrix_gain(const Monoid& monoid) {
  return monoid.traits.reducer == Reducer::affine && monoid.size() >= 6 && !has_exponent(monoid);
}

bool multiplies_gains(const Monoid& monoid) {
  const ExprSpan identity = monoid.identity->operands;
  if (monoid.traits.reducer == Reducer::product) return is_float(identity[0]->type);
  if (has_exponent(monoid)) return false;
  // A plain sum has no gain, and the other semirings start from an infinity.
  return composes_float_steps(monoid) && identity.size() > 1 && is_float(identity[1]->type) && identity[0]->bits == 0;
}

void substitute_states(Graph& graph, Scan& scan, Exprs states) {
  Kernel assigning{{}, Write{std::move(scan.assignments)}};
  const Binding binding{0, {}, std::move(states)};
  for (Expr* root : roots(assigning)) *root = substitute(graph, *root, binding);
  scan.assignments = std::move(*assignments(assigning));
}

Exprs times(Graph& graph, ExprSpan a, ExprSpan b) {
  if (a.size() == 1) return {graph.mul(a[0], b[0])};
  return {graph.sub(graph.mul(a[0], b[0]), graph.mul(a[1], b[1])),
          graph.add(graph.mul(a[0], b[1]), graph.mul(a[1], b[0]))};
}

Monoid mirrored(Graph& graph, Monoid monoid) {
  const std::span<const Type> types = monoid.identity->parts;
  const Exprs left = graph.parameters(monoid.level, types), right = graph.parameters(monoid.level, types, types.size());
  monoid.combine = monoid.append = graph.tuple(combine(graph, monoid, right, left));
  return monoid;
}

Monoid restarting(Graph& graph, const Monoid& monoid) {
  Exprs identity = graph.parts(monoid.identity);
  identity.push_back(graph.boolean(false));
  const Expr empty = graph.tuple(identity);
  const Exprs left = graph.parameters(monoid.level, empty->parts);
  const Exprs right = graph.parameters(monoid.level, empty->parts, left.size());
  const auto unless_restarted = [&](auto operation) {
    Exprs state = operation(graph, monoid, ExprSpan(left).first(monoid.size()), ExprSpan(right).first(monoid.size()));
    for (std::size_t k = 0; k < state.size(); ++k) state[k] = graph.where(right.back(), right[k], state[k]);
    state.push_back(graph.either(left.back(), right.back()));
    return graph.tuple(state);
  };
  const Reducer reducer = monoid.traits.reducer == Reducer::affine ? Reducer::affine : Reducer::custom;
  return {
      {reducer, false, monoid.traits.exact}, monoid.level, empty, unless_restarted(combine), unless_restarted(append)};
}

ScannedSteps over_ring(Graph& graph, const LinearStep& step) {
  const std::size_t parts = step.offset.size();
  const Type type = step.offset[0]->type, of_gain = step.gain[0]->type;
  if (parts == 1 && step.gain[0] == graph.integer(1, of_gain))
    return with_restarts(graph, {primitive_monoid(graph, Prim::add, {&type, 1}, 1), step.offset}, step.restarts);

  Exprs term = step.offset, identity(parts, graph.integer(0, type));
  term.insert(term.end(), step.gain.begin(), step.gain.end());
  const std::size_t gains = step.gain.size();
  for (std::size_t k = 0; k < gains; ++k) identity.push_back(graph.integer(k % (parts + 1) == 0 ? 1 : 0, of_gain));
  const Expr empty = graph.tuple(identity);
  const Exprs left = graph.parameters(1, empty->parts), right = graph.parameters(1, empty->parts, parts + gains);
  const auto product = [&](ExprSpan earlier, ExprSpan gain) {
    return gains > parts ? matrix_times(graph, gain, earlier, parts) : times(graph, earlier, gain);
  };
  Exprs gain;
  for (const Expr part : ExprSpan(right).last(gains)) gain.push_back(graph.cast(part, type));
  Exprs composed = product(ExprSpan(left).first(parts), gain);
  for (std::size_t k = 0; k < parts; ++k) composed[k] = graph.add(composed[k], right[k]);
  for (const Expr part : product(ExprSpan(left).last(gains), ExprSpan(right).last(gains))) composed.push_back(part);
  const Expr operation = graph.tuple(composed);
  return with_restarts(graph, {{{Reducer::affine, false, !is_float(type)}, 1, empty, operation, operation}, term},
                       step.restarts);
}

ScannedSteps over_semiring(Graph& graph, const LinearStep& step, Expr zero, FunctionRef<Expr(Expr, Expr)> plus) {
  const Expr one = graph.integer(0, zero->type);
  const bool has_gain = step.gain[0] != one;
  const Expr empty = graph.tuple(has_gain ? Exprs{zero, one} : Exprs{zero});
  const Exprs left = graph.parameters(1, empty->parts), right = graph.parameters(1, empty->parts, left.size());
  // No gain moves the zero, not even the opposite infinity.
  const Exprs composed =
      has_gain ? Exprs{plus(graph.where(graph.eq(left[0], zero), zero, graph.add(left[0], right[1])), right[0]),
                       graph.add(left[1], right[1])}
               : Exprs{plus(left[0], right[0])};
  Exprs term = step.offset;
  if (has_gain) term.push_back(step.gain[0]);
  return with_restarts(graph, {{{}, 1, empty, graph.tuple(composed), graph.tuple(composed)}, term}, step.restarts);
}

}  // namespace ricci::ir
