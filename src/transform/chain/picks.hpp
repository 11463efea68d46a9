// Single elements of a matrix of products, as a loss reads its targets' logits, and their gradients.
#pragma once

#include <optional>

#include "transform/builder/builder.hpp"

namespace ricci::transform::chain {

/// In a gradient, each is a comparison at all the row's elements.
inline constexpr std::int64_t most_picks_from_a_row = 16;

/// A subscript that can be evaluated anywhere, and is the same where its checks pass; null if there is none.
ir::Expr unchecked(ir::Graph& graph, ir::Expr subscript, std::int64_t extent);

/// Whether a read at each point of a domain takes few of a definition's elements, and no block of them.
bool reads_single_products(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts,
                           const builder::Extents& domain);

/// Sums over products that each give what such a read does, the cheapest first. They make none of its checks.
ir::Exprs picking_folds(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts,
                        const builder::Extents& domain);

/// Takes out of the term of a sum over `index` what `spread_picks` adds at one value of it, and gives the total of
/// that. Null if there is none.
ir::Expr take_out_picks(ir::Program& program, ir::Expr& term, ir::Expr index);

/// The axis along which data or a diagonal picks a few elements from each row of a large array, if these subscripts do
/// so.
std::optional<std::size_t> picked_axis(const Shape& shape, ir::ExprSpan subscripts, const builder::Extents& domain);

/// Has each sum that is scattered to such elements of a temporary add to all of them instead, and mostly add 0. The
/// temporary is then a formula, which need not be stored.
void spread_picks(ir::Program& program, std::vector<ir::Kernel>& kernels);

}  // namespace ricci::transform::chain
