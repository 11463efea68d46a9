// In `sqrt(m - x[j])`, with `m` the greatest element, the winner's changes cancel before they meet the infinite slope.
// Forward mode sees that, but reverse mode would hand +Inf and -Inf to one element. So where the slope is infinite,
// reverse mode asks forward mode whether the argument moves at all, along a direction that favours no element.
#include <algorithm>

#include "ir/callee.hpp"
#include "ir/rewrite.hpp"
#include "ir/tangent.hpp"
#include "ir/zeros.hpp"
#include "transform/grad/slopes.hpp"

namespace ricci::transform::grad {
namespace {

using ir::Op;
using ir::Prim;

// The search goes through this many named results, and counts those beyond as variables of their own.
constexpr int deepest_definition = 4;
constexpr std::size_t most_searched_nodes = 256;

// A number from 1 to 2 that looks random, and is the same wherever one element is read.
Expr direction_of(ir::Graph& graph, Expr leaf) {
  constexpr ir::Type word = ir::Type::uint32;
  const bool loads = leaf->op == Op::load;
  Expr hash = graph.integer(loads ? 2 * leaf->buffer->slot + 1 : 2 * leaf->position, word);
  const auto mix = [&](Expr value) {
    hash = graph.mul(graph.add(hash, graph.cast(value, word)), graph.integer(0x9E3779B1, word));
    hash = graph.prim(Prim::bit_xor, {hash, graph.prim(Prim::shr, {hash, graph.integer(15, word)})});
  };
  mix(graph.integer(loads ? 1 + part_of(*leaf->buffer) : 1));
  for (const Expr subscript : loads ? leaf->subscripts() : ExprSpan()) mix(subscript);
  const Expr fraction = graph.prim(Prim::shr, {hash, graph.integer(9, word)});
  const Expr number =
      graph.bitcast(graph.prim(Prim::bit_or, {fraction, graph.integer(0x3F800000, word)}), ir::Type::float32);
  return graph.cast(number, leaf->type);
}

}  // namespace

Expr Slopes::defined_value(Expr load) {
  const auto found = load->op == Op::load ? definitions_.find(load->buffer->slot) : definitions_.end();
  if (found == definitions_.end() || !found->second.is_repeatable ||
      ir::postorder({&found->second.value, 1}).size() > most_searched_nodes)
    return nullptr;
  return found->second.value;
}

void Slopes::add_sources(Expr value, int depth, std::set<std::int64_t>& sources) {
  for (const Expr node : ir::postorder({&value, 1}, [&](Expr node) { return moves(node); })) {
    if (node->op == Op::argument) sources.insert(-1 - std::int64_t{node->position});
    if (node->op != Op::load || !sources.insert(node->buffer->slot).second || depth == deepest_definition) continue;
    if (const Expr defined = defined_value(node)) add_sources(defined, depth + 1, sources);
  }
}

bool Slopes::may_cancel(Expr value, int depth) {
  const Exprs nodes = ir::postorder({&value, 1}, [&](Expr node) { return moves(node); });
  return nodes.size() <= most_searched_nodes && std::ranges::any_of(nodes, [&](Expr node) {
           if (const Expr defined = depth < deepest_definition ? defined_value(node) : nullptr)
             return may_cancel(defined, depth + 1);
           if (!node->is(Prim::sub) && !node->is(Prim::div) &&
               !(node->is(Prim::add) && node->operands[0] != node->operands[1]))
             return false;
           std::set<std::int64_t> left, right;
           add_sources(node->operands[0], depth, left);
           add_sources(node->operands[1], depth, right);
           return std::ranges::find_first_of(left, right) != left.end();
         });
}

Expr Slopes::generic_tangent(Expr value, int depth) {
  const auto seed = [&](Expr leaf) -> Expr {
    if (leaf->op == Op::parameter || !moves(leaf)) return nullptr;
    const Expr defined = depth < deepest_definition ? defined_value(leaf) : nullptr;
    if (defined == nullptr) return direction_of(graph_, leaf);
    const Expr tangent = generic_tangent(defined, depth + 1);
    if (tangent == nullptr) return nullptr;
    return ir::substitute(graph_, tangent, {0, {leaf->subscripts().begin(), leaf->subscripts().end()}});
  };
  // An infinite slope counts as some number that is the function's own, so that it can cancel against itself.
  const auto with_finite_slopes = [&](Expr node, const Exprs& given) {
    Exprs changes = node->op == Op::call ? node->callee->tangents(program_, node->operands, given) : Exprs(1);
    Expr sum = nullptr;
    for (std::size_t k = 0; k < given.size(); ++k) {
      if (given[k] == nullptr) continue;
      if (node->op == Op::prim)
        changes[0] = ir::add_tangents(graph_, changes[0], ir::scale_by_partial(graph_, node, k, given[k]));
      sum = ir::add_tangents(graph_, sum, graph_.cast(given[k], ir::Type::float32));
    }
    if (node->op != Op::call || kind_of(node) < Kind::contained) return changes;
    const double slope = 1 + static_cast<double>(Digest::Hash()(Digest().mix(node->callee->name())) % 1021) / 1021;
    for (Expr& change : changes) {
      if (change == nullptr || ir::is_half(change->type)) continue;
      const Expr stand_in = graph_.cast(graph_.mul(sum, graph_.real(slope, sum->type)), change->type);
      change = graph_.where(ir::is_not_finite(graph_, change), stand_in, change);
    }
    return changes;
  };
  return ir::tangents(program_, {&value, 1}, seed, with_finite_slopes).front();
}

// A fold that many points share is computed once. Any other has no terms unless it is asked for, so that no pass moves
// it out of its branch.
Expr Slopes::changes_cancel(Expr value, Expr asked) {
  if (!may_cancel(value, 0)) return nullptr;
  Expr tangent = generic_tangent(value, 0);
  if (tangent == nullptr) return graph_.boolean(true);
  tangent = ir::rewrite(graph_, {&tangent, 1}, [&](Expr node, ExprSpan operands) -> Expr {
              if (node->op != Op::fold || node->axes != value->axes || node->free_levels > 1) return nullptr;
              Exprs changed(operands.begin(), operands.end());
              changed.back() = graph_.where(asked, changed.back(), graph_.integer(0));
              return graph_.rebuild(node, changed);
            }).front();
  return graph_.eq(tangent, graph_.real(0, tangent->type));
}

Expr Slopes::unless_cancelled(Expr sum, Expr tangent) {
  const bool adds = sum->is(Prim::add) || sum->is(Prim::sub);
  if (!adds || !std::ranges::all_of(sum->operands, [&](Expr operand) { return has_steep_tangent(operand); }))
    return tangent;
  const Expr asked = graph_.ne(tangent, tangent), cancel = changes_cancel(sum, asked);
  if (cancel == nullptr) return tangent;
  return graph_.where(graph_.if_(asked, cancel, graph_.boolean(false)), graph_.real(0, tangent->type), tangent);
}

}  // namespace ricci::transform::grad
