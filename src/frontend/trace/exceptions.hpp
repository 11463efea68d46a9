// A `throw` on a traced path, as a check at run time.
#pragma once

#include "frontend/trace/types.hpp"

namespace ricci::trace {

/// A boolean node that is false, and reports this message when it is evaluated.
ir::Expr failure(Context& context, ErrorKind kind, const std::string& message);
/// Inside a handler: the failure for the exception. Null if that says that tracing itself has failed.
ir::Expr check_for_current_exception(Context& context);

/// `first && second`, where null stands for true.
ir::Expr both_unthrown(ir::Graph& graph, ir::Expr first, ir::Expr second);
/// Each node, evaluated only after `unthrown` and if it holds; otherwise 0.
void guard(ir::Graph& graph, ir::Expr unthrown, std::span<ir::Expr> nodes);
/// The same for a Value. If that holds no number, the context's token takes the check.
Value guarded(const Value& result, ir::Expr unthrown);
/// Gives the result of a loop or call. The function around it, if any, makes the check whether or not it uses the
/// result. One that `prints` is evaluated in that function's outermost block, so that it is not evaluated twice.
Value pass_on_exception(const Value& result, ir::Expr unthrown, bool prints = false);

}  // namespace ricci::trace
