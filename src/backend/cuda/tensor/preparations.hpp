// Kernels that run before a chain's own, and the arrays that they leave for it.
#pragma once

#include "backend/cuda/schedules/problem.hpp"
#include "schedule/patterns/chain.hpp"

namespace ricci::backend::cuda {

using schedule::Chain;

struct Preparations {
  explicit Preparations(const Problem& problem);

  /// A new row-major array over these groups of axes. The last group's lines are padded to a multiple of `padding`.
  ir::Assignment assign_array(const Chain& chain, std::initializer_list<Axes> groups, int padding, ir::Expr value);
  /// Adds a kernel that moves over these axes alone.
  void add(const Chain& chain, const Axes& axes, ir::Sink sink);
  /// Adds one that reduces over `folded` for each point of `kept`, and gives what it stores: `finish` of the total.
  ir::Expr add_reduction(const Chain& chain, ir::Prim reducer, const Axes& kept, const Axes& folded, ir::Expr term,
                         ir::Expr finish);

  /// The slots of the kernel's program, and after them those that the preparations write.
  std::shared_ptr<ir::Program> program;
  std::vector<ir::Kernel> kernels;
  double bytes = 0;
};

std::unique_ptr<Executable> after_preparations(const Problem& problem, const Preparations& preparations,
                                               std::unique_ptr<Executable> main);

}  // namespace ricci::backend::cuda
