// Most loop bodies only write their own elements. Said as assignments, they get the schedules that the notation gets.
#pragma once

#include <optional>

#include "ir/program.hpp"

namespace ricci::fold {

/// What the stores that lead to the token `effects` do, if their order cannot matter and no two points share an
/// element. `terms`, if given, are evaluated among the stores, and are rewritten to be evaluated before them all.
std::optional<std::vector<ir::Assignment>> as_assignments(ir::Program& program, std::span<const std::int64_t> domain,
                                                          ir::Expr effects, ir::Exprs* terms = nullptr);

}  // namespace ricci::fold
