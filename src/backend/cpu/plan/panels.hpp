// The parts of a kernel that are worth computing ahead of the loops that use them.
#pragma once

#include "ir/program.hpp"

namespace ricci::backend::cpu {

/// An operand, with whatever is computed from it alone, to be packed in the order in which a tile reads it.
struct Panel {
  ir::Expr value = nullptr;
  /// The inner fold whose indices it uses, if any.
  ir::Expr fold = nullptr;
};

/// The greatest expressions under `roots` that read memory, use axis `along`, use none of the axes `reuse`, and are
/// safe to evaluate anywhere.
std::vector<Panel> find_panels(ir::ExprSpan roots, std::size_t along, std::uint64_t reuse);

/// The greatest expressions under `roots` that hold a fold, do not use axis `column`, and are always evaluated.
ir::Exprs find_row_work(ir::ExprSpan roots, std::size_t column);

/// What a kernel evaluates at every point: a fold's term, or else all of it.
ir::Exprs hot_roots(const ir::Kernel& kernel);

}  // namespace ricci::backend::cpu
