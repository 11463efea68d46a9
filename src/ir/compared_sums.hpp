// A float sum that is computed in two places may be grouped in two ways. That is mere rounding, until the two values
// meet: then `D[i,j] == min[j](D[i,j])` holds nowhere, and `sqrt(max[j](D[i,j]) - D[i,j])` is NaN. Passes that would
// compute a sum again ask here whether the program can tell.
#pragma once

#include <unordered_set>

#include "ir/program.hpp"

namespace ricci::ir {

class ComparedSums {
 public:
  explicit ComparedSums(const Program& program);

  /// Whether an expression of that program holds such a sum, or another fold whose grouping matters.
  bool any_in(ExprSpan values) const;

 private:
  std::unordered_set<Expr> folds_;
};

/// False for a load that picks a few elements, as `S[i,l[i]]` and `S[i,i]` do, which no tile would compute.
bool reads_whole_axes(Expr load);

/// The value with those folds as loops, whose terms no back end regroups. They run many times slower.
Expr in_fixed_order(Graph& graph, Expr value);

}  // namespace ricci::ir
