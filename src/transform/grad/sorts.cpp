#include "transform/grad/sorts.hpp"

#include <algorithm>

#include "ir/order.hpp"
#include "transform/builder/builder.hpp"
#include "transform/passes.hpp"

namespace ricci::transform::grad {

void gather_sorted_points(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    auto* const sort = std::get_if<ir::Sort>(&kernel.sink);
    if (sort == nullptr || std::ranges::none_of(buffers_written(kernel), ir::is_float, &ir::Buffer::type))
      return out.push_back(std::move(kernel));
    std::vector<std::int64_t> domain = row_extents(kernel);
    domain.push_back(sort->count);
    const std::int64_t length = ir::volume(folded_extents(kernel));
    const ir::Buffer* const positions =
        program.buffer(program.add_temporary(length >> 31 == 0 ? int32 : int64, domain));
    ir::Exprs place = graph.indices(0, domain);
    const ir::Expr position = known_below(graph, graph.load(positions, place), length);
    ir::Write gather{assignments_for(graph, kernel, place.back(), {position, keys_at(graph, kernel, position)})};

    place.back() = rank_parameter(graph);
    sort->assignments = {{positions, place, graph.cast(position_in_row(graph, kernel), positions->type)}};
    const builder::Builder builder(program, out);
    builder.add(std::move(kernel));
    builder.add({domain, std::move(gather)});
  });
}

std::vector<ir::Assignment> writes_of_sort(ir::Graph& graph, const ir::Kernel& kernel) {
  const auto& sort = std::get<ir::Sort>(kernel.sink);
  const ir::Expr position = position_in_row(graph, kernel);
  std::vector<ir::Assignment> writes = assignments_for(graph, kernel, position, {nullptr, sort.keys});
  if (sort.count < ir::volume(folded_extents(kernel))) {
    for (ir::Assignment& one : writes) one.mask = graph.lt(position, graph.size(sort.count));
  }
  return writes;
}

}  // namespace ricci::transform::grad
