// Branches. Loops are detail::trace_while and detail::trace_for, in ricci/control.hpp.
#pragma once

#include <ricci/control.hpp>

#include "frontend/trace/types.hpp"

namespace ricci::trace {

inline constexpr std::size_t max_paths = 4096, max_decisions = 100'000, max_nodes = 1'000'000;

struct Explored {
  Value result;
  /// False where a path has thrown, and evaluating it then reports the exception. Null if no path throws.
  ir::Expr unthrown = nullptr;
};

/// Runs a user's function once for each way through its native branches, and merges the results, and the stores, into
/// Ifs. Values made inside it may leave only as its result. Every call of a user's function goes through here.
///
/// `given` is what the function is handed. If every path throws, the result is `stand_in`; with none, the exception
/// passes to the caller.
Explored explore(FunctionRef<Value()> function, Arguments given, const Value* stand_in = nullptr);
/// The same, with the check for a `throw` made part of the result.
Value replay(FunctionRef<Value()> function, Arguments given, const Value* stand_in = nullptr);
inline Value replay_on(Body function, Arguments arguments) {
  return replay([&] { return function(arguments); }, arguments);
}

/// Goes on as if `condition` held. Where it does not, the running function ends here, as it would at a `throw`, with
/// `failure`: see exceptions.hpp.
void require_on_path(ir::Expr condition, ir::Expr failure);

/// `condition ? a() : b()`, promoted. Both are recorded, once; the device evaluates only one, with its stores.
Value if_else(const Value& condition, FunctionRef<Value()> a, FunctionRef<Value()> b);

}  // namespace ricci::trace
