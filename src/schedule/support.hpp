// The range of an index that a mask amounts to, as expressions of the indices around it.
#pragma once

#include <optional>

#include "schedule/bounds.hpp"

namespace ricci::schedule {

struct Support {
  /// Neither fails nor reads out of bounds unless the masked values would.
  ir::Expr first, end;
  /// What is known between them.
  std::vector<Literal> implied{};
};

/// The range of `index` outside which `values` are `nothing`, one for one; none if no comparison bounds it. Its ends
/// use neither the index nor those after it at its level, and lie within its extent unless the range is empty.
std::optional<Support> support_of(ir::Graph& graph, ir::ExprSpan values, ir::ExprSpan nothing, ir::Expr index);

/// `values` as they are within the support.
ir::Exprs within(ir::Graph& graph, const Support& support, ir::ExprSpan values);

}  // namespace ricci::schedule
