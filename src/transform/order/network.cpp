// Batcher's odd-even merge sort, on a row's entries. What no wanted rank depends on is never reached from the roots,
// so a median costs less than a whole sort.
#include <algorithm>

#include "ir/cost.hpp"
#include "schedule/sort_entries.hpp"
#include "transform/order/order.hpp"

namespace ricci::transform::order {
namespace {

// Enough for the median of 9 × 9. With many results, a back end's own sort is nearly as fast and compiles sooner.
constexpr double most_network_operations = 3000, most_for_many_ranks = 1200;

void exchange_entries(ir::Graph& graph, Exprs& low, Exprs& high) {
  const Expr swaps = keys_precede(graph, high, low);
  for (std::size_t k = 0; k < low.size(); ++k) {
    const Expr a = low[k], b = high[k];
    low[k] = k == 0 ? graph.prim(ir::Prim::min, {a, b}) : graph.where(swaps, b, a);
    high[k] = k == 0 ? graph.prim(ir::Prim::max, {a, b}) : graph.where(swaps, a, b);
  }
}

void sort_by_network(ir::Graph& graph, std::vector<Exprs>& entries) {
  const std::size_t count = entries.size();
  for (std::size_t run = 1; run < count; run *= 2) {
    for (std::size_t gap = run; gap > 0; gap /= 2) {
      for (std::size_t low = gap % run; low + gap < count; ++low) {
        const bool is_lower = (low - gap % run) / gap % 2 == 0;
        if (is_lower && low / (2 * run) == (low + gap) / (2 * run))
          exchange_entries(graph, entries[low], entries[low + gap]);
      }
    }
  }
}

}  // namespace

std::optional<ir::Kernel> as_network(ir::Graph& graph, const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  const Extents extents = folded_extents(kernel);
  if (ir::volume(extents) == 1) {
    const Expr first = graph.integer(0);
    return ir::Kernel{row_extents(kernel),
                      ir::Write{assignments_for(graph, kernel, first, {first, keys_at(graph, kernel, first)})}};
  }
  const schedule::SortEntries format(graph, kernel, {});
  const Exprs entry = format.encode();
  std::vector<Exprs> entries;
  for (std::int64_t position = 0; position < ir::volume(extents); ++position) {
    Exprs indices(kernel.domain.size() - sort.folded);
    for (const Expr index : indices_at(graph, extents, graph.integer(position)))
      indices.push_back(graph.integer(index->integer()));
    entries.push_back(ir::substitute(graph, entry, {0, indices}));
  }
  sort_by_network(graph, entries);
  ir::Write write;
  for (std::int64_t rank = 0; rank < sort.count; ++rank) {
    const ir::Ranked point = format.decode(entries[static_cast<std::size_t>(sort.first + rank)]);
    std::ranges::move(assignments_for(graph, kernel, graph.integer(rank), point),
                      std::back_inserter(write.assignments));
  }
  if (ir::operation_count(roots_of(write.assignments)) >
      (sort.count > 2 ? most_for_many_ranks : most_network_operations))
    return std::nullopt;
  return ir::Kernel{row_extents(kernel), std::move(write)};
}

}  // namespace ricci::transform::order
