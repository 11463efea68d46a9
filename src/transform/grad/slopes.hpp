// Where a zero meets an infinite slope, both modes give zero, in whichever order they meet the two. A test at every
// product would slow every gradient, so this finds the few slopes that can be infinite and the products that they
// reach.
#pragma once

#include "transform/grad/signs.hpp"

namespace ricci::transform::grad {

class Slopes {
 public:
  Slopes(ir::Program& program, const std::vector<Run>& runs, const Activity& activity);

  /// What a function's partial derivatives can do.
  enum class Kind : std::uint8_t {
    finite,
    /// They are infinite only where the value is too.
    overflowing,
    /// They are infinite only at the least value of a norm, where nothing moves the argument.
    contained,
    steep,
  };
  /// For a call or a loop, given what it takes from outside and its partial derivatives by one of those.
  Kind kind_of(Expr function, ExprSpan inputs, ExprSpan partials);
  /// Whether operand `k` of a primitive is an exponential that is added, as in `1 / (1 + exp(-z))`. Unlike the
  /// exponentials of a softmax, such a one may overflow while the result stays finite.
  static bool adds_exponential(Expr sum, std::size_t k);
  /// The worst over a call's arguments.
  Kind kind_of(Expr call);

  /// A partial derivative by `input`, or 0 where it is not finite and either `adjoint` is 0 or nothing moves the input.
  Expr tamed(Kind kind, Expr partial, Expr input, Expr adjoint);

  /// `ir::scale_by_partial`, where a zero wins over infinities. `is_steep` says that `change` may hold one.
  Expr scale_by_partial(Expr prim, std::size_t k, Expr change, bool is_steep);

  /// The tangent of a primitive, or 0 where that is a difference of infinite changes that are one and the same.
  Expr unless_cancelled(Expr sum, Expr tangent);

  /// Whether a steep slope lies between a slot and the results.
  bool has_steep_adjoint(std::uint32_t slot) const { return before_steep_.contains(slot); }
  /// Whether one lies between the variables and a value.
  bool has_steep_tangent(Expr value);
  /// Whether a value's own formula has a pole or may overflow, so that it and its tangent may be infinite.
  bool may_be_infinite(Expr value);

 private:
  bool moves(Expr value);
  bool has_pole(Expr prim);
  void spread(const std::vector<Run>& runs);

  // In cancellation.cpp.
  /// Whether the changes of the variables cancel in `value`, to be evaluated only if `asked`; null if they cannot.
  Expr changes_cancel(Expr value, Expr asked);
  /// The value of the slot that a load reads, in indices over its shape, if it can be computed again; else null.
  Expr defined_value(Expr load);
  bool may_cancel(Expr value, int depth);
  void add_sources(Expr value, int depth, std::set<std::int64_t>& sources);
  Expr generic_tangent(Expr value, int depth);

  ir::Program& program_;
  ir::Graph& graph_;
  const Activity& activity_;
  Signs signs_;
  std::map<std::uint32_t, Definition> definitions_;
  std::set<std::uint32_t> before_steep_, after_steep_;
  std::unordered_map<Expr, Kind> calls_;
  std::unordered_map<Expr, bool> moves_, steep_tangents_, infinite_;
};

}  // namespace ricci::transform::grad
