#include "frontend/fold/assignments.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "ir/rewrite.hpp"

namespace ricci::fold {
namespace {

using ir::Assignment;
using ir::Expr;
using ir::Op;
using Assignments = std::vector<Assignment>;

/// Past this many stores and branches, a body keeps its effects.
constexpr int most_steps = 256;

bool same_element(const Assignment& a, const Assignment& b) {
  return a.buffer == b.buffer && a.subscripts == b.subscripts;
}

Assignments merge(ir::Graph& graph, Expr condition, Assignments taken, const Assignments& other) {
  const Expr yes = graph.boolean(true), no = graph.boolean(false);
  std::vector<Expr> other_masks(taken.size(), no);
  for (const Assignment& assignment : other) {
    const auto twin =
        std::find_if(taken.begin(), taken.end(), [&](const Assignment& one) { return same_element(one, assignment); });
    const Expr mask = assignment.mask != nullptr ? assignment.mask : yes;
    if (twin == taken.end()) {
      taken.push_back({assignment.buffer, assignment.subscripts, assignment.value, no});
      other_masks.push_back(mask);
    } else {
      twin->value = graph.if_(condition, twin->value, assignment.value);
      other_masks[static_cast<std::size_t>(twin - taken.begin())] = mask;
    }
  }
  for (std::size_t k = 0; k < taken.size(); ++k) {
    const Expr mask = taken[k].mask != nullptr ? taken[k].mask : yes;
    taken[k].mask = mask == yes && other_masks[k] == yes ? nullptr : graph.if_(condition, mask, other_masks[k]);
  }
  return taken;
}

/// Each element that is stored to on the way to `token`, if none is stored to twice.
std::optional<Assignments> list_stores(ir::Graph& graph, Expr token, int& steps) {
  while (token->op == Op::after) token = token->operands[0];
  if (token->op == Op::start) return Assignments();
  if (++steps > most_steps || (token->op != Op::store && token->op != Op::if_)) return std::nullopt;
  std::optional<Assignments> stores = list_stores(graph, token->operands[token->op == Op::if_ ? 1 : 0], steps);
  if (!stores) return std::nullopt;
  if (token->op == Op::if_) {
    const std::optional<Assignments> other = list_stores(graph, token->operands[2], steps);
    return other ? std::optional(merge(graph, token->operands[0], std::move(*stores), *other)) : std::nullopt;
  }
  const Assignment last{token->buffer, {token->subscripts().begin(), token->subscripts().end()}, token->operands[1]};
  if (std::any_of(stores->begin(), stores->end(), [&](const Assignment& one) { return same_element(one, last); })) {
    return std::nullopt;
  }
  stores->push_back(last);
  return stores;
}

/// Whether each axis of the domain is a subscript by itself, but for a constant.
bool owns_element(std::span<const std::int64_t> domain, const Assignment& assignment) {
  std::uint64_t axes = 0;
  for (Expr subscript : assignment.subscripts) {
    if ((subscript->is(ir::Prim::add) || subscript->is(ir::Prim::sub)) && subscript->operands[1]->is_constant()) {
      subscript = subscript->operands[0];
    }
    if (subscript->op == Op::index) axes |= subscript->axes;
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] > 1 && (axes >> axis & 1U) == 0) return false;
  }
  return true;
}

/// Whether two accesses, made by any points, touch different elements. Every slot of a loop is an input.
bool apart(const ir::Program& program, const Assignment& store, const ir::Buffer* buffer, ir::ExprSpan subscripts) {
  if (buffer->slot != store.buffer->slot) {
    return !detail::may_overlap(program.inputs[buffer->slot], program.inputs[store.buffer->slot]);
  }
  if (buffer != store.buffer) return true;  // the two halves of complex numbers
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    const Expr a = subscripts[k], b = store.subscripts[k];
    if (a->is_constant() && b->is_constant() && a->bits != b->bits && buffer->strides[k] != 0) return true;
  }
  return false;
}

