// Making leaves, tuples, memory operations and control.
#include "ir/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/evaluate.hpp"

namespace ricci::ir {
namespace {

Node blank(Op op, Type type, ExprSpan operands = {}) {
  Node node;
  node.op = op;
  node.type = type;
  node.operands = operands;
  return node;
}

Node bound_leaf(Op op, Type type, unsigned level, std::size_t position) {
  Node node = blank(op, type);
  node.level = static_cast<std::uint8_t>(level);
  node.position = static_cast<std::uint32_t>(position);
  return node;
}

Exprs joined(std::initializer_list<Expr> first, ExprSpan rest) {
  Exprs all;
  all.reserve(first.size() + rest.size());
  for (const Expr item : first) all.push_back(item);
  for (const Expr item : rest) all.push_back(item);
  return all;
}

bool in_bounds(const Buffer& buffer, ExprSpan subscripts) {
  return std::equal(subscripts.begin(), subscripts.end(), buffer.shape.begin(), buffer.shape.end(),
                    [](Expr subscript, std::int64_t extent) { return subscript->range.within(0, extent - 1); });
}

Expr choice(Graph& graph, Op op, Expr condition, Expr a, Expr b) {
  if (condition->type != Type::boolean || a->type != b->type) {
    internal_error(fmt::format("a choice by {} between {} and {}", to_string(condition->type), to_string(a->type),
                               to_string(b->type)));
  }
  if (condition->is_constant()) return condition->bits != 0 ? a : b;
  if (a == b && condition->speculatable) return a;
  if (condition->is(Prim::bit_not)) return choice(graph, op, condition->operands[0], b, a);
  if (a->type == Type::boolean && a->is_constant() && b->is_constant() && a != b) {
    return a->bits != 0 ? condition : graph.negation(condition);
  }
  const Expr operands[] = {condition, a, b};
  return graph.intern(blank(op, a->type, operands));
}

Expr spelled_out(Graph& graph, Expr value) {
  return value->type == Type::tuple && value->op != Op::tuple ? graph.tuple(graph.parts(value)) : value;
}

}  // namespace

Expr Graph::constant(Type type, Bits bits, bool incidental) {
  Node node = blank(Op::constant, type);
  node.bits = normalise(bits, type);
  // 0 and ±1 shape the code wherever they come from.
  node.incidental = incidental && (is_float(type) || node.bits + 1 > 2);
  return intern(node);
}

Expr Graph::integer(std::int64_t value, Type type) {
  return constant(type, convert(static_cast<Bits>(value), Type::int64, type));
}

Expr Graph::real(double value, Type type) { return constant(type, from_double(value, type)); }

Expr Graph::size(std::int64_t value, Type type) {
  return constant(type, convert(static_cast<Bits>(value), Type::int64, type), true);
}

Expr Graph::argument(Type type, std::size_t position) { return intern(bound_leaf(Op::argument, type, 0, position)); }

Expr Graph::step(std::int64_t count, std::size_t depth) {
  Node node = bound_leaf(Op::step, Type::int64, 0, depth);
  node.bits = static_cast<Bits>(count);
  return intern(node);
}

Expr Graph::index(unsigned level, std::size_t position, std::int64_t extent, Type type) {
  Node node = bound_leaf(Op::index, type, level, position);
  node.bits = static_cast<Bits>(std::max<std::int64_t>(extent, 0));
  return intern(node);
}

Exprs Graph::indices(unsigned level, std::span<const std::int64_t> extents) {
  Exprs all(extents.size());
  for (std::size_t k = 0; k < extents.size(); ++k) all[k] = index(level, k, extents[k]);
  return all;
}

Expr Graph::parameter(unsigned level, std::size_t position, Type type) {
  return intern(bound_leaf(Op::parameter, type, level, position));
}

Exprs Graph::parameters(unsigned level, std::span<const Type> types, std::size_t first) {
  Exprs all(types.size());
  for (std::size_t k = 0; k < types.size(); ++k) all[k] = parameter(level, first + k, types[k]);
  return all;
}

Expr Graph::start() { return intern(blank(Op::start, Type::token)); }

Expr Graph::call(const Callee& callee, ExprSpan operands) {
  Node node = blank(Op::call, Type::tuple, operands);
  node.callee = &callee;
  return intern(node);
}

Expr Graph::intrinsic(std::string_view name, Type type, ExprSpan operands) {
  Node node = blank(Op::intrinsic, type, operands);
  node.name = name;
  return intern(node);
}

Expr Graph::tuple(ExprSpan parts) { return intern(blank(Op::tuple, Type::tuple, parts)); }

Expr Graph::get(Expr tuple, std::size_t position) {
  if (position >= tuple->parts.size()) internal_error("a part past the end of a tuple");
  if (tuple->op == Op::tuple) return tuple->operands[position];
  if (tuple->op == Op::if_ && tuple->operands[1]->operands[position] == tuple->operands[2]->operands[position]) {
    return tuple->operands[1]->operands[position];
  }
  Node node = blank(Op::get, tuple->parts[position], {&tuple, 1});
  node.position = static_cast<std::uint32_t>(position);
  return intern(node);
}

Exprs Graph::parts(Expr value) {
  if (value->type != Type::tuple) return {value};
  Exprs all(value->parts.size());
  for (std::size_t k = 0; k < all.size(); ++k) all[k] = get(value, k);
  return all;
}

Expr Graph::where(Expr condition, Expr a, Expr b) { return choice(*this, Op::where, condition, a, b); }

Expr Graph::load(const Buffer* buffer, ExprSpan subscripts, Expr token) {
  const Exprs operands = joined({token != nullptr ? token : start()}, subscripts);
  Node node = blank(Op::load, buffer->type, operands);
  node.buffer = buffer;
  node.proven = in_bounds(*buffer, subscripts);
  return intern(node);
}

Expr Graph::store(Expr token, const Buffer* buffer, ExprSpan subscripts, Expr value) {
  const Exprs operands = joined({token, value}, subscripts);
  Node node = blank(Op::store, Type::token, operands);
  node.buffer = buffer;
  return intern(node);
}

Expr Graph::atomic(Expr token, Prim prim, const Buffer* buffer, ExprSpan subscripts, Expr value) {
  const Exprs operands = joined({token, value}, subscripts);
  Node node = blank(Op::atomic, buffer->type, operands);
  node.prim = prim;
  node.buffer = buffer;
  return intern(node);
}

Expr Graph::after(Expr token, Expr value) {
  if (value->operands.empty()) return token;
  const Expr operands[] = {token, value};
  return intern(blank(Op::after, Type::token, operands));
}

Expr Graph::check(Expr ok, Expr value, Expr fallback, Expr culprit, std::size_t position) {
  if (ok->is_constant() && ok->bits != 0) return value;
  const Expr operands[] = {ok, value, fallback, culprit};
  Node node = blank(Op::check, value->type, operands);
  node.position = static_cast<std::uint32_t>(position);
  return intern(node);
}

Expr Graph::checked_subscript(Expr subscript, std::int64_t origin, std::int64_t extent, std::size_t position) {
  const Expr offset = sub(subscript, size(origin));
  if (offset->range.within(0, extent - 1)) return offset;
  // One unsigned comparison tests both ends.
  const Expr operands[] = {lt(cast(offset, Type::uint64), size(extent, Type::uint64)), offset, integer(0), subscript};
  Node node = blank(Op::check, Type::int64, operands);
  node.position = static_cast<std::uint32_t>(position);
  node.bits = static_cast<Bits>(std::max<std::int64_t>(extent, 1));
  return intern(node);
}

Expr Graph::if_(Expr condition, Expr a, Expr b) {
  const bool nothing_to_skip = a->type < Type::token && a->operands.empty() && b->operands.empty();
  return choice(*this, nothing_to_skip ? Op::where : Op::if_, condition, spelled_out(*this, a), spelled_out(*this, b));
}

Expr Graph::while_(unsigned level, ExprSpan start, Expr condition, ExprSpan next) {
  if (condition->is_constant() && condition->bits == 0) return tuple(start);
  const Expr operands[] = {tuple(start), condition, tuple(next)};
  Node node = blank(Op::while_, Type::tuple, operands);
  node.level = static_cast<std::uint8_t>(level);
  return intern(node);
}

Expr Graph::fold(const Monoid& monoid, ExprSpan extents, ExprSpan term) {
  const auto empty = [](Expr extent) { return extent->speculatable && extent->range.high <= 0; };
  if (std::any_of(extents.begin(), extents.end(), empty)) return monoid.identity;
  const Exprs operands =
      joined({tuple(term), monoid.identity, monoid.combine, monoid.append != nullptr ? monoid.append : monoid.combine},
             extents);
  Node node = blank(Op::fold, Type::tuple, operands);
  node.level = static_cast<std::uint8_t>(monoid.level);
  node.traits = monoid.traits;
  return intern(node);
}

Expr Graph::rebuild(Expr model, ExprSpan operands) {
  switch (model->op) {
    case Op::prim: return prim(model->prim, operands);
    case Op::cast: return cast(operands[0], model->type);
    case Op::bitcast: return bitcast(operands[0], model->type);
    case Op::get: return get(operands[0], model->position);
    case Op::where: return where(operands[0], operands[1], operands[2]);
    case Op::after: return after(operands[0], operands[1]);
    case Op::if_: return if_(operands[0], operands[1], operands[2]);
    case Op::while_: return while_(model->level, parts(operands[0]), operands[1], parts(operands[2]));
    case Op::fold:
      return fold({model->traits, model->level, operands[1], operands[2], operands[3]}, operands.subspan(4),
                  parts(operands[0]));
    case Op::check:
      if (operands[0]->is_constant() && operands[0]->bits != 0) return operands[1];
      break;
    default: break;
  }
  Node node = *model;
  node.operands = operands;
  // A generalised buffer has no shape to prove anything by.
  if (node.op == Op::load && !node.buffer->shape.empty()) node.proven = in_bounds(*node.buffer, node.subscripts());
  return intern(node);
}

unsigned level_above(ExprSpan values) {
  std::uint64_t levels = 1;
  for (const Expr value : values) levels |= value != nullptr ? value->free_levels : 0;
  return static_cast<unsigned>(std::bit_width(levels));
}

}  // namespace ricci::ir
