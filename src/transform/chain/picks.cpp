// A product that is computed by itself is rounded otherwise than in a tile, so a target's logit could exceed the
// greatest of its row. It is therefore picked from a tile, under a mask that rules out nearly all of them.
#include "transform/chain/picks.hpp"

#include <algorithm>
#include <utility>

#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"

namespace ricci::transform::chain {
namespace {

using builder::Extents;
using ir::Expr;
using ir::Exprs;
using ir::Op;
using ir::Prim;

// Each element that is picked costs a row of a tile.
constexpr std::int64_t products_for_a_pick = 64;
// Fewer elements are best stored.
constexpr std::int64_t fewest_spread_elements = 1 << 22;

Expr held_below(ir::Graph& graph, Expr value, std::int64_t end) {
  if (value->range.within(0, end - 1)) return value;
  return graph.prim(Prim::min, {graph.prim(Prim::max, {value, graph.integer(0)}), graph.size(end - 1)});
}

// The kernel that stores what goes where, and then the scatter over whole rows.
std::pair<ir::Kernel, ir::Kernel> spread(ir::Program& program, const ir::Kernel& kernel, std::size_t axis) {
  ir::Graph& graph = *program.graph;
  ir::Scatter scatter = std::get<ir::Scatter>(kernel.sink);
  const Shape& shape = scatter.targets[0]->shape;
  const std::uint64_t used = builder::axes_of(scatter.subscripts);
  const Extents domain = builder::restricted(kernel.domain, used);
  Expr place = unchecked(graph, scatter.subscripts[axis], shape[axis]);
  if (shape[axis] <= INT32_MAX) place = graph.cast(place, ir::Type::int32);
  const Expr own =
      builder::guarded(graph, scatter.mask, builder::after_checks(graph, scatter.subscripts, scatter.term[0]));
  const Expr total = builder::fold_axes(graph, scatter.monoid, {&own, 1}, kernel.domain, ~used).front();
  std::vector<ir::Kernel> storing;
  const Exprs stored = builder::Builder(program, storing).store(Exprs{place, total}, domain);
  storing[0].statements = kernel.statements;

  const Exprs element = graph.indices(0, shape);
  Exprs point(kernel.domain.size());
  for (std::size_t k = 0; k < shape.size(); ++k) {
    if (k != axis && scatter.subscripts[k]->op == Op::index) point[scatter.subscripts[k]->position] = element[k];
  }
  const std::int64_t picks = ir::volume(domain) / (ir::volume(shape) / shape[axis]);
  Expr sum = nullptr;
  for (std::int64_t pick = 0; pick < picks; ++pick) {
    Exprs at = point;
    std::int64_t rest = pick;
    for (std::size_t k = 0; k < at.size(); ++k) {
      if (at[k] != nullptr) continue;
      at[k] = graph.size(rest % domain[k]);
      rest /= domain[k];
    }
    const Exprs picked = substitute(graph, stored, {0, at});
    const Expr term = builder::guarded(graph, graph.eq(picked[0], graph.cast(element[axis], place->type)), picked[1]);
    sum = sum != nullptr ? graph.add(sum, term) : term;
  }
  scatter.term = {sum};
  scatter.subscripts = element;
  scatter.mask = nullptr;
  return {std::move(storing[0]), ir::Kernel{shape, std::move(scatter), kernel.statements}};
}

}  // namespace

Expr unchecked(ir::Graph& graph, Expr subscript, std::int64_t extent) {
  subscript = rewrite(graph, {&subscript, 1}, [&](Expr node, ir::ExprSpan operands) -> Expr {
                if (node->op != Op::check) return nullptr;
                if (node->bits == 0) return operands[1];
                return held_below(graph, operands[1], static_cast<std::int64_t>(node->bits));
              }).front();
  const bool is_safe = subscript->speculatable && !subscript->contains(Op::parameter);
  return is_safe ? held_below(graph, subscript, extent) : nullptr;
}

bool reads_single_products(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts,
                           const Extents& domain) {
  if (ir::volume(domain) > ir::volume(definition.buffer->shape) / sparse_reads) return false;
  const Expr value = value_at(graph, definition, subscripts);
  return holds_fold(value) && std::ranges::none_of(ir::postorder({&value, 1}, holds_fold), [&](Expr node) {
           return schedule::is_contraction(graph, node, domain);
         });
}

Exprs picking_folds(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts,
                    const Extents& domain) {
  const Shape& shape = definition.buffer->shape;
  Exprs held, folds;
  for (std::size_t k = 0; k < shape.size(); ++k) held.push_back(unchecked(graph, subscripts[k], shape[k]));
  if (std::ranges::count(held, nullptr) != 0 || !is_float(definition.value->type) ||
      ir::volume(domain) > ir::volume(shape) / products_for_a_pick)
    return {};
  const auto add_fold = [&](std::size_t axis, Expr subscript, Expr column, Expr wanted) {
    Exprs at = held;
    at[axis] = subscript;
    const Expr term = builder::guarded(graph, graph.eq(column, wanted), value_at(graph, definition, at));
    folds.push_back(builder::sum_over(graph, Exprs{graph.size(column->integer())}, {&term, 1}));
  };
  // The columns are first gathered in the order of the rows that want them, so that the picks lie on a diagonal. They
  // are no fewer than before, so that the back end makes the same choices.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (held[axis]->axes == 0 || !held[axis]->contains(Op::load)) continue;
    const Extents used = builder::restricted(domain, held[axis]->axes);
    const auto row = static_cast<std::size_t>(std::ranges::max_element(used) - used.begin());
    const Expr column = graph.index(1, 0, std::max(domain[row], shape[axis]));
    Exprs images(domain.size());
    images[row] = held_below(graph, column, domain[row]);
    add_fold(axis, substitute(graph, held[axis], {0, images}), column, graph.index(0, row, domain[row]));
  }
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Expr column = graph.index(1, 0, shape[axis]);
    if (shape[axis] > 1) add_fold(axis, column, column, held[axis]);
  }
  return folds;
}

