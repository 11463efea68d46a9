// Reverse mode within one kernel: from the adjoints of its values to what each load is owed.
//
// Entering a fold appends its indices to the domain, so every expression is in one kernel's indices. Totals and their
// adjoints are stored only if they are no larger than the program's own arrays. Anything larger, such as the inner
// sum of an all-pairs term, is computed again where it is needed.
#pragma once

#include <unordered_set>

#include "transform/grad/masks.hpp"
#include "transform/grad/slopes.hpp"
#include "transform/grad/transpose.hpp"

namespace ricci::transform::grad {

class Pullback {
 public:
  /// The slot and part whose adjoint a load or scalar adds to, if it has one.
  using Owner = FunctionRef<std::optional<std::pair<std::uint32_t, int>>(Expr leaf)>;
  /// Stores a fold, given the domain, and gives the loads of its parts.
  using StoreFold = FunctionRef<Exprs(Expr fold, const Extents& domain)>;

  /// `budget` is the most elements that may be stored for one value.
  Pullback(const Builder& out, Slopes& slopes, std::int64_t budget, Owner owner, StoreFold store_fold)
      : masks(out.graph),
        out_(out),
        graph_(out.graph),
        slopes_(slopes),
        budget_(budget),
        owner_(owner),
        store_fold_(store_fold) {}

  /// `always` says that the values are evaluated at every point.
  void run(const Extents& domain, ExprSpan values, const Adjoints& adjoints, bool always);

  Masks masks;
  std::vector<Contribution> contributions;

 private:
  class Scope;

  bool is_active(Expr node);
  bool fits(const Extents& domain, std::uint64_t axes) const { return ir::volume(restricted(domain, axes)) <= budget_; }
  void find_certain_folds(ExprSpan roots);
  bool can_store(Expr node, const Extents& domain) const;
  /// The same values, reading stored folds.
  Exprs with_stored_folds(ExprSpan values, const Extents& domain);
  /// The same values, stored if they fit and are worth it. They must be safe to evaluate at every point.
  Exprs stored_if_small(ExprSpan values, const Extents& domain);

  // In folds.cpp.
  /// The adjoints of a node's parts, summed over the axes that it does not use. They hold under `mask`.
  struct Total {
    Extents domain;
    Exprs adjoints;
    Expr mask;
    bool is_steep;
  };
  void enter(const Extents& domain, Expr fold, const Adjoints& adjoints);
  /// Pulls back through values that the points along some axes of the domain share, once for all of those points.
  void enter_shared(const Extents& domain, std::span<const std::pair<Expr, Adjoint>> values);
  Total gather_adjoints(const Extents& domain, Expr node, const Adjoints& adjoints);
  void enter_winner(Expr fold, const Total& total);
  void enter_custom(Expr fold, const Total& total, const Extents& domain, const Exprs& term);
  Exprs terms_beside(Expr fold, const Total& total, const Extents& domain, const Exprs& term, bool before);

  // In loops.cpp.
  /// Whether a while loop reads an array that has an adjoint, at subscripts that change from pass to pass.
  bool reads_by_pass(Expr loop);
  void enter_loop(const Extents& domain, Expr loop, const Adjoints& adjoints);
  /// Pulls a total back through a function of `inputs`, which are the first parameters of level 0, where they have the
  /// values `at`. Nothing else in it moves.
  Adjoints adjoints_of_inputs(Expr function, ExprSpan inputs, ExprSpan at, const Total& total, Expr mask);

  const Builder& out_;
  ir::Graph& graph_;
  Slopes& slopes_;
  std::int64_t budget_;
  Owner owner_;
  StoreFold store_fold_;
  std::unordered_map<Expr, bool> active_;
  /// The folds that the kernel evaluates at every point.
  std::unordered_set<Expr> certain_;
  std::unordered_map<Expr, Expr> stored_;
};

}  // namespace ricci::transform::grad
