// The Splitter's part for folds and scatters that run along a split axis: each rank makes states, which are merged.
#include <algorithm>

#include "ir/rewrite.hpp"
#include "splitter.hpp"
#include "transform/passes.hpp"

namespace ricci::mpi {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

constexpr auto is_kernel_index = [](Expr index) { return index->level == 0; };

// Whether blocks of this axis follow one another in row-major order.
bool is_outermost(std::span<const std::int64_t> extents, std::size_t axis) {
  return ir::volume(extents.first(axis)) == 1;
}

void replace(ir::Graph& graph, ir::Kernel& kernel, Expr fold, ir::ExprSpan parts) {
  const Expr result = graph.tuple(parts);
  ir::rewrite(graph, kernel, [&](Expr node, ir::ExprSpan) { return node == fold ? result : nullptr; });
}

}  // namespace

// Each rank scatters its share into states of its own. Those are merged, and then join the targets.
void Splitter::scatter(ir::Kernel kernel) {
  auto& sink = std::get<ir::Scatter>(kernel.sink);
  const States targets = sink.targets;
  for (const ir::Buffer* target : targets) {
    if (!store_.holds(target->slot)) store_.allocate(target->slot);
  }
  const std::optional<Split> split = choose(store_.split_loads(ir::roots(std::as_const(kernel))), [&](Expr index) {
    return is_kernel_index(index) && (sink.monoid.traits.commutative || is_outermost(kernel.domain, index->position));
  });
  if (!split && !store_.is_split(targets[0]->slot)) return store_.run({kernel});
  sink.targets = make_states(sink.monoid, targets[0]->shape);
  store_.run(split ? pieces(kernel, split->index->position, share_of(split->cuts, group_.rank()))
                   : std::vector{kernel});
  if (split) merge(sink.targets, sink.monoid);
  if (ir::volume(targets[0]->shape) != 0) write(absorb(targets, sink.monoid, loads_of(sink.targets)));
}

// Computes ahead of the kernel one fold that runs along an operand's split axis, if there is such a fold.
bool Splitter::hoist_a_fold(ir::Kernel& kernel) {
  const Exprs sure = transform::unconditional_nodes(kernel);
  for (const Expr fold : ir::postorder(ir::roots(std::as_const(kernel)))) {
    if (fold->op != Op::fold || !std::ranges::all_of(fold->extents(), &ir::Node::is_constant) ||
        !(fold->speculatable || std::ranges::count(sure, fold) != 0)) {
      continue;
    }
    Shape extents;
    for (const Expr extent : fold->extents()) extents.push_back(extent->integer());
    const auto is_folded = [&](Expr index) {
      return index->level == fold->level && index->position < extents.size() &&
             index == graph_.index(fold->level, index->position, extents[index->position]) &&
             (fold->traits.commutative || is_outermost(extents, index->position));
    };
    const Exprs loads = store_.split_loads({&fold, 1});
    std::optional<Split> folded = choose(loads, is_folded);
    const std::optional<Split> kept = choose(loads, is_kernel_index);
    if (spreads_ && loads.empty() && kernel.domain.empty() && !extents.empty()) {
      folded = Split{graph_.index(fold->level, 0, extents[0]), group_.even_cuts(extents[0]), nullptr};
    }
    if (!folded) continue;
    if (fold->free_levels > 1) {
      if (folded->load != nullptr && unnest(kernel, fold, loads)) return true;
      continue;
    }

    Shape domain = kernel.domain;
    for (std::size_t axis = 0; axis < domain.size(); ++axis)
      domain[axis] = (fold->axes >> axis & 1U) != 0 ? domain[axis] : 1;
    const auto is_another = [&](Expr index) {
      return fold->traits.commutative && is_folded(index) && index != folded->index &&
             std::ranges::count(folded->load->subscripts(), index) == 0;
    };
    const bool all_pairs = kept && ((folded->load->axes >> kept->index->position & 1U) == 0 ||
                                    ir::volume(kept->load->buffer->shape) >= ir::volume(folded->load->buffer->shape));
    const Exprs total = all_pairs ? fold_across(fold, domain, *kept, folded)
                                  : fold_across(fold, domain, *folded, choose(loads, is_another));
    // The states have extent 1 along the axes that the fold does not use.
    Exprs indices = graph_.indices(0, kernel.domain);
    for (std::size_t axis = 0; axis < domain.size(); ++axis)
      indices[axis] = domain[axis] == 1 ? graph_.integer(0) : indices[axis];
    replace(graph_, kernel, fold, ir::substitute(graph_, total, {0, indices}));
    return true;
  }
  return false;
}

// A fold that uses the indices of folds around it becomes a kernel over them, unless its results would outgrow its
// operands.
bool Splitter::unnest(ir::Kernel& kernel, Expr fold, const Exprs& loads) {
  Exprs outer;
  Shape shape;
  for (const Expr leaf : ir::postorder({&fold, 1})) {
    if ((leaf->op != Op::index && leaf->op != Op::parameter) || !fold->uses_level(leaf->level)) continue;
    const auto same_place = [&](Expr known) {
      return known->level == leaf->level && known->position == leaf->position;
    };
    if (leaf->op == Op::parameter || leaf->bits == 0 || std::ranges::any_of(outer, same_place)) return false;
    outer.push_back(leaf);
    shape.push_back(static_cast<std::int64_t>(leaf->bits));
  }
  if (std::ranges::none_of(loads, [&](Expr load) { return ir::volume(load->buffer->shape) >= ir::volume(shape); })) {
    return false;
  }

  // The kernel's own indices go first, or the new ones would be taken for them.
  Expr lifted = fold;
  for (unsigned level = 0; level < fold->level; ++level) {
    ir::Binding binding{level};
    for (std::size_t k = 0; k < outer.size(); ++k) {
      if (outer[k]->level != level) continue;
      binding.indices.resize(std::max<std::size_t>(binding.indices.size(), outer[k]->position + 1));
      binding.indices[outer[k]->position] = graph_.index(0, k, shape[k]);
    }
    lifted = ir::substitute(graph_, lifted, binding);
  }
  States results;
  Exprs parts;
  for (const ir::Type type : fold->parts) {
    results.push_back(program_.buffer(program_.add_temporary(ir::dtype_of(type), shape)));
    parts.push_back(graph_.load(results.back(), outer));
  }
  run_kernel(assign(results, graph_.parts(lifted)));
  replace(graph_, kernel, fold, parts);
  return true;
}