Expr take_out_picks(ir::Program& program, Expr& term, Expr index) {
  ir::Graph& graph = *program.graph;
  const auto place_in = [&](Expr test) -> Expr {
    for (std::size_t side = 0; side < 2 && test->is(Prim::eq); ++side) {
      const Expr place = test->operands[side];
      if (place->op == Op::load && place->type == ir::Type::int32 && !place->uses_level(index->level) &&
          place->speculatable && program.slots[place->buffer->slot].role == ir::Slot::Role::temporary &&
          test->operands[1 - side] == graph.cast(index, place->type))
        return place;
    }
    return nullptr;
  };
  const auto holds_pick = [&](Expr node) { return std::ranges::any_of(ir::postorder({&node, 1}), place_in); };
  const auto sum = term->speculatable && holds_pick(term) ? monomials(graph, term, holds_pick) : std::nullopt;
  if (!sum) return nullptr;
  Expr rest = nullptr, picked = nullptr;
  for (const ir::Monomial& one : *sum) {
    const auto guard = std::ranges::find_if(one.guards, place_in);
    const Expr value = build(graph, one, term->type);
    if (guard == one.guards.end() || holds_fold(value)) {
      rest = add_if_any(graph, rest, value);
      continue;
    }
    const Expr place = held_below(graph, graph.cast(place_in(*guard), index->type), index->integer());
    picked = add_if_any(graph, picked, substitute(graph, value, {index->level, {place}}));
  }
  if (rest == nullptr || picked == nullptr) return nullptr;
  term = rest;
  return picked;
}

std::optional<std::size_t> picked_axis(const Shape& shape, ir::ExprSpan subscripts, const Extents& domain) {
  std::optional<std::size_t> picked;
  std::uint64_t rows = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr subscript = subscripts[axis];
    if (shape[axis] == 1 && subscript->is_constant()) continue;
    if (subscript->op == Op::index && (subscript->axes & ~rows) != 0 && domain[subscript->position] == shape[axis]) {
      rows |= subscript->axes;
    } else if (std::exchange(picked, axis) ||
               (!subscript->contains(Op::load) && std::ranges::count(subscripts, subscript) < 2)) {
      return std::nullopt;
    }
  }
  const std::int64_t picks = ir::volume(builder::restricted(domain, builder::axes_of(subscripts) & ~rows));
  const bool is_sparse = picked && picks > 0 && picks <= std::min(most_picks_from_a_row, shape[*picked] / sparse_reads);
  return is_sparse && ir::volume(shape) >= fewest_spread_elements ? picked : std::nullopt;
}

void spread_picks(ir::Program& program, std::vector<ir::Kernel>& kernels) {
  for (auto kernel = kernels.begin(); kernel != kernels.end(); ++kernel) {
    const auto* const scatter = std::get_if<ir::Scatter>(&kernel->sink);
    if (scatter == nullptr || scatter->monoid.traits.reducer != ir::Reducer::sum || scatter->targets.size() != 1)
      continue;
    const ir::Buffer* const target = scatter->targets[0];
    const std::optional<std::size_t> axis = picked_axis(target->shape, scatter->subscripts, kernel->domain);
    if (!axis || program.slots[target->slot].role != ir::Slot::Role::temporary || size_of(target->type) < 4 ||
        target != program.buffer(target->slot) || ir::volume(kernel->domain) == 0 ||
        unchecked(*program.graph, scatter->subscripts[*axis], target->shape[*axis]) == nullptr)
      continue;
    auto [storing, whole] = spread(program, *kernel, *axis);
    *kernel = std::move(whole);
    // It must not part the scatter from the fill and the other scatters that make the temporary.
    auto place = kernel;
    while (place != kernels.begin() && !conflict(program, *(place - 1), storing)) --place;
    const auto passed = kernel - place;
    kernel = kernels.insert(place, std::move(storing)) + passed + 1;
  }
}

}  // namespace ricci::transform::chain
