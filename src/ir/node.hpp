// The one node class. Nodes are immutable, hash-consed by their Graph, and numbered so that operands come first.
//
// Binders are numbered by depth. A kernel is level 0. A Fold, a While or a Monoid takes any level above all those
// that are free in it, so a level may be bound again inside a part that does not use the outer one.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/type.hpp"

namespace ricci::ir {

enum class Op : std::uint8_t {
  constant,   // `bits`
  argument,   // the program's scalar number `position`, known at run time
  step,       // the count, from 0, of the Loop around the kernel
  index,      // axis `position` of the binder at `level`, from 0; `bits` is its extent, or 0 if that is unknown
  parameter,  // value `position` of the binder at `level`
  start,      // the token for memory as the kernel finds it

  prim,       // `prim` of operands that have one type
  cast,       // (value). Floats saturate into integers, NaN giving 0; integers wrap; to boolean is `!= 0`
  bitcast,    // (value) of the same size
  call,       // `callee` of the operands; always a tuple. None is left once overrides are applied
  intrinsic,  // the target's own function `name` of the operands
  tuple,      // (parts...). Every operand of tuple type, but that of a `get`, is such a node
  get,        // (tuple), part `position`
  where,      // (condition, a, b), both evaluated

  load,    // (token, subscripts...) of `buffer`; subscripts count from 0 and are in bounds whenever it is evaluated
  store,   // (token, value, subscripts...) into `buffer`, giving a token
  atomic,  // (token, value, subscripts...): `prim` into `buffer`, giving the old value; follow it with `after`
  after,   // (token, value): a token for once `value` has been evaluated, which pins a load before later stores
  check,   // (ok, value, fallback, int64 culprit): `value` if ok, else `fallback`, reporting check `position`
  print,   // (wanted, numbers...): `wanted`, having written a line of format `name` if that is true: see line.hpp

  if_,     // (condition, a, b), only one evaluated; scalars, tokens or tuples
  while_,  // (start tuple, condition, next tuple); the last two see the state as parameters at `level`
  fold,    // (term, identity, combine, append, extents...), a tuple; the term sees indices at `level`: see Monoid
};

/// Every primitive is total, so none traps. Integers wrap.
enum class Prim : std::uint8_t {
  add,
  sub,
  mul,          // may fuse with an add or sub: see rounding.hpp
  mul_rounded,  // floats only: never fuses
  div,          // integers truncate; x / 0 is 0, and the least integer over -1 wraps
  rem,          // integers only, going with div; x % 0 is 0
  mul_high,     // uint32 and uint64: the upper half of the full product
  neg,
  abs,
  min,  // NaN wins; either zero may stand for the other
  max,
  sqrt,
  fma,  // rounded once
  floor,
  ceil,
  trunc,
  rint,  // ties to even
  copysign,
  bit_and,  // the four bitwise primitives also take booleans, as do the comparisons
  bit_or,
  bit_xor,
  bit_not,
  shl,  // a count outside the width, negative ones too, shifts everything out
  shr,  // keeps the sign of signed types
  popcount,
  leading_zeros,  // the width, for 0
  trailing_zeros,
  lt,
  le,
  eq,
  ne,  // true if either is NaN
};

/// What a monoid computes, for gradients and for schedules that can do better than its `combine`.
enum class Reducer : std::uint8_t {
  custom,
  sum,      // of each part
  product,  // of one part, or of a complex number's two
  min,
  max,
  bit_and,
  bit_or,
  logsumexp,  // (m, s), standing for m + log1p(s); a term x is lifted to (x, 0)
  argmin,     // (value, position); the first of the least, or the first NaN
  argmax,
  variance,  // see ir/variance.hpp
  affine,    // steps h ↦ gain × h + offset: see `ir/linear_steps.hpp`
};

struct MonoidTraits {
  Reducer reducer = Reducer::custom;
  /// Terms may be combined in any order. Otherwise they keep row-major order, in any grouping.
  bool commutative = false;
  /// Every grouping gives the same bits.
  bool exact = false;
  /// The state is a peak and then parts that are weighed against it: see `ir/stabilised.hpp`.
  bool stabilised = false;
};

/// A typed, strided view of one of the program's slots.
struct Buffer {
  std::uint32_t slot = 0;
  Type type = Type::float64;
  std::int64_t byte_offset = 0;
  std::vector<std::int64_t> shape, strides;  // strides count elements
  friend bool operator==(const Buffer&, const Buffer&) = default;
};

Digest digest(const Buffer& buffer);

class Callee;
struct Node;
using Expr = const Node*;
using Exprs = std::vector<Expr>;
using ExprSpan = std::span<const Expr>;

inline constexpr unsigned max_level = 63;

struct Node {
  Op op = Op::constant;
  Type type = Type::token;
  Prim prim = Prim::add;
  std::uint8_t level = 0;
  MonoidTraits traits;
  /// A constant that comes from a shape, stride or origin, which a kernel should take as an argument if it is large.
  bool incidental = false;
  /// A load whose subscripts are in bounds wherever it is placed.
  bool proven = false;
  std::uint32_t position = 0;
  Bits bits = 0;
  const Buffer* buffer = nullptr;
  const Callee* callee = nullptr;
  std::string_view name;
  ExprSpan operands;

  // The Graph derives the rest.
  std::uint32_t id = 0;
  /// Neither it nor anything under it can fail, write, loop for ever or read out of bounds.
  bool speculatable = true;
  std::uint32_t contents = 0;     // a bit for each Op at or under it
  std::uint64_t free_levels = 0;  // a bit for each level whose indices or parameters it uses
  std::uint64_t axes = 0;         // a bit for each axis of the kernel that it uses
  std::span<const Type> parts;    // of a tuple
  Range range;
  Digest digest;  // of its whole structure, so equal across graphs

  bool contains(Op wanted) const { return (contents >> static_cast<unsigned>(wanted) & 1U) != 0; }
  bool uses_level(unsigned wanted) const { return (free_levels >> wanted & 1U) != 0; }
  /// A `mul_rounded` counts as a `mul` too.
  bool is(Prim wanted) const {
    return op == Op::prim && (prim == wanted || (wanted == Prim::mul && prim == Prim::mul_rounded));
  }
  bool is_constant() const { return op == Op::constant; }
  std::int64_t integer() const { return static_cast<std::int64_t>(bits); }
  /// Of a load, store or atomic.
  ExprSpan subscripts() const { return operands.subspan(op == Op::load ? 1 : 2); }
  /// Of a fold.
  ExprSpan extents() const { return operands.subspan(4); }
  /// Whether operand `k` sees the level that this node binds.
  bool binds(std::size_t k) const { return op == Op::while_ ? k != 0 : op == Op::fold && k < 4 && k != 1; }
};

std::string_view to_string(Op op);
std::string_view to_string(Prim prim);

}  // namespace ricci::ir
