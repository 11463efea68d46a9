#pragma once

#include <initializer_list>
#include <memory>

#include "ir/monoid.hpp"
#include "ir/node.hpp"

namespace ricci::ir {

/// Owns nodes and makes them. Making one folds constants, drops what integer ranges decide and applies the identities
/// that hold for NaN and signed zeros, so the result may be any node of the right type. Nothing is converted
/// implicitly. A Graph serves one thread at a time, but the nodes that it has made may be read from any.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  Expr constant(Type type, Bits bits, bool incidental = false);
  Expr boolean(bool value) { return constant(Type::boolean, value ? 1 : 0); }
  /// `value` converted to any type.
  Expr integer(std::int64_t value, Type type = Type::int64);
  Expr real(double value, Type type);
  /// An extent, stride, origin or the like: see Node::incidental.
  Expr size(std::int64_t value, Type type = Type::int64);
  Expr argument(Type type, std::size_t position);
  /// `depth` is 0 for the outermost Loop around the kernel, and becomes the node's `position`.
  Expr step(std::int64_t count, std::size_t depth = 0);
  Expr index(unsigned level, std::size_t position, std::int64_t extent, Type type = Type::int64);
  /// Every index of a binder with these extents.
  Exprs indices(unsigned level, std::span<const std::int64_t> extents);
  Expr parameter(unsigned level, std::size_t position, Type type);
  Exprs parameters(unsigned level, std::span<const Type> types, std::size_t first = 0);
  Expr start();

  Expr prim(Prim prim, ExprSpan operands);
  Expr prim(Prim which, std::initializer_list<Expr> operands) { return prim(which, ExprSpan(operands)); }
  Expr add(Expr a, Expr b) { return prim(Prim::add, {a, b}); }
  Expr sub(Expr a, Expr b) { return prim(Prim::sub, {a, b}); }
  Expr mul(Expr a, Expr b) { return prim(Prim::mul, {a, b}); }
  Expr lt(Expr a, Expr b) { return prim(Prim::lt, {a, b}); }
  Expr le(Expr a, Expr b) { return prim(Prim::le, {a, b}); }
  Expr eq(Expr a, Expr b) { return prim(Prim::eq, {a, b}); }
  Expr ne(Expr a, Expr b) { return prim(Prim::ne, {a, b}); }
  Expr both(Expr a, Expr b) { return prim(Prim::bit_and, {a, b}); }
  Expr either(Expr a, Expr b) { return prim(Prim::bit_or, {a, b}); }
  Expr negation(Expr a) { return prim(Prim::bit_not, {a}); }
  Expr cast(Expr value, Type type);
  Expr bitcast(Expr value, Type type);
  /// The Graph shares in owning `callee`.
  Expr call(const Callee& callee, ExprSpan operands);
  Expr intrinsic(std::string_view name, Type type, ExprSpan operands);
  Expr tuple(ExprSpan parts);
  Expr get(Expr tuple, std::size_t position);
  /// Each part of a tuple; a scalar is its own only part.
  Exprs parts(Expr value);
  Expr where(Expr condition, Expr a, Expr b);

  /// This Graph's one copy of an equal buffer, so that buffers compare by address.
  const Buffer* buffer(const Buffer& buffer);
  /// With no token, it reads memory as the kernel found it.
  Expr load(const Buffer* buffer, ExprSpan subscripts, Expr token = nullptr);
  Expr store(Expr token, const Buffer* buffer, ExprSpan subscripts, Expr value);
  Expr atomic(Expr token, Prim prim, const Buffer* buffer, ExprSpan subscripts, Expr value);
  Expr after(Expr token, Expr value);
  Expr check(Expr ok, Expr value, Expr fallback, Expr culprit, std::size_t position);
  /// `subscript - origin` for an int64 subscript that must lie in `origin : origin + extent`; 0 after a failure. No
  /// check is left if its range proves it.
  Expr checked_subscript(Expr subscript, std::int64_t origin, std::int64_t extent, std::size_t position);

  Expr if_(Expr condition, Expr a, Expr b);
  Expr while_(unsigned level, ExprSpan start, Expr condition, ExprSpan next);
  /// The term sees its indices at `monoid.level`. Extents may vary at run time; those below 1 give the identity.
  Expr fold(const Monoid& monoid, ExprSpan extents, ExprSpan term);

  /// A node like `model`, which may be another Graph's, with other operands, simplified afresh.
  Expr rebuild(Expr model, ExprSpan operands);
  /// Exactly this node, with no simplification.
  Expr intern(const Node& node);

  std::size_t node_count() const;

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
};

/// The least level above all that are free in `values`, and above the kernel's.
unsigned level_above(ExprSpan values);

}  // namespace ricci::ir
