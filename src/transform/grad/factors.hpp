// A sum whose terms are scaled by another reduction's result must wait for that reduction. With the scale outside it,
// the two can share a pass: the backward softmax finds Σ e and Σ cotangent × e from one evaluation of e.
#pragma once

#include "transform/grad/stream.hpp"

namespace ricci::transform::grad {

/// `rest` times each of `factors`.
struct Factored {
  Expr rest;
  Exprs factors{};
};

/// Takes out of a term at level 1 the factors that are the same for every term and come from earlier kernels.
Factored factor_out(const ir::Program& program, Expr term);

/// One factor at a time, since their product may overflow.
Expr scaled(ir::Graph& graph, Expr total, ExprSpan factors);

}  // namespace ricci::transform::grad