Expr Splitter::narrowed(Expr fold, std::size_t position, Share share) const {
  ir::Binding binding{fold->level, Exprs(position + 1)};
  binding.indices[position] = graph_.add(graph_.index(fold->level, position, share.size()), graph_.size(share.first));
  Exprs extents(fold->extents().begin(), fold->extents().end());
  extents[position] = graph_.size(share.size());
  return graph_.fold(ir::monoid_of(fold), extents, ir::substitute(graph_, fold->operands[0]->operands, binding));
}

// A rank keeps its share of `outer`. It takes the blocks of `ring` one at a time, starting from its own.
Exprs Splitter::fold_across(Expr fold, const Shape& domain, const Split& outer, const std::optional<Split>& ring) {
  const ir::Monoid monoid = ir::monoid_of(fold);
  const std::size_t rank = group_.rank(), axis = outer.index->position;
  const Share own = share_of(outer.cuts, rank);
  const bool kept = is_kernel_index(outer.index);
  const std::optional<Partition> partition = kept ? std::optional(Partition{axis, outer.cuts}) : std::nullopt;
  const States total = make_states(monoid, domain, partition);
  // The blocks from its own on come first, but belong last.
  const bool keeps_order = ring && !monoid.traits.commutative;
  const States later = keeps_order ? make_states(monoid, domain, partition) : total;

  for (std::size_t step = 0; step < (ring ? group_.size() : 1); ++step) {
    const std::size_t block = (rank + step) % group_.size();
    const States& states = block < rank ? total : later;
    const Expr part = ring ? narrowed(fold, ring->index->position, share_of(ring->cuts, block)) : fold;
    std::vector<ir::Kernel> work;
    if (part->op == Op::fold && kept) {
      work = pieces(absorb(states, monoid, graph_.parts(part)), axis, own);
    } else if (part->op == Op::fold) {
      for (const Share share : cut_at_owners({&part, 1}, outer.index, own)) {
        work.push_back(absorb(states, monoid, graph_.parts(narrowed(part, axis, share))));
      }
    }
    store_.run(work);
  }
  if (keeps_order) write(absorb(total, monoid, loads_of(later)));
  if (!kept) merge(total, monoid);
  return loads_of(total);
}

Splitter::States Splitter::make_states(const ir::Monoid& monoid, const Shape& shape,
                                       const std::optional<Partition>& partition) {
  States states;
  for (const ir::Type type : monoid.identity->parts) {
    states.push_back(program_.buffer(program_.add_temporary(ir::dtype_of(type), shape)));
    store_.allocate(states.back()->slot, partition);
  }
  if (ir::volume(shape) != 0) write(assign(states, monoid.identity->operands));
  return states;
}

Exprs Splitter::loads_of(const States& states) const {
  Exprs loads;
  for (const ir::Buffer* part : states) loads.push_back(graph_.load(part, graph_.indices(0, part->shape)));
  return loads;
}

ir::Kernel Splitter::assign(const States& states, ir::ExprSpan values) const {
  ir::Write sink;
  for (std::size_t k = 0; k < states.size(); ++k) {
    sink.assignments.push_back({states[k], graph_.indices(0, states[k]->shape), values[k]});
  }
  return {states[0]->shape, std::move(sink)};
}

ir::Kernel Splitter::absorb(const States& states, const ir::Monoid& monoid, ir::ExprSpan later) const {
  return assign(states, ir::combine(graph_, monoid, loads_of(states), later));
}

// Up a binomial tree, which keeps rank order, and down again, so that every rank has the same bits.
void Splitter::merge(const States& states, const ir::Monoid& monoid) {
  const std::size_t rank = group_.rank(), size = group_.size();
  if (size == 1 || ir::volume(states[0]->shape) == 0) return;
  const States received = make_states(monoid, states[0]->shape);
  const auto transfers = [&](bool wanted, std::size_t peer, const States& parts) {
    std::vector<Group::Transfer> all;
    for (const ir::Buffer* part : wanted ? parts : States()) all.push_back({peer, store_.at(part->slot).local()});
    return all;
  };
  const auto is_parent = [&](std::size_t gap) { return rank % (2 * gap) == 0 && rank + gap < size; };
  const auto is_child = [&](std::size_t gap) { return rank % (2 * gap) == gap; };
  std::size_t gap = 1;
  for (; gap < size; gap *= 2) {
    group_.exchange(transfers(is_child(gap), rank - gap, states), transfers(is_parent(gap), rank + gap, received));
    store_.run(std::vector(is_parent(gap) ? 1 : 0, absorb(states, monoid, loads_of(received))));
  }
  for (gap /= 2; gap > 0; gap /= 2) {
    group_.exchange(transfers(is_parent(gap), rank + gap, states), transfers(is_child(gap), rank - gap, states));
  }
}

}  // namespace ricci::mpi
