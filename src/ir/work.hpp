// What a whole kernel costs, once each fold that many of its points share is computed once for them.
#pragma once

#include "ir/cost.hpp"
#include "ir/program.hpp"

namespace ricci::ir {

/// Roughly how many simple operations one evaluation of a node takes, less its operands.
double weight(const Node& node);

/// Roughly how often each node is evaluated.
std::unordered_map<Expr, double> evaluations(const Kernel& kernel);

/// Roughly how many simple operations that takes.
double operations(const Kernel& kernel);

/// The size of all the arrays that it reads or writes.
double bytes_touched(const Kernel& kernel);

/// How far an access moves, in elements, for one step of an index.
std::int64_t stride_along(const Buffer& buffer, ExprSpan subscripts, unsigned level, std::size_t position);

}  // namespace ricci::ir
