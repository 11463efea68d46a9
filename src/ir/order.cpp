#include "ir/order.hpp"

#include <algorithm>
#include <utility>

namespace ricci::ir {
namespace {

Type code_type(Type key) { return size_of(key) == 8 ? Type::uint64 : Type::uint32; }
Type signed_code_type(Type key) { return size_of(key) == 8 ? Type::int64 : Type::int32; }
Bits top_bit(Type type) { return Bits{1} << (8 * size_of(type) - 1); }

Expr key_precedes(Graph& graph, Expr a, Expr b) {
  if (!is_float(a->type)) return graph.lt(a, b);
  return graph.both(graph.negation(graph.le(b, a)), graph.eq(a, a));
}

}  // namespace

Expr keys_precede(Graph& graph, ExprSpan a, ExprSpan b) {
  Expr before = key_precedes(graph, a.back(), b.back());
  for (std::size_t k = a.size() - 1; k-- > 0;) {
    const Expr not_after =
        is_float(a[k]->type) ? graph.negation(key_precedes(graph, b[k], a[k])) : graph.eq(a[k], b[k]);
    before = graph.either(key_precedes(graph, a[k], b[k]), graph.both(not_after, before));
  }
  return before;
}

Expr precedes(Graph& graph, const Sort& sort, ExprSpan a, ExprSpan b) {
  if (sort.less == nullptr) return keys_precede(graph, a, b);
  Exprs parameters{nullptr};
  for (const ExprSpan side : {a, b}) parameters.insert(parameters.end(), side.begin(), side.end());
  return substitute(graph, sort.less, {0, {}, parameters});
}

// The bits of infinity, which is the number of negative floats.
Bits zero_code(Type key) { return key == Type::float64 ? 0x7ffULL << 52 : 0xffULL << 23; }
// The patterns that NaNs do not need, since they all take the greatest code.
Bits zero_codes(Type key) { return 2 * (top_bit(key) - zero_code(key)) - 1; }

Expr key_code(Graph& graph, Expr key, Expr tag) {
  const Type type = code_type(key->type);
  const auto number = [&](Bits bits) { return graph.constant(type, bits); };
  if (!is_float(key->type)) {
    const Expr bits = graph.cast(key, type);
    return is_signed(key->type) ? graph.add(bits, number(top_bit(key->type))) : bits;
  }
  const Bits zero = zero_code(key->type);
  const Expr bits = graph.bitcast(key, signed_code_type(key->type));
  const Expr magnitude = graph.both(graph.cast(bits, type), number(top_bit(type) - 1));
  const Expr above = graph.add(magnitude, number(zero + zero_codes(key->type) - 1));
  const Expr plain =
      graph.where(graph.lt(bits, graph.integer(0, bits->type)), graph.sub(number(zero), magnitude), above);
  const Expr of_zero = tag != nullptr ? graph.add(graph.cast(tag, type), number(zero)) : number(zero);
  return graph.where(graph.ne(key, key), number(~Bits{0}), graph.where(graph.eq(magnitude, number(0)), of_zero, plain));
}

Expr key_from_code(Graph& graph, Expr code, Type key) {
  const Type type = code->type;
  const auto number = [&](Bits bits) { return graph.constant(type, bits); };
  if (!is_float(key)) return graph.cast(is_signed(key) ? graph.sub(code, number(top_bit(key))) : code, key);
  const Bits zero = zero_code(key), last_zero = zero + zero_codes(key) - 1;
  const Expr negative = graph.sub(number(zero + top_bit(type)), code);
  const Expr signed_zero = graph.prim(Prim::shl, {code, number(8 * size_of(type) - 1)});
  const Expr not_positive = graph.where(graph.lt(code, number(zero)), negative, signed_zero);
  const Expr bits = graph.where(graph.lt(number(last_zero), code), graph.sub(code, number(last_zero)), not_positive);
  const Expr quiet_nan = number(zero + (top_bit(type) - zero) / 2);
  return graph.bitcast(graph.where(graph.eq(code, number(~Bits{0})), quiet_nan, bits), key);
}

Exprs key_parameters(Graph& graph, ExprSpan keys) { return graph.parameters(0, graph.tuple(keys)->parts, 1); }

std::vector<std::int64_t> row_extents(const Kernel& kernel) {
  return {kernel.domain.begin(), kernel.domain.end() - static_cast<std::ptrdiff_t>(folded_axes(kernel))};
}

std::vector<std::int64_t> folded_extents(const Kernel& kernel) {
  return {kernel.domain.end() - static_cast<std::ptrdiff_t>(folded_axes(kernel)), kernel.domain.end()};
}

Expr flat_position(Graph& graph, std::span<const std::int64_t> extents, ExprSpan indices) {
  Expr position = graph.integer(0);
  for (std::size_t k = 0; k < extents.size(); ++k)
    position = graph.add(graph.mul(position, graph.size(extents[k])), indices[k]);
  return position;
}

Exprs indices_at(Graph& graph, std::span<const std::int64_t> extents, Expr position) {
  Exprs indices(extents.size());
  for (std::size_t k = extents.size(); k-- > 0;) {
    indices[k] = k == 0 ? position : graph.prim(Prim::rem, {position, graph.size(extents[k])});
    if (k != 0) position = graph.prim(Prim::div, {position, graph.size(extents[k])});
  }
  return indices;
}

Expr position_in_row(Graph& graph, const Kernel& kernel) {
  const Exprs indices = graph.indices(0, kernel.domain);
  return flat_position(graph, folded_extents(kernel), ExprSpan(indices).last(folded_axes(kernel)));
}

Expr known_below(Graph& graph, Expr position, std::int64_t extent) {
  const Expr not_negative = graph.prim(Prim::max, {graph.cast(position, Type::int64), graph.integer(0)});
  return graph.prim(Prim::min, {not_negative, graph.size(std::max<std::int64_t>(extent - 1, 0))});
}

bool assigns_by_position(const Kernel& kernel) {
  const std::size_t rows = kernel.domain.size() - folded_axes(kernel);
  return rows < 64 &&
         std::ranges::any_of(roots_of(*assignments(kernel)), [&](Expr root) { return root->axes >> rows != 0; });
}

bool assigns_keys(const Kernel& kernel) {
  return std::ranges::any_of(postorder(roots_of(*assignments(kernel))), [](Expr node) {
    return node->op == Op::parameter && node->level == 0 && node->position != 0;
  });
}

namespace {

// The indices of the rows stay as they are.
Exprs point_at(Graph& graph, const Kernel& kernel, Expr position) {
  Exprs indices(kernel.domain.size() - folded_axes(kernel));
  if (position == nullptr) return indices;
  for (const Expr index : indices_at(graph, folded_extents(kernel), position)) indices.push_back(index);
  return indices;
}

}  // namespace

Exprs keys_at(Graph& graph, const Kernel& kernel, Expr position) {
  return substitute(graph, sink_term(kernel), {0, point_at(graph, kernel, position)});
}

std::vector<Assignment> assignments_for(Graph& graph, const Kernel& kernel, Expr rank, const Ranked& point) {
  Exprs parameters{rank};
  parameters.insert(parameters.end(), point.keys.begin(), point.keys.end());
  return substitute(graph, *assignments(kernel), {0, point_at(graph, kernel, point.position), parameters});
}

std::vector<Assignment> substitute(Graph& graph, std::vector<Assignment> assignments, const Binding& binding) {
  Kernel holder{{}, Write{std::move(assignments)}};
  const Exprs changed = substitute(graph, roots(std::as_const(holder)), binding);
  auto next = changed.begin();
  for (Expr* root : roots(holder)) *root = *next++;
  return std::move(std::get<Write>(holder.sink).assignments);
}

Expr append_guard(Graph& graph, const Monoid& monoid) {
  const Expr first = monoid.append->operands.front();
  const Expr choice = first->op == Op::get ? first->operands[0] : nullptr;
  if (choice == nullptr || choice->op != Op::if_ || graph.tuple(graph.parts(choice)) != monoid.append) return nullptr;
  const Expr left = graph.tuple(graph.parameters(monoid.level, monoid.identity->parts)),
             condition = choice->operands[0];
  return choice->operands[2] == left ? condition : choice->operands[1] == left ? graph.negation(condition) : nullptr;
}

// The span shrinks at one rate whatever is found, so the lanes of a vector stay together.
Expr partition_point(Graph& graph, unsigned level, Expr length, FunctionRef<Expr(Expr position)> is_before) {
  const Expr zero = graph.integer(0), one = graph.integer(1);
  const Expr base = graph.parameter(level, 0, Type::int64), span = graph.parameter(level, 1, Type::int64);
  const Expr half = graph.prim(Prim::shr, {span, one}), next = graph.add(base, half);
  const Expr moved = graph.where(is_before(graph.sub(next, one)), next, base);
  const Exprs start{zero, graph.add(length, one)};
  return graph.get(graph.while_(level, start, graph.lt(one, span), Exprs{moved, graph.sub(span, half)}), 0);
}

}  // namespace ricci::ir
