#pragma once

#include <map>

#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {

/// Values that belong to a point of a ragged range, stored so that neither the features beside it nor the several
/// scatters of a gradient compute them again.
class PointValues {
 public:
  /// The kernel's first axis counts points, and those that `exists` rules out are not yet masked.
  void store_for(const Builder& out, ir::Kernel& kernel, Expr exists);
  void forget(FunctionRef<bool(Expr)> is_stale);

 private:
  void store(const Builder& out, ir::Kernel& kernel, Expr exists, FunctionRef<bool(Expr)> is_chosen);

  /// What stands for each value.
  std::map<Expr, Expr> stored_;
};

}  // namespace ricci::transform::ragged
