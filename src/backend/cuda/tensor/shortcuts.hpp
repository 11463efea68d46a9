// Cheaper forms of a chain's formula, which tiles evaluate at every point.
#pragma once

#include "backend/cuda/tensor/operands.hpp"

namespace ricci::backend::cuda {

bool is_exponential(ir::Expr node);

/// Computes in float32 the biases that are made of indices.
ir::Exprs with_single_biases(ir::Graph& graph, ir::ExprSpan roots);

/// A weight with its exponential taken out of its terms, and what belongs to a row or a column multiplied first.
ir::Expr regrouped(ir::Graph& graph, const Chain& chain, ir::Expr weight, bool may_be_rough);

/// Takes out branches, and calls too if it `may_be_rough`. `exponent` is a stabilised term's peak, or null.
ir::Exprs straightened(ir::Graph& graph, ir::ExprSpan roots, ir::ExprSpan weights, ir::Expr exponent,
                       bool may_be_rough);

}  // namespace ricci::backend::cuda
