// Named results that their readers may compute for themselves.
#pragma once

#include <map>

#include "transform/passes.hpp"

namespace ricci::transform::chain {

/// A reader is sparse if it needs at most one product in this many.
inline constexpr std::int64_t sparse_reads = 16;

using Definitions = std::map<const ir::Buffer*, ir::Assignment>;

/// Whether a kernel alone writes the whole of some temporaries, from memory that stays as it is before kernel `until`.
bool defines_temporaries(const ir::Program& program, std::size_t position, std::size_t until = SIZE_MAX);
/// The same for a formula of products that are as many as its elements.
bool defines_products(const ir::Program& program, std::size_t position, std::size_t until = SIZE_MAX);

void add_definitions(Definitions& definitions, const ir::Kernel& kernel);
ir::Expr value_at(ir::Graph& graph, const ir::Assignment& definition, ir::ExprSpan subscripts);
/// Puts the definitions in place of their loads.
void read_through(ir::Graph& graph, ir::Kernel& kernel, const Definitions& definitions);

/// Lets a few reads of many named products compute their own, unless they pick from each row. It comes before
/// differentiation, where they would otherwise scatter into a gradient as large as all the products.
void recompute_sparse_reads(ir::Program& program);

}  // namespace ricci::transform::chain