/// Where a point reads an element that it may not assign, it writes that back instead. A pass would otherwise copy the
/// whole array, since masks let many points name one element.
void write_back_unassigned(ir::Graph& graph, Assignments& stores, ir::ExprSpan nodes) {
  for (Assignment& store : stores) {
    if (store.mask == nullptr) continue;
    const Expr old = graph.load(store.buffer, store.subscripts);
    if (!old->proven || std::find(nodes.begin(), nodes.end(), old) == nodes.end()) continue;
    store.value = graph.if_(std::exchange(store.mask, nullptr), store.value, old);
  }
}

/// Whether no load can tell the stores' order. One that precedes them all may read an element that its point assigns.
bool reads_are_safe(const ir::Program& program, const Assignments& stores, ir::ExprSpan nodes) {
  for (const Expr node : nodes) {
    if (std::find(node->parts.begin(), node->parts.end(), ir::Type::token) != node->parts.end()) return false;
    if (node->op != Op::load) continue;
    for (const Assignment& store : stores) {
      const bool own = node->operands[0]->op == Op::start && node->buffer == store.buffer && store.mask == nullptr &&
                       std::equal(store.subscripts.begin(), store.subscripts.end(), node->subscripts().begin());
      if (!own && !apart(program, store, node->buffer, node->subscripts())) return false;
    }
  }
  return true;
}

/// The terms with no tokens, if each load among them precedes the stores, is apart from them, or gives what one stored.
std::optional<ir::Exprs> before_stores(const ir::Program& program, const Assignments& stores, ir::ExprSpan terms) {
  ir::Graph& graph = *program.graph;
  bool is_safe = true;
  const auto rule = [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (std::ranges::count(node->parts, ir::Type::token) != 0) is_safe = false;
    if (node->op != Op::load) return nullptr;
    Expr token = operands[0];
    for (; token->op == Op::after || token->op == Op::store; token = token->operands[0]) {
      if (token->op == Op::store && token->buffer == node->buffer &&
          std::ranges::equal(token->subscripts(), operands.subspan(1)))
        return token->operands[1];
    }
    const auto is_apart = [&](const Assignment& store) {
      return apart(program, store, node->buffer, node->subscripts());
    };
    if (operands[0]->contains(Op::store) && !std::ranges::all_of(stores, is_apart)) is_safe = false;
    return graph.load(node->buffer, operands.subspan(1));
  };
  ir::Exprs rewritten = ir::rewrite(graph, terms, rule);
  return is_safe ? std::optional(std::move(rewritten)) : std::nullopt;
}

}  // namespace

std::optional<Assignments> as_assignments(ir::Program& program, std::span<const std::int64_t> domain, Expr effects,
                                          ir::Exprs* terms) {
  if (effects->contains(Op::atomic)) return std::nullopt;
  ir::Graph& graph = *program.graph;
  int steps = 0;
  std::optional<Assignments> stores = list_stores(graph, effects, steps);
  if (!stores) return std::nullopt;
  for (auto store = stores->begin(); store != stores->end(); ++store) {
    const auto is_apart = [&](const Assignment& other) {
      return apart(program, *store, other.buffer, other.subscripts);
    };
    if (!owns_element(domain, *store) || !std::all_of(stores->begin(), store, is_apart)) return std::nullopt;
  }
  if (terms != nullptr) {
    std::optional<ir::Exprs> earlier = before_stores(program, *stores, *terms);
    if (!earlier) return std::nullopt;
    *terms = std::move(*earlier);
  }
  ir::Kernel kernel{{}, ir::Write{std::move(*stores)}};
  const ir::Exprs roots = ir::roots(std::as_const(kernel));
  const ir::Exprs nodes = ir::postorder(roots, [](Expr node) { return node->type != ir::Type::token; });
  write_back_unassigned(graph, *ir::assignments(kernel), nodes);
  if (!reads_are_safe(program, *ir::assignments(kernel), nodes)) return std::nullopt;
  const auto follows_store = [](Expr root) { return root->contains(Op::store) || root->contains(Op::after); };
  if (std::any_of(roots.begin(), roots.end(), follows_store)) {
    ir::rewrite(graph, kernel,
                [&](Expr node, ir::ExprSpan) { return node->type == ir::Type::token ? graph.start() : nullptr; });
  }
  return std::move(*ir::assignments(kernel));
}

}  // namespace ricci::fold
