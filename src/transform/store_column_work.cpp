// A processor runs along a row, so it computes what belongs to a row once, but what belongs to a column again in every
// row. Where that is costly, as a batch norm's square root is, it is stored first.
#include <utility>

#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Exprs;

// A kernel of its own must save this many operations to repay compiling and starting it.
constexpr double least_column_work = 1 << 22;
// As much as a load and a division.
constexpr double least_for_each = 7;
constexpr std::int64_t fewest_rows = 16, most_columns = 1 << 16;

// The greatest parts of a kernel that move along its last axis alone.
Exprs costly_column_values(const ir::Kernel& kernel) {
  const std::uint64_t column = std::uint64_t{1} << (kernel.domain.size() - 1);
  const auto points = static_cast<double>(ir::volume(kernel.domain));
  Exprs values;
  postorder(roots(kernel), [&](Expr node) {
    if ((node->axes & column) == 0) return false;
    if (node->axes != column || !is_float(node->type) || !node->speculatable || node->free_levels > 1 ||
        holds_fold(node))
      return true;
    const double work = ir::operations({kernel.domain, ir::Write{{{nullptr, {}, node}}}});
    if (work >= std::max(least_column_work, least_for_each * points)) values.push_back(node);
    return false;
  });
  return values;
}

}  // namespace

void store_column_work(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const std::int64_t columns = kernel.domain.empty() ? 0 : kernel.domain.back();
    const bool suits = is_plain_write(kernel) && columns > 0 && columns <= most_columns &&
                       ir::volume(kernel.domain) / columns >= fewest_rows;
    std::unordered_map<Expr, Expr> stored;
    ir::Write write;
    for (const Expr value : suits ? costly_column_values(kernel) : Exprs()) {
      const ir::Buffer* const buffer = program.buffer(program.add_temporary(ir::dtype_of(value->type), {columns}));
      ir::Binding alone{0, Exprs(kernel.domain.size())};
      alone.indices.back() = graph.index(0, 0, columns);
      write.assignments.push_back({buffer, {alone.indices.back()}, substitute(graph, value, alone)});
      stored[value] = graph.load(buffer, Exprs{graph.index(0, kernel.domain.size() - 1, columns)});
    }
    if (!stored.empty()) {
      out.push_back({{columns}, std::move(write)});
      rewrite(graph, kernel,
              [&](Expr node, ir::ExprSpan) { return stored.contains(node) ? stored.at(node) : nullptr; });
    }
    out.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform
