// Reducers over Values, as ir::Monoids.
#pragma once

#include <optional>

#include "frontend/trace/types.hpp"

namespace ricci::trace {

struct Reducer {
  enum class Kind : std::uint8_t {
    sum,
    product,
    min,
    max,
    bit_and,
    bit_or,
    any,
    all,
    logsumexp,
    mean,
    variance,
    deviation,
    argmin,
    argmax,
    custom
  };
  Kind kind = Kind::sum;
  /// Of a custom one: an associative function of (left, right), and its identity if it has one.
  std::function<Value(Arguments)> operation{};
  std::function<Value()> identity{};
  /// If given, the same operation as a Call, which carries its name and derivative to gradients.
  std::function<Value(Arguments)> as_call{};

  bool measures_spread() const { return kind == Kind::variance || kind == Kind::deviation; }
};

/// By any of its names: + sum * prod min max & | any all logsumexp mean var std argmin argmax, or a registered one.
std::optional<Reducer> find_reducer(std::string_view name);
std::vector<std::string> reducer_names();

/// A reducer at one type of term. A state is a list of nodes that has the monoid's parts:
///
///     Reduction reduction(reducer, type_of(term), binder.level());
///     ir::Exprs total = graph.parts(graph.fold(reduction.monoid(), extents, reduction.lift(term)));
///     Value result = reduction.finish(init ? reduction.append(reduction.lift(*init), total) : total);
///
/// Sums and products keep the type given: `widen` it first where the rules say so. Weak types become strong.
/// A custom operation is traced here, and the state's type grows until the operation keeps it. One that turns out to be
/// `a + b`, `min(a, b)` or the like becomes that primitive monoid. Any other that has no identity gains a last part,
/// which says whether a state holds a term.
class Reduction {
 public:
  /// `level` is for the monoid's parameters, and lies above every level that a custom operation captures.
  Reduction(const Reducer& reducer, const ValueType& term, unsigned level);

  const ir::Monoid& monoid() const { return monoid_; }
  /// What terms are converted to. Promote an `init` into the term's type beforehand.
  const ValueType& term_type() const { return term_type_; }
  /// False if reducing nothing is an error, as for min, argmax and an operation that was given no identity.
  bool has_identity() const { return has_identity_; }

  /// argmin and argmax need the term's `position`, an int64.
  ir::Exprs lift(const Value& term, ir::Expr position = nullptr) const;
  ir::Exprs identity() const;
  ir::Exprs append(ir::ExprSpan left, ir::ExprSpan right) const;
  /// The result. A mean is divided by `count`, an int64 node, which it alone needs. argmin and argmax give the
  /// position.
  Value finish(ir::ExprSpan state, ir::Expr count = nullptr) const;
  /// The winning term of argmin or argmax.
  Value winner(ir::ExprSpan state) const;

 private:
  void trace_custom(const Reducer& reducer, unsigned level);

  Reducer::Kind kind_;
  ValueType term_type_;
  ir::Monoid monoid_;
  bool has_identity_ = true;
  bool flagged_ = false;
};

}  // namespace ricci::trace
