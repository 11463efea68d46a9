// The Splitter's part for the sinks that order their points: scans, and those that every rank runs whole.
#include <algorithm>

#include "base/fail.hpp"
#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "reach.hpp"
#include "splitter.hpp"
#include "transform/scans/linearity.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;

// Each rank scans its share into an array of states, from which a Write makes the assignments. One rank takes all the
// steps of a recurrence, since totals would not show where its infinities fall.
void Splitter::scan(const ir::Kernel& kernel) {
  const auto& sink = std::get<ir::Scan>(kernel.sink);
  const std::size_t rows = kernel.domain.size() - sink.folded;
  const Exprs indices = graph_.indices(0, kernel.domain), step = transform::spelt_step(sink);
  const bool is_whole = ir::composes_float_steps(sink.monoid);
  const auto keeps_order = [&](Expr index) {
    return is_kernel_index(index) && index->position < rows + (is_whole ? 0 : 1);
  };
  Shape cuts = even_cuts(kernel.domain[0], group_.size());
  if (rows == 0 && is_whole) std::fill(cuts.begin() + 1, cuts.end(), kernel.domain[0]);
  const Split split = choose(store_.split_loads(sink.term), keeps_order).value_or(Split{indices[0], cuts});
  const std::size_t axis = split.index->position;
  const Share own = share_of(split.cuts, group_.rank());

  const Exprs kept = step.empty() ? graph_.parameters(0, sink.monoid.identity->parts) : step;
  const Buffers states = new_buffers(graph_.tuple(kept)->parts, kernel.domain);
  for (const ir::Buffer* part : states) store_.allocate(part->slot, Partition{axis, split.cuts});
  const Exprs values =
      axis == rows && !is_whole ? ir::combine(graph_, sink.monoid, earlier_ranks_total(kernel, own), kept) : kept;
  const ir::Kernel local{kernel.domain,
                         ir::Scan{sink.folded, sink.monoid, sink.term, *ir::assignments(assign(states, values))}};
  store_.run(own.size() > 0 ? Kernels{narrowed(local, axis, own)} : Kernels());

  const Exprs stored = loads_of(states);
  ir::Kernel write{kernel.domain, ir::Write{sink.assignments}};
  ir::rewrite(graph_, write, [&](Expr node, ir::ExprSpan) -> Expr {
    const auto part = std::ranges::find(kept, node);
    return part != kept.end() ? stored[static_cast<std::size_t>(part - kept.begin())] : nullptr;
  });
  run_kernel(std::move(write));
}

// For each row of a scan, the fold of the terms that the ranks before this one hold.
Exprs Splitter::earlier_ranks_total(const ir::Kernel& kernel, Share own) {
  const auto& sink = std::get<ir::Scan>(kernel.sink);
  const std::size_t rows = kernel.domain.size() - sink.folded;
  const ir::Monoid monoid = ir::at_level(graph_, sink.monoid, 1);
  const auto rank = static_cast<std::int64_t>(group_.rank());
  Shape shape = std::span(kernel.domain).first(rows);
  shape.push_back(static_cast<std::int64_t>(group_.size()));
  const Partition by_rank = group_.evenly(shape, rows);
  const auto write_own = [&](const Buffers& states, ir::ExprSpan values) {
    store_.run({narrowed(assign(states, values), rows, {rank, rank + 1})});
  };

  const Buffers totals = make_states(monoid, shape, by_rank), offsets = make_states(monoid, shape, by_rank);
  Exprs at = graph_.indices(0, kernel.domain), extents;
  for (std::size_t axis = rows; axis < at.size(); ++axis) {
    at[axis] = graph_.index(1, extents.size(), kernel.domain[axis]);
    extents.push_back(graph_.size(kernel.domain[axis]));
  }
  const Expr whole = graph_.fold(monoid, extents, ir::substitute(graph_, sink.term, {0, at}));
  write_own(totals, graph_.parts(own.size() > 0 ? narrowed(whole, 0, own) : monoid.identity));

  at.resize(rows + 1);
  const auto loads_at = [&](const Buffers& states, Expr member) {
    at.back() = member;
    Exprs loads;
    for (const ir::Buffer* part : states) loads.push_back(graph_.load(part, at));
    return loads;
  };
  const Expr earlier = rank > 0
                           ? graph_.fold(monoid, Exprs{graph_.size(rank)}, loads_at(totals, graph_.index(1, 0, rank)))
                           : monoid.identity;
  write_own(offsets, graph_.parts(earlier));
  return loads_at(offsets, graph_.size(rank));
}

void Splitter::run_whole(const ir::Kernel& kernel) {
  for (const ir::Buffer* target : ir::buffers_written(kernel)) {
    if (store_.is_split(target->slot)) internal_error("a sort or a selection writes to an array that is split");
    if (!store_.holds(target->slot)) store_.allocate(target->slot);
  }
  store_.run({kernel});
}

}  // namespace ricci::mpi
