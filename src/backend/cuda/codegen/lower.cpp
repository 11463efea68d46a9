#include "backend/cuda/codegen/lower.hpp"

#include <algorithm>

#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

bool fits_32_bits(Expr value) {
  const Range room = full_range(Type::int32);
  return value->range.within(room.low + 1, room.high);
}

Type unsigned_like(Type type) { return size_of(type) == 8 ? Type::uint64 : Type::uint32; }

Expr compute_as(Graph& graph, Type type, Expr node, ExprSpan operands) {
  Exprs converted;
  for (const Expr operand : operands) converted.push_back(graph.cast(operand, type));
  return graph.cast(graph.prim(node->prim, converted), node->type);
}

// For 0 <= n < 2^(w-1) and s = ceil(log2 d), n / d is the top of n × ceil(2^(w-1+s) / d).
Expr divide_by_multiplying(Graph& graph, Type type, Expr node, Expr numerator) {
  const Bits divisor = node->operands[1]->bits;
  const auto shift = static_cast<int>(std::bit_width(divisor - 1));
  const Int128 power = Int128{1} << (8 * size_of(type) - 1 + shift);
  const Expr factor = graph.constant(type, static_cast<Bits>((power + divisor - 1) / divisor), true);
  numerator = graph.cast(numerator, type);
  const Expr quotient =
      graph.prim(Prim::shr, {graph.prim(Prim::mul_high, {numerator, factor}), graph.size(shift - 1, type)});
  const Expr result =
      node->is(Prim::div) ? quotient : graph.sub(numerator, graph.mul(quotient, graph.constant(type, divisor, true)));
  return graph.cast(type == Type::uint32 ? graph.cast(result, Type::int32) : result, node->type);
}

Expr lower_primitive(Graph& graph, Expr node, ExprSpan operands, std::int64_t largest_constant) {
  const Expr left = node->operands.front(), right = node->operands.back();
  if (left->type != Type::int32 && left->type != Type::int64) return nullptr;
  const bool narrow = fits_32_bits(node) && fits_32_bits(left) && fits_32_bits(right);
  const Type type = narrow ? Type::int32 : left->type;
  switch (node->prim) {
    case Prim::add:
    case Prim::sub:
    case Prim::mul:
    case Prim::neg: {
      const Range whole = full_range(node->type);
      const bool may_wrap = node->range.low == whole.low && node->range.high == whole.high;
      return compute_as(graph, may_wrap ? unsigned_like(type) : type, node, operands);
    }
    case Prim::div:
    case Prim::rem:
      if (left->range.low < 0 || right->range.low <= 0) return compute_as(graph, type, node, operands);
      if (right->incidental && right->integer() > largest_constant) {
        return divide_by_multiplying(graph, unsigned_like(type), node, operands[0]);
      }
      return compute_as(graph, unsigned_like(type), node, operands);
    case Prim::min:
    case Prim::max:
    case Prim::lt:
    case Prim::le:
    case Prim::eq:
    case Prim::ne: return compute_as(graph, type, node, operands);
    default: return nullptr;
  }
}

// To bfloat16 and back in plain arithmetic, since the compiler never merges equal uses of the instruction for it.
Expr round_to_bfloat16(Graph& graph, Expr value) {
  const auto word = [&](Bits bits) { return graph.constant(Type::uint32, bits); };
  const Expr bits = graph.bitcast(value, Type::uint32);
  const Expr odd = graph.both(graph.prim(Prim::shr, {bits, word(16)}), word(1));
  const Expr rounded = graph.both(graph.add(graph.add(bits, word(0x7fff)), odd), word(0xffff0000));
  return graph.bitcast(graph.where(graph.ne(value, value), word(0x7fc00000), rounded), Type::float32);
}

}  // namespace

Exprs lower_integers(Graph& graph, ExprSpan roots, ExprSpan indices, std::int64_t largest_constant) {
  return rewrite(graph, roots, [&](Expr node, ExprSpan operands) -> Expr {
    if (node->op == Op::index && node->level == 0) return graph.cast(indices[node->position], node->type);
    if (node->op == Op::prim) return lower_primitive(graph, node, operands, largest_constant);
    if (node->op == Op::cast && node->type == Type::float32 && operands[0]->op == Op::cast &&
        operands[0]->type == Type::bfloat16 && operands[0]->operands[0]->type == Type::float32) {
      return round_to_bfloat16(graph, operands[0]->operands[0]);
    }
    if (node->op == Op::where && node->type == Type::int64 && fits_32_bits(node->operands[1]) &&
        fits_32_bits(node->operands[2])) {
      const Expr narrow =
          graph.where(operands[0], graph.cast(operands[1], Type::int32), graph.cast(operands[2], Type::int32));
      return graph.cast(narrow, Type::int64);
    }
    return nullptr;
  });
}

}  // namespace ricci::backend::cuda
