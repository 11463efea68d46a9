// The Splitter's part for folds and scatters that run along a split axis: which they are, and how each is shared out.
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "reach.hpp"
#include "splitter.hpp"
#include "transform/passes.hpp"

namespace ricci::mpi {

using ir::Expr;
using ir::Exprs;
using ir::Op;

namespace {

Shape constant_extents(Expr fold) {
  Shape extents;
  for (const Expr extent : fold->extents()) extents.push_back(extent->integer());
  return extents;
}

std::int64_t elements_of(Expr load) { return ir::volume(load->buffer->shape); }

}  // namespace

// A reducer that does not commute must see each target's terms in order. Blocks of an axis keep it if the axes before
// have one point each, or choose the target.
std::optional<Splitter::Split> Splitter::split_of_scatter(const ir::Kernel& kernel) const {
  const auto& sink = std::get<ir::Scatter>(kernel.sink);
  const Exprs indices = graph_.indices(0, kernel.domain);
  const auto is_settled = [&](Expr index) {
    return index->bits == 1 || std::ranges::count(sink.subscripts, index) != 0;
  };
  const auto allowed = [&](Expr index) {
    return is_kernel_index(index) && (sink.monoid.traits.commutative ||
                                      std::all_of(indices.begin(), indices.begin() + index->position, is_settled));
  };
  if (std::optional<Split> split = choose(store_.split_loads(ir::roots(kernel)), allowed)) return split;
  if (indices.empty()) return std::nullopt;
  return Split{indices[0], even_cuts(kernel.domain[0], group_.size())};
}

// Each rank scatters its share into states of its own. Those are merged, and then join the targets.
void Splitter::scatter(const ir::Kernel& kernel) {
  const auto& sink = std::get<ir::Scatter>(kernel.sink);
  const Shape shape = sink.targets[0]->shape;
  for (const ir::Buffer* target : sink.targets) {
    if (!store_.holds(target->slot)) store_.allocate(target->slot);
  }
  if (group_.size() == 1) return store_.run({kernel});

  const std::optional<Split> split = split_of_scatter(kernel);
  const std::optional<Split> ring =
      split && sink.monoid.traits.commutative ? ring_of(kernel, split->index->position) : std::nullopt;
  // Each band would send the ring round again, and would see what those before it wrote.
  const bool reads_target = std::ranges::any_of(ir::buffers_read(kernel), [&](const ir::Buffer* operand) {
    return program_.may_overlap(operand->slot, sink.targets[0]->slot);
  });
  const std::optional<Partition> bands = ring || reads_target ? std::nullopt : bands_of(shape, kernel);
  merge_into(sink.targets, sink.monoid, bands, [&](const Buffers& states, Share band) {
    ir::Kernel own = kernel;
    auto& into_states = std::get<ir::Scatter>(own.sink);
    into_states.targets = states;
    if (bands) {
      Expr& subscript = into_states.subscripts[bands->axis];
      into_states.mask = also(graph_, sink.mask, lies_in(graph_, subscript, band));
      subscript = graph_.sub(subscript, graph_.size(band.first));
    }
    if (!split) return store_.run(Kernels(group_.rank() == 0 ? 1 : 0, own));
    run_share(own, split->index->position, share_of(split->cuts, group_.rank()), ring);
  });
}

// Ahead of a scatter with `=`, a kernel stores the reducer's identity in each element that the scatter will touch.
// Those may be on any rank, so a scatter finds them.
void Splitter::clear_touched(const ir::Kernel& kernel) {
  const Expr last = transform::effects_of(kernel);
  for (Expr store = last; store->op != Op::start; store = store->operands[0]) {
    if (store->op == Op::store && !store->operands[1]->contains(Op::load) && store->operands[1]->axes == 0 &&
        store->buffer->shape == last->buffer->shape && std::ranges::equal(store->subscripts(), last->subscripts()))
      continue;
    fail(ErrorKind::type,
         "a for_each cannot be split among ranks unless each element stores only to its own place; use a map or "
         "group_by");
  }
  const ir::Monoid any = ir::primitive_monoid(graph_, ir::Prim::bit_or, std::array{ir::Type::boolean}, 1);
  const Shape shape = last->buffer->shape;
  const Buffers touched = make_states(any, shape);
  const Exprs subscripts(last->subscripts().begin(), last->subscripts().end());
  run_kernel({kernel.domain, ir::Scatter{any, {graph_.boolean(true)}, touched, subscripts}});
  ir::Write clear;
  for (Expr store = last; store->op == Op::store; store = store->operands[0]) {
    clear.assignments.push_back({store->buffer, graph_.indices(0, shape), store->operands[1], loads_of(touched)[0]});
  }
  run_kernel({shape, std::move(clear)});
}

// Replaces one fold, inner ones first, that would bring a rank more of an operand than its share.
bool Splitter::hoist_a_fold(ir::Kernel& kernel) {
  Exprs folds = ir::postorder(ir::roots(std::as_const(kernel)), [](Expr node) { return node->contains(Op::fold); });
  std::erase_if(folds, [](Expr node) {
    return node->op != Op::fold || !std::ranges::all_of(node->extents(), &ir::Node::is_constant);
  });
  if (folds.empty()) return false;
  const Exprs sure = transform::unconditional_nodes(kernel);
  for (const Expr fold : folds) {
    const Expr result = fold->speculatable || std::ranges::count(sure, fold) != 0 ? hoisted(kernel, fold) : nullptr;
    if (result == nullptr) continue;
    ir::rewrite(graph_, kernel, [&](Expr node, ir::ExprSpan) { return node == fold ? result : nullptr; });
    return true;
  }
  return false;
}

// What the kernel can use in place of a fold; null if the fold is best left where it is.
Expr Splitter::hoisted(const ir::Kernel& kernel, Expr fold) {
  const Shape extents = constant_extents(fold);
  const Exprs indices = graph_.indices(fold->level, extents), loads = store_.split_loads({&fold, 1});
  const auto is_folded = [&](Expr index) { return std::ranges::count(indices, index) != 0; };
  const auto is_inner = [&](Expr index) {
    return is_folded(index) && ir::volume(std::span(extents).first(index->position)) > 1;
  };
  if (const std::optional<Split> inner = choose(loads, is_inner); inner && !fold->traits.commutative) {
    return nested(fold, inner->index->position);
  }

  const std::optional<Split> kept = choose(loads, is_kernel_index);
  std::optional<Split> folded = choose(loads, is_folded);
  const bool all_pairs =
      kept && folded && (!uses_axis(folded->load, kept->index) || elements_of(kept->load) >= elements_of(folded->load));
  if (all_pairs && !is_worth_a_ring(*folded, kernel)) folded.reset();
  if (folded && fold->free_levels > 1) return precomputed(fold);
  if (folded && all_pairs) return fold_across(kernel, fold, *kept, folded);
  if (folded) {
    std::optional<Split> ring = choose(loads, [&](Expr index) {
      return is_folded(index) && index != folded->index && std::ranges::count(folded->load->subscripts(), index) == 0;
    });
    if (ring && !is_worth_a_ring(*ring, kernel)) ring.reset();
    return fold_across(kernel, fold, *folded, ring);
  }
  if (fold->free_levels > 1) return nullptr;

  if (kept) {
    // The kernel may be shared out along an index that the fold does not use, or not at all.
    const bool scatters = std::holds_alternative<ir::Scatter>(kernel.sink);
    const Expr shared = scatters ? split_of_scatter(kernel)->index : placement(kernel).subscript;
    return shared == nullptr || (shared->axes & fold->axes) == 0 ? precomputed(fold) : nullptr;
  }
  // With no operand to follow, a whole reduction is shared out equally.
  if (!kernel.domain.empty() || indices.empty() || (loads.empty() && greatest_input_ != 0)) return nullptr;
  return fold_across(kernel, fold, {indices[0], even_cuts(extents[0], group_.size())}, {});
}

// The fold becomes a kernel over the indices that it uses, unless its results would outgrow its operands.
Expr Splitter::precomputed(Expr fold) {
  const std::optional<Exprs> free = free_indices(fold);
  if (!free) return nullptr;
  const Shape shape = extents_of(*free);
  const auto is_greater = [&](Expr load) { return elements_of(load) >= ir::volume(shape); };
  if (std::ranges::none_of(store_.split_loads({&fold, 1}), is_greater)) return nullptr;

  const Buffers results = new_buffers(fold->parts, shape);
  run_kernel(assign(results, graph_.parts(lifted(graph_, fold, *free))));
  Exprs parts;
  for (const ir::Buffer* result : results) parts.push_back(graph_.load(result, *free));
  return graph_.tuple(parts);
}

// The same terms in the same order, with the indices from `position` on in a fold of their own.
Expr Splitter::nested(Expr fold, std::size_t position) const {
  const unsigned level = fold->level + 1U;
  if (level > ir::max_level) return nullptr;
  ir::Binding binding{fold->level, Exprs(position)};
  for (const Expr extent : fold->extents().subspan(position)) {
    binding.indices.push_back(graph_.index(level, binding.indices.size() - position, extent->integer()));
  }
  const ir::Monoid monoid = ir::monoid_of(fold);
  const Expr inner = graph_.fold(ir::at_level(graph_, monoid, level), fold->extents().subspan(position),
                                 ir::substitute(graph_, fold->operands[0]->operands, binding));
  return graph_.fold(monoid, fold->extents().first(position), graph_.parts(inner));
}

}  // namespace ricci::mpi
