// From a ragged kernel's indices to the numbers of its points, and back.
#pragma once

#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {

/// The first `count` indices of a kernel, in a row.
Exprs in_row(ir::Graph& graph, const Rows& rows, std::size_t count, Expr row);

/// A kernel's indices in those of one over its points and then its further axes. `table` has each point's row.
Exprs at_point(ir::Graph& graph, const RaggedKernel& ragged, const Rows& rows, const ir::Segments& segments,
               const ir::Buffer* table);

/// Undoes `at_point`, for a kernel that has come to read stored values. Its rows end where the room for points does.
RaggedKernel back_in_rows(ir::Graph& graph, ir::Kernel flat, const RaggedKernel& ragged, const Exprs& images,
                          const ir::Segments& segments);

}  // namespace ricci::transform::ragged
