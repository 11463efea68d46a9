#pragma once

#include <unordered_map>

#include "ir/node.hpp"

namespace ricci::ir {

/// How many terms a fold has; a guess where that is not known.
double trip_count(Expr fold);

/// Roughly how often each node is evaluated when `roots` are evaluated once, with invariants out of their loops.
std::unordered_map<Expr, double> evaluation_counts(ExprSpan roots);

/// Roughly how many simple operations that takes.
double operation_count(ExprSpan roots);

}  // namespace ricci::ir
