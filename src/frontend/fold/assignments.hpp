// Most loop bodies only write their own elements. Said as assignments, they get the schedules that the notation gets.
#pragma once

#include <optional>

#include "ir/program.hpp"

namespace ricci::fold {

/// What the stores that lead to the token `effects` do, if their order cannot matter and no two points share an
/// element.
std::optional<std::vector<ir::Assignment>> as_assignments(ir::Program& program, std::span<const std::int64_t> domain,
                                                          ir::Expr effects);

}  // namespace ricci::fold
