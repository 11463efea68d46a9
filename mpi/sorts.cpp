// The Splitter's part for Sorts. Each rank sorts its share of the rows. If it is the rows that are cut across, each
// rank finds its own first or last few points, and a second Sort chooses among those.
#include "base/fail.hpp"
#include "ir/order.hpp"
#include "splitter.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;

void Splitter::sort(const ir::Kernel& kernel) {
  const std::size_t rows = row_extents(kernel).size();
  const Exprs loads = store_.split_loads(sink_term(kernel));
  const std::optional<Split> by_rows =
      choose(loads, [&](Expr index) { return is_kernel_index(index) && index->position < rows; });
  const std::optional<Split> across =
      choose(loads, [&](Expr index) { return is_kernel_index(index) && index->position >= rows; });
  const bool all_pairs = by_rows && across && !uses_axis(across->load, by_rows->index);
  if (!has_effect(kernel)) return;
  across && !all_pairs ? select_across(kernel, *across) : sort_rows(kernel);
}

void Splitter::sort_rows(const ir::Kernel& kernel) {
  const std::size_t rows = row_extents(kernel).size();
  const Placement place = placement(kernel);
  const bool is_shared = place.subscript != nullptr;
  if (is_shared && (place.subscript->op != ir::Op::index || place.subscript->position >= rows))
    fail(ErrorKind::shape,
         "the program cannot be split: a sort's result is split along the sorted axis; split another");
  for (const ir::Assignment& write : *ir::assignments(kernel)) {
    if (store_.holds(write.buffer->slot)) continue;
    const auto axis =
        static_cast<std::size_t>(std::ranges::find(write.subscripts, place.subscript) - write.subscripts.begin());
    store_.allocate(write.buffer->slot, is_shared ? std::optional(Partition{axis, place.cuts}) : std::nullopt);
  }
  if (!is_shared) return store_.run({kernel});
  store_.run(pieces(kernel, place.subscript->position, share_of(place.cuts, group_.rank())));
}

void Splitter::select_across(const ir::Kernel& kernel, const Split& split) {
  const auto& sink = std::get<ir::Sort>(kernel.sink);
  const std::int64_t length = ir::volume(folded_extents(kernel));
  const std::int64_t k = std::min(sink.first + sink.count, length - sink.first);
  const bool wants_least = k == sink.first + sink.count;
  if (sink.less != nullptr || (k > length / 2 && length > 1)) {
    fail(ErrorKind::shape,
         "the program cannot be split: it sorts along axis {} of an array, which is the split axis, and there only "
         "ranks "
         "in the first or the last half can be found, with no comparator; split another axis",
         *store_.at(split.load->buffer->slot).axis());
  }
  const auto points_of = [&](std::size_t rank) {
    return length / split.cuts.back() * share_of(split.cuts, rank).size();
  };
  Shape cuts{0};
  for (std::size_t rank = 0; rank < group_.size(); ++rank) cuts.push_back(cuts.back() + std::min(k, points_of(rank)));

  // A point is its keys and then its position.
  std::vector<ir::Type> types;
  for (const Expr key : sink.keys) types.push_back(key->type);
  types.push_back(ir::Type::int64);
  const auto in_each_row = [&](std::int64_t count) {
    Shape shape = row_extents(kernel);
    shape.push_back(count);
    return shape;
  };
  const auto store_points = [&](const Buffers& buffers, Expr place, const Exprs& point) {
    Exprs subscripts = graph_.indices(0, row_extents(kernel));
    subscripts.push_back(place);
    std::vector<ir::Assignment> writes;
    for (std::size_t part = 0; part < buffers.size(); ++part)
      writes.push_back({buffers[part], subscripts, point[part]});
    return writes;
  };

  const Buffers candidates = new_buffers(types, in_each_row(cuts.back()));
  for (const ir::Buffer* buffer : candidates) store_.allocate(buffer->slot, Partition{buffer->shape.size() - 1, cuts});
  const Share own = share_of(cuts, group_.rank());
  Exprs point = key_parameters(graph_, sink.keys);
  point.push_back(position_in_row(graph_, kernel));
  const ir::Kernel local{
      kernel.domain,
      ir::Sort{sink.folded, sink.keys, wants_least ? 0 : points_of(group_.rank()) - own.size(), own.size(),
               store_points(candidates, graph_.add(rank_parameter(graph_), graph_.size(own.first)), point)}};
  store_.run(own.size() > 0 ? Kernels{narrowed(local, split.index->position, share_of(split.cuts, group_.rank()))}
                            : Kernels());

  const Buffers chosen = new_buffers(types, in_each_row(sink.count));
  const Exprs keys = loads_of(candidates);
  sort_rows(
      {in_each_row(cuts.back()), ir::Sort{1, keys, sink.first - (wants_least ? 0 : length - cuts.back()), sink.count,
                                          store_points(chosen, rank_parameter(graph_), key_parameters(graph_, keys))}});
  const Exprs found = loads_of(chosen);
  const ir::Ranked ranked{known_below(graph_, found.back(), length), {found.begin(), found.end() - 1}};
  const Shape domain = in_each_row(sink.count);
  run_kernel({domain, ir::Write{assignments_for(graph_, kernel, graph_.indices(0, domain).back(), ranked)}});
}

}  // namespace ricci::mpi
