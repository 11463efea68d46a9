// The Splitter's part for a reducer's states: each rank makes its own, and they are merged in rank order.
#include "ir/rewrite.hpp"
#include "reach.hpp"
#include "splitter.hpp"
#include "transfer.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;

// A rank keeps its share of `outer`, an index of the kernel or of the fold, while the blocks of `ring` go by.
Expr Splitter::fold_across(const ir::Kernel& kernel, Expr fold, const Split& outer, const std::optional<Split>& ring) {
  // The states have extent 1 along the axes that the fold does not use.
  Shape shape = kernel.domain;
  Exprs at = graph_.indices(0, shape);
  for (Expr& index : at) {
    if (uses_axis(fold, index)) continue;
    shape[index->position] = 1;
    index = graph_.integer(0);
  }
  const ir::Monoid monoid = ir::monoid_of(fold);
  Buffers totals;
  if (is_kernel_index(outer.index)) {
    totals = make_states(monoid, shape, Partition{outer.index->position, outer.cuts});
    fold_into(totals, fold, outer, ring);
  } else if (const std::optional<Partition> bands = ring ? std::nullopt : bands_of(shape, kernel)) {
    const auto first_long = std::ranges::find_if(shape, [](std::int64_t extent) { return extent > 1; }) - shape.begin();
    totals = make_states(monoid, shape, group_.evenly(shape, static_cast<std::size_t>(first_long)));
    merge_into(totals, monoid, bands, [&](const Buffers& states, Share band) {
      fold_into(states, ir::substitute(graph_, fold, narrowing(graph_, 0, bands->axis, band)), outer, {});
    });
  } else {
    totals = make_states(monoid, shape);
    fold_into(totals, fold, outer, ring);
    merge(totals, monoid);
  }
  Exprs parts;
  for (const ir::Buffer* part : totals) parts.push_back(graph_.load(part, at));
  return graph_.tuple(parts);
}

// This rank's work, into states that hold the identity.
void Splitter::fold_into(const Buffers& states, Expr fold, const Split& outer, const std::optional<Split>& ring) {
  const ir::Monoid monoid = ir::monoid_of(fold);
  const std::size_t axis = outer.index->position;
  const Share own = share_of(outer.cuts, group_.rank());
  const auto work_on = [&](Expr part, const Buffers& into) {
    if (is_kernel_index(outer.index)) return pieces(absorb(into, monoid, graph_.parts(part)), axis, own);
    Kernels work;
    for (const Share share : edges_and_interior({&part, 1}, outer.index, own)) {
      work.push_back(absorb(into, monoid, graph_.parts(narrowed(part, axis, share))));
    }
    return work;
  };
  if (!ring) return store_.run(work_on(fold, states));

  // The blocks from its own on come first, but belong last.
  const Buffers later = monoid.traits.commutative
                            ? states
                            : make_states(monoid, states[0]->shape, partition_of(store_.at(states[0]->slot)));
  go_round(*ring, [&](Share block, bool before_own) {
    return work_on(narrowed(fold, ring->index->position, block), before_own ? states : later);
  });
  if (later != states) write(absorb(states, monoid, loads_of(later)));
}

Expr Splitter::narrowed(Expr fold, std::size_t position, Share share) const {
  Exprs extents(fold->extents().begin(), fold->extents().end());
  extents[position] = graph_.size(share.size());
  return graph_.fold(
      ir::monoid_of(fold), extents,
      ir::substitute(graph_, fold->operands[0]->operands, narrowing(graph_, fold->level, position, share)));
}

Splitter::Buffers Splitter::make_states(const ir::Monoid& monoid, const Shape& shape,
                                        const std::optional<Partition>& partition) {
  Buffers states = new_buffers(monoid.identity->parts, shape);
  for (const ir::Buffer* part : states) store_.allocate(part->slot, partition);
  run_kernel(assign(states, monoid.identity->operands));
  return states;
}

ir::Kernel Splitter::absorb(const Buffers& states, const ir::Monoid& monoid, ir::ExprSpan later) const {
  return assign(states, ir::combine(graph_, monoid, loads_of(states), later));
}

// Up a binomial tree, which keeps rank order, and down again, so that every rank has the same bits.
void Splitter::merge(const Buffers& states, const ir::Monoid& monoid) {
  const std::size_t rank = group_.rank(), size = group_.size();
  if (size == 1 || ir::volume(states[0]->shape) == 0) return;
  const Buffers received = make_states(monoid, states[0]->shape);
  const auto transfers = [&](bool wanted, std::size_t peer, const Buffers& parts) {
    std::vector<Transfer> all;
    for (const ir::Buffer* part : wanted ? parts : Buffers()) all.push_back({peer, store_.at(part->slot).local()});
    return all;
  };
  const auto is_parent = [&](std::size_t gap) { return rank % (2 * gap) == 0 && rank + gap < size; };
  const auto is_child = [&](std::size_t gap) { return rank % (2 * gap) == gap; };
  std::size_t gap = 1;
  for (; gap < size; gap *= 2) {
    exchange(group_, transfers(is_child(gap), rank - gap, states), transfers(is_parent(gap), rank + gap, received));
    store_.run(Kernels(is_parent(gap) ? 1 : 0, absorb(states, monoid, loads_of(received))));
  }
  for (gap /= 2; gap > 0; gap /= 2) {
    exchange(group_, transfers(is_parent(gap), rank + gap, states), transfers(is_child(gap), rank - gap, states));
  }
}

// For each band, or with none for the whole, every rank computes fresh states. Those are merged, and join the totals.
void Splitter::merge_into(const Buffers& totals, const ir::Monoid& monoid, const std::optional<Partition>& bands,
                          FunctionRef<void(const Buffers&, Share)> compute) {
  for (std::size_t k = 0; k < (bands ? bands->cuts.size() - 1 : 1); ++k) {
    const std::size_t first_state = program_.slots.size();
    const Share band = bands ? share_of(bands->cuts, k) : Share();
    Shape shape = totals[0]->shape;
    if (bands) shape[bands->axis] = band.size();
    const Buffers states = make_states(monoid, shape);
    compute(states, band);
    merge(states, monoid);

    Exprs place = graph_.indices(0, shape), old;
    if (bands) place[bands->axis] = graph_.add(place[bands->axis], graph_.size(band.first));
    for (const ir::Buffer* total : totals) old.push_back(graph_.load(total, place));
    const Exprs joined = ir::combine(graph_, monoid, old, loads_of(states));
    ir::Write join;
    for (std::size_t part = 0; part < totals.size(); ++part)
      join.assignments.push_back({totals[part], place, joined[part]});
    run_kernel({shape, std::move(join)});
    store_.drop_slots(first_state);
  }
}

}  // namespace ricci::mpi
