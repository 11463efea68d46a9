// Shares out a program's kernels, one after another. Every rank makes the same choices, from shapes alone.
#pragma once

#include "store.hpp"

namespace ricci::mpi {

/// Its parts are in splitter.cpp and reductions.cpp.
class Splitter {
 public:
  Splitter(const Group& group, ir::Program& program, Store& store)
      : group_(group), program_(program), graph_(*program.graph), store_(store) {}

  /// The store must hold the inputs. Afterwards it holds the outputs too.
  void run();

 private:
  /// An index of a kernel or a fold, and each rank's share of it.
  struct Split {
    ir::Expr index;
    Shape cuts;
    /// The greatest operand that is split along it, if any.
    ir::Expr load;
  };
  /// One buffer for each part of a monoid's state.
  using States = std::vector<const ir::Buffer*>;

  void run_kernel(ir::Kernel kernel);
  void run_step(ir::Kernel kernel, std::int64_t step);
  void write(const ir::Kernel& kernel);
  void scatter(ir::Kernel kernel);
  bool hoist_a_fold(ir::Kernel& kernel);
  bool unnest(ir::Kernel& kernel, ir::Expr fold, const ir::Exprs& loads);
  ir::Exprs fold_across(ir::Expr fold, const Shape& domain, const Split& outer, const std::optional<Split>& ring);

  std::optional<Split> choose(const ir::Exprs& loads, FunctionRef<bool(ir::Expr)> allowed) const;
  std::vector<Share> cut_at_owners(ir::ExprSpan roots, ir::Expr index, Share share) const;
  ir::Kernel narrowed(ir::Kernel kernel, std::size_t axis, Share share) const;
  ir::Expr narrowed(ir::Expr fold, std::size_t position, Share share) const;
  std::vector<ir::Kernel> pieces(const ir::Kernel& kernel, std::size_t axis, Share share) const;

  States make_states(const ir::Monoid& monoid, const Shape& shape, const std::optional<Partition>& partition = {});
  ir::Exprs loads_of(const States& states) const;
  ir::Kernel assign(const States& states, ir::ExprSpan values) const;
  ir::Kernel absorb(const States& states, const ir::Monoid& monoid, ir::ExprSpan later) const;
  void merge(const States& states, const ir::Monoid& monoid);

  const Group& group_;
  ir::Program& program_;
  ir::Graph& graph_;
  Store& store_;
  /// With no split operand to follow, work is shared along first axes: whole reductions, and the arrays in `fresh_`.
  bool spreads_ = true;
  /// For each slot, whether just one kernel writes it.
  std::vector<bool> fresh_;
};

}  // namespace ricci::mpi
