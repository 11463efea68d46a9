// Functions with more paths than can be run one by one: see docs/functions.md.
#pragma once

#include <ricci/detail/pack.hpp>

namespace ricci {

/// Promises that the branches of the running function, and of all that it calls, change nothing but Values and arrays'
/// elements. Its paths then merge however many they are. On the host it does nothing.
void assume_paths_merge();

namespace detail {

/// Whether the function of another language that is about to run has so many paths that its binding should hand each
/// statement that branches to `trace_statement`. A `ri::Error` from that run has it traced whole again.
bool wants_statements();
/// Runs `statement`, which takes no arguments, once for each of its own paths, and gives the choice among the results.
Value trace_statement(Body statement);

}  // namespace detail
}  // namespace ricci
