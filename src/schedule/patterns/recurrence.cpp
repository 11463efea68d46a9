#include "schedule/patterns/recurrence.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "schedule/choice.hpp"
#include "schedule/patterns/batch.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr, ir::Exprs, ir::Item, ir::Items, ir::Op, ir::Reference;

// A long fold is dealt to a warp's worth of partial totals, and a very long one first to a block's worth.
constexpr std::int64_t few_partials = 32, many_partials = 512, least_terms_in_partial = 4;
// Folds up to this long may be written out, so their lengths are compiled in.
constexpr std::int64_t longest_fixed_fold = 64;
// These always are, which shows what of their terms is the same at every step.
constexpr double longest_tiny_fold = 4;
constexpr std::size_t most_stages = 96, most_stage_axes = 48;

// A Reduce becomes the fold that it was lifted from. Other sinks are left for `find_batch` to refuse.
void lower_to_writes(ir::Graph& graph, Items& items) {
  for (Item& item : std::exchange(items, {})) {
    lower_to_writes(graph, item.body);
    ir::Kernel& kernel = item.kernel;
    ir::rewrite(graph, kernel, [](Expr, ir::ExprSpan) { return Expr{}; });
    if (const auto* reduce = std::get_if<ir::Reduce>(&kernel.sink); reduce != nullptr && !reduce->tiled) {
      if (!reduce->side_outputs.empty()) items.push_back({{kernel.domain, ir::Write{reduce->side_outputs}}});
      std::vector<std::int64_t> domain = kernel.domain;
      Exprs indices(domain.size() - reduce->folded), extents;
      for (const std::int64_t extent : std::span(domain).last(reduce->folded)) {
        indices.push_back(graph.index(1, extents.size(), extent));
        extents.push_back(graph.size(extent));
      }
      domain.resize(domain.size() - reduce->folded);
      const Exprs total = graph.parts(graph.fold(ir::at_level(graph, reduce->monoid, 1), extents,
                                                 ir::substitute(graph, reduce->term, {0, indices})));
      ir::Kernel write{domain, ir::Write{reduce->assignments}};
      for (Expr* root : ir::roots(write)) *root = ir::substitute(graph, *root, {0, {}, total});
      kernel = std::move(write);
    }
    items.push_back(std::move(item));
  }
}

std::size_t nesting_of(const Item& item) {
  std::size_t inner = 0;
  for (const Item& one : item.body) inner = std::max(inner, nesting_of(one));
  return item.is_loop() ? inner + 1 : 0;
}

bool walks_with_steps(const Reference& one) {
  return std::ranges::any_of(one.subscripts, [](Expr at) { return at->contains(Op::step); });
}

class RecurrenceBuilder {
 public:
  RecurrenceBuilder(const ir::Program& program, const ir::Loop& loop, const RecurrenceNeeds& needs)
      : program_(program),
        loop_(loop),
        needs_(needs),
        found_{std::make_shared<ir::Graph>(), {}, 0, {}, {}, 0, {}},
        graph_(*found_.graph) {
    const std::vector<const ir::Loop*> around = program.loops_around(loop.first);
    outer_loops_ = static_cast<std::size_t>(std::ranges::find(around, &loop) - around.begin());
    found_.first_on_chip = static_cast<std::uint32_t>(program.slots.size());
  }

  std::optional<Recurrence> run() {
    if (loop_.last - loop_.first > most_stages) return decline("a step has over {} kernels", most_stages);
    Item whole = ir::item_of(program_, loop_);
    lower_to_writes(graph_, whole.body);
    kernels_ = ir::kernels_in(std::as_const(whole));
    std::optional<Batch> batch = find_batch(program_, kernels_);
    if (!batch) return decline("a step scatters, scans or writes to an array that has two names");
    found_.depth = nesting_of(whole);
    if (std::ranges::any_of(kernels_,
                            [&](const auto* one) { return one->domain.size() + found_.depth > most_stage_axes; }))
      return decline("a step has too many axes");
    batch_ = std::move(*batch);
    references_ = ir::references(whole);
    order_batch();
    find_readable_ahead();
    Items after;
    place_state(after);
    std::vector<std::int64_t> counts;
    Items loop;
    add_stages(whole, counts, loop);
    for (Items* list : {&loop, &after}) std::ranges::move(*list, std::back_inserter(found_.items));
    for (Item& item : found_.items) {
      for (ir::Kernel* stage : ir::kernels_in(item)) flatten(*stage);
    }
    for (const ir::Buffer*& buffer : found_.on_chip) buffer = vector_of(*buffer).first;
    return std::move(found_);
  }

 private:
  bool is_written(std::uint32_t slot) const {
    return std::ranges::any_of(references_,
                               [&](const Reference& one) { return one.writes && one.buffer->slot == slot; });
  }

  // By the strides of the arrays that the steps stream through, or failing those of any.
  void order_batch() {
    const auto stride = [&](const BatchAxis& axis) {
      std::pair<bool, std::int64_t> least{true, INT64_MAX};
      for (std::size_t k = 0; k < kernels_.size(); ++k) {
        for (const Reference& one : ir::references(*kernels_[k])) {
          const std::int64_t own = std::abs(ir::stride_along(*one.buffer, one.subscripts, 0, axis.in_kernels[k]));
          if (own != 0) least = std::min(least, {!walks_with_steps(one), own});
        }
      }
      return least;
    };
    std::ranges::stable_sort(batch_, std::greater(), stride);
    for (const BatchAxis& axis : batch_) found_.batch.push_back(axis.extent);
  }

  void find_readable_ahead() {
    std::set<std::uint32_t> stale;
    std::set<const ir::Buffer*> written;
    for (const Reference& one : references_) {
      found_.readable_ahead.insert(one.buffer->slot);
      if (one.writes) written.insert(one.buffer);
      if (one.writes || !is_written(one.buffer->slot)) continue;
      const auto time = found_.depth == 1 ? ir::time_axis(references_, one.buffer, outer_loops_) : std::nullopt;
      if (!time || ir::walk_of(one.subscripts[time->axis], outer_loops_)->lead <
                       time->high_written + (written.contains(one.buffer) ? 1 : 0))
        stale.insert(one.buffer->slot);
    }
    for (const std::uint32_t slot : stale) found_.readable_ahead.erase(slot);
  }

  std::vector<std::int64_t> domain_with(std::span<const std::int64_t> counts, std::span<const std::int64_t> own) const {
    std::vector<std::int64_t> domain = found_.batch;
    domain.insert(domain.end(), counts.begin(), counts.end());
    domain.resize(found_.first_own_axis(), 1);
    domain.insert(domain.end(), own.begin(), own.end());
    return domain;
  }

  bool has_room(ir::Type type, const std::vector<std::int64_t>& shape) const {
    return ir::volume(shape) <= (needs_.most_bytes_on_chip - found_.bytes_on_chip()) / size_of(type);
  }

  const ir::Buffer* new_on_chip(ir::Type type, const std::vector<std::int64_t>& shape) {
    std::vector<std::int64_t> strides(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    const auto slot = static_cast<std::uint32_t>(found_.first_on_chip + found_.on_chip.size());
    return found_.on_chip.emplace_back(graph_.buffer({slot, type, 0, shape, strides}));
  }

  template <class List>
  List without_batch(const ir::Buffer* buffer, const List& all) const {
    List own;
    for (std::size_t axis = 0; axis < all.size(); ++axis) {
      const auto is_here = [&](const BatchAxis& one) { return one.in_slots.at(buffer->slot).first == axis; };
      if (std::ranges::none_of(batch_, is_here)) own.push_back(all[axis]);
    }
    return own;
  }

  // Whether each step assigns all of it before it reads any.
  bool is_local_to_step(const ir::Buffer* buffer) const {
    for (const ir::Kernel* kernel : kernels_) {
      if (std::ranges::count(ir::buffers_read(*kernel), buffer) != 0) return false;
      for (const ir::Assignment& one : *ir::assignments(*kernel)) {
        if (one.buffer == buffer) return ir::overwrites_all(*kernel, one);
      }
    }
    return false;
  }

  bool is_needed_outside(std::uint32_t slot) const {
    for (std::size_t k = 0; k < program_.kernels.size(); ++k) {
      if (k >= loop_.first && k < loop_.last) continue;
      const ir::Kernel& kernel = program_.kernels[k];
      for (const Reference& one : ir::references(kernel)) {
        if (one.buffer->slot == slot && !one.writes) return true;
      }
    }
    return program_.slots[slot].role != ir::Slot::Role::temporary;
  }

  void place_state(Items& after) {
    std::vector<const ir::Buffer*> state;
    for (const Reference& one : references_) {
      if (one.writes && std::ranges::count(state, one.buffer) == 0) state.push_back(one.buffer);
    }
    for (const Reference& one : references_) {
      if (walks_with_steps(one)) std::erase(state, one.buffer);
    }
    std::ranges::stable_sort(state, {}, [](const ir::Buffer* buffer) { return ir::volume(buffer->shape); });
    for (const ir::Buffer* buffer : state) {
      const std::vector<std::int64_t> shape = without_batch(buffer, buffer->shape), domain = domain_with({}, shape);
      if (ir::volume(shape) == 0 || !has_room(buffer->type, shape)) continue;
      const ir::Buffer* const own = moved_[buffer] = new_on_chip(buffer->type, shape);
      const Exprs indices = graph_.indices(0, domain), place(indices.end() - std::ssize(shape), indices.end());
      Exprs element(buffer->shape.size());
      for (std::size_t k = 0; k < batch_.size(); ++k) {
        const auto [axis, first] = batch_[k].in_slots.at(buffer->slot);
        element[axis] = graph_.add(indices[k], graph_.size(first));
      }
      auto next = place.begin();
      for (Expr& subscript : element) subscript = subscript != nullptr ? subscript : *next++;
      const bool is_local = is_local_to_step(buffer);
      if (!is_local) add_stage(found_.items, {domain, ir::Write{{{own, place, graph_.load(buffer, element)}}}});
      if (!is_local || is_needed_outside(buffer->slot))
        add_stage(after, {domain, ir::Write{{{buffer, element, graph_.load(own, place)}}}});
    }
  }

  void add_stages(const Item& item, std::vector<std::int64_t>& counts, Items& out) {
    if (item.is_loop()) {
      counts.push_back(item.count);
      Items body;
      for (const Item& inner : item.body) add_stages(inner, counts, body);
      counts.pop_back();
      return out.push_back({{}, item.count, std::move(body)});
    }
    ir::Kernel stage = item.kernel;
    const auto number = static_cast<std::size_t>(std::ranges::find(kernels_, &item.kernel) - kernels_.begin());
    ir::redirect(graph_, stage, [&](Reference& one) {
      if (moved_.contains(one.buffer)) one = {moved_.at(one.buffer), without_batch(one.buffer, one.subscripts)};
    });
    Exprs indices(stage.domain.size());
    for (std::size_t k = 0; k < batch_.size(); ++k)
      indices[batch_[k].in_kernels[number]] = graph_.index(0, k, batch_[k].extent);
    std::vector<std::int64_t> domain = domain_with(counts, {});
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (indices[axis] != nullptr) continue;
      indices[axis] = graph_.index(0, domain.size(), stage.domain[axis]);
      domain.push_back(stage.domain[axis]);
    }
    ir::substitute_indices(graph_, stage, indices);
    stage.domain = std::move(domain);
    ir::replace_steps(graph_, stage, [&](Expr step) {
      return step->position < outer_loops_
                 ? step
                 : graph_.index(0, batch_.size() + step->position - outer_loops_, step->integer());
    });
    for (ir::Assignment& one : *ir::assignments(stage)) mask_row_result(stage, one);
    ir::rewrite(graph_, stage, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (node->op != Op::fold || !ir::has_fixed_extents(node) || ir::trip_count(node) > longest_tiny_fold)
        return nullptr;
      return graph_.tuple(ir::unroll(graph_, graph_.rebuild(node, operands)));
    });
    if (needs_.copies_invariants) copy_invariants(stage);
    add_stage(out, std::move(stage));
  }

  void mask_row_result(const ir::Kernel& stage, ir::Assignment& one) const {
    std::uint64_t used = 0;
    for (const Expr subscript : one.subscripts) used |= subscript->axes;
    for (std::size_t axis = found_.first_own_axis(); one.per_row && axis < stage.domain.size(); ++axis) {
      if ((used >> axis & 1U) != 0) continue;
      const Expr is_first = graph_.eq(graph_.index(0, axis, stage.domain[axis]), graph_.integer(0));
      one.mask = one.mask != nullptr ? graph_.both(one.mask, is_first) : is_first;
    }
    one.per_row = false;
  }

  // Stores values on chip, over the own axes that they use, and gives the loads; or nothing if there is no room.
  Exprs store_on_chip(Items& out, std::vector<std::int64_t> domain, const Exprs& values) {
    std::uint64_t used = 0;
    for (const Expr value : values) used |= value->axes;
    std::vector<std::int64_t> shape;
    Exprs place, loads;
    for (std::size_t axis = found_.first_own_axis(); axis < domain.size(); ++axis) {
      if ((used >> axis & 1U) == 0) domain[axis] = 1;
      shape.push_back(domain[axis]);
      place.push_back(domain[axis] > 1 ? graph_.index(0, axis, domain[axis]) : graph_.integer(0));
    }
    std::vector<std::int64_t> room = shape;
    room.push_back(std::ssize(values));
    if (!has_room(ir::Type::int64, room)) return {};
    ir::Write write;
    for (const Expr value : values) {
      write.assignments.push_back({new_on_chip(value->type, shape), place, value});
      loads.push_back(graph_.load(write.assignments.back().buffer, place));
    }
    add_stage(out, {std::move(domain), std::move(write)});
    return loads;
  }

  void replace(ir::Kernel& stage, Expr old, Expr replacement) const {
    ir::rewrite(graph_, stage, [&](Expr node, ir::ExprSpan) { return node == old ? replacement : nullptr; });
  }

  void copy_invariants(ir::Kernel& stage) {
    const std::uint64_t of_batch = (std::uint64_t{1} << batch_.size()) - 1;
    const std::uint64_t of_counts = ((std::uint64_t{1} << found_.depth) - 1) << batch_.size();
    const auto changes = [&](Expr node) {
      return node->op == Op::load && (node->buffer->slot >= found_.first_on_chip || is_written(node->buffer->slot));
    };
    Exprs invariants;
    ir::postorder(ir::roots(std::as_const(stage)), [&](Expr node) {
      if (!node->contains(Op::load) || (node->axes & of_batch) == 0) return false;
      if ((!is_float(node->type) && node->type != ir::Type::boolean) || !node->speculatable || node->free_levels > 1 ||
          (node->axes & of_counts) != 0 || std::ranges::any_of(ir::postorder({&node, 1}), changes))
        return true;
      invariants.push_back(node);
      return false;
    });
    std::unordered_map<Expr, Expr> loads;
    for (const Expr node : invariants) {
      const Exprs stored = store_on_chip(found_.items, stage.domain, {node});
      if (!stored.empty()) loads[node] = stored[0];
    }
    ir::rewrite(graph_, stage,
                [&](Expr node, ir::ExprSpan) { return loads.contains(node) ? loads.at(node) : nullptr; });
  }

  // Gives whether a fold that several points share, or that threads could, now has a stage of its own.
  bool move_a_fold(Items& out, ir::Kernel& stage) {
    const Exprs sure = ir::unconditional_nodes(stage);
    for (const Expr fold : ir::postorder(ir::roots(std::as_const(stage)), ir::holds_fold)) {
      if (!ir::stands_alone(fold) || (!fold->speculatable && std::ranges::count(sure, fold) == 0)) continue;
      const std::uint64_t unused =
          (~fold->axes & ((std::uint64_t{1} << stage.domain.size()) - 1)) >> found_.first_own_axis();
      const Exprs total =
          unused != 0 ? store_on_chip(out, stage.domain, graph_.parts(fold)) : with_partials(out, stage, fold);
      if (total.empty()) continue;
      replace(stage, fold, graph_.tuple(total));
      return true;
    }
    return false;
  }

  Exprs with_partials(Items& out, const ir::Kernel& stage, Expr fold) {
    if (ir::volume(found_.batch) >= needs_.batch_for_whole_folds || !fold->traits.commutative ||
        !ir::has_fixed_extents(fold) || found_.points_of(stage) > few_partials)
      return {};
    std::vector<std::int64_t> extents;
    for (const Expr extent : fold->extents()) extents.push_back(extent->integer());
    const std::int64_t terms = ir::volume(extents);
    const bool is_very_long = terms >= least_terms_in_partial * many_partials && found_.points_of(stage) == 1;
    const std::int64_t partials = is_very_long ? many_partials : few_partials, each = (terms - 1) / partials + 1;
    if (terms < least_terms_in_partial * partials || terms == INT64_MAX) return {};
    std::vector<std::int64_t> domain = stage.domain;
    const Expr lane = graph_.index(0, domain.size(), partials);
    domain.push_back(partials);
    const Expr number = graph_.add(graph_.mul(graph_.index(fold->level, 0, each), graph_.integer(partials)), lane);
    Exprs indices(extents.size());
    Expr rest = number;
    for (std::size_t k = extents.size(); k-- > 0; rest = graph_.prim(ir::Prim::div, {rest, graph_.size(extents[k])}))
      indices[k] = k > 0 ? graph_.prim(ir::Prim::rem, {rest, graph_.size(extents[k])}) : rest;
    ir::Monoid monoid = ir::monoid_of(fold);
    monoid.append = monoid.combine;
    const Expr term = graph_.if_(graph_.lt(number, graph_.size(terms)),
                                 ir::substitute(graph_, fold->operands[0], {fold->level, indices}), monoid.identity);
    const Exprs loads =
        store_on_chip(out, domain, graph_.parts(graph_.fold(monoid, Exprs{graph_.size(each)}, graph_.parts(term))));
    if (loads.empty()) return {};
    Exprs moved(domain.size());
    moved.back() = graph_.index(fold->level, 0, partials);
    return graph_.parts(
        graph_.fold(monoid, Exprs{graph_.integer(partials)}, ir::substitute(graph_, loads, {0, moved})));
  }

  void add_stage(Items& out, ir::Kernel stage) {
    Exprs indices(stage.domain.size());
    std::vector<std::int64_t> domain(stage.domain.begin(),
                                     stage.domain.begin() + static_cast<std::ptrdiff_t>(found_.first_own_axis()));
    for (std::size_t axis = domain.size(); axis < stage.domain.size(); ++axis) {
      indices[axis] = stage.domain[axis] == 1 ? graph_.integer(0) : graph_.index(0, domain.size(), stage.domain[axis]);
      if (stage.domain[axis] != 1) domain.push_back(stage.domain[axis]);
    }
    ir::substitute_indices(graph_, stage, indices);
    stage.domain = std::move(domain);
    while (move_a_fold(out, stage)) {
    }
    out.push_back({std::move(stage)});
  }

  // The vector that spans a buffer, and where its first element lies in that.
  std::pair<const ir::Buffer*, std::int64_t> vector_of(const ir::Buffer& buffer) const {
    std::int64_t below = 0, span = 1;
    for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      const std::int64_t reach = buffer.strides[axis] * std::max<std::int64_t>(buffer.shape[axis] - 1, 0);
      below -= std::min<std::int64_t>(reach, 0);
      span += std::abs(reach);
    }
    return {graph_.buffer({buffer.slot, buffer.type, buffer.byte_offset - below * size_of(buffer.type), {span}, {1}}),
            below};
  }

  // Strides are compiled in where neither the number of steps nor the batch can change them.
  void flatten(ir::Kernel& stage) const {
    const std::uint64_t outer_axes = (std::uint64_t{1} << found_.first_own_axis()) - 1;
    ir::rewrite(graph_, stage, [&](Expr node, ir::ExprSpan old) -> Expr {
      if (node->op != Op::fold) return nullptr;
      Exprs operands(old.begin(), old.end());
      for (Expr& extent : std::span(operands).subspan(4)) {
        if (extent->is_constant() && extent->integer() <= longest_fixed_fold)
          extent = graph_.constant(extent->type, extent->bits);
      }
      return graph_.rebuild(node, operands);
    });
    ir::redirect(graph_, stage, [&](Reference& one) {
      const bool is_on_chip = one.buffer->slot >= found_.first_on_chip;
      const auto& strides = one.buffer->strides;
      std::int64_t least_outer = INT64_MAX;
      for (std::size_t axis = 0; axis < strides.size() && !is_on_chip; ++axis) {
        if ((one.subscripts[axis]->axes & outer_axes) != 0 || one.subscripts[axis]->contains(Op::step) ||
            one.subscripts[axis]->is_constant())
          least_outer = std::min(least_outer, std::abs(strides[axis]));
      }
      const auto [vector, below] = vector_of(*one.buffer);
      Expr offset = graph_.size(below);
      for (std::size_t axis = 0; axis < strides.size(); ++axis) {
        Expr at = one.subscripts[axis];
        // Numbers that happen to be equal share an argument, so a segment's start is gathered into as few as can be.
        if (at->contains(Op::step) && !at->contains(Op::check)) at = ir::build(graph_, ir::linear_form(at));
        if (is_on_chip) at = with_fixed_numbers(at);
        const bool is_fixed = std::abs(strides[axis]) < least_outer;
        // A subscript that moves nothing must still be checked.
        offset = graph_.add(
            offset, strides[axis] == 0 && at->contains(Op::check)
                        ? graph_.prim(ir::Prim::min, {at, graph_.integer(0)})
                        : graph_.mul(at, is_fixed ? graph_.integer(strides[axis]) : graph_.size(strides[axis])));
      }
      one = {vector, {offset}};
    });
  }

  // State stays in registers only if its subscripts are known.
  Expr with_fixed_numbers(Expr subscript) const {
    if (subscript->contains(Op::load)) return subscript;
    return ir::rewrite(graph_, {&subscript, 1}, [&](Expr node, ir::ExprSpan) {
      return node->is_constant() ? graph_.constant(node->type, node->bits) : nullptr;
    })[0];
  }

  const ir::Program& program_;
  const ir::Loop& loop_;
  const RecurrenceNeeds& needs_;
  Recurrence found_;
  ir::Graph& graph_;
  std::size_t outer_loops_ = 0;
  std::vector<const ir::Kernel*> kernels_;
  std::vector<Reference> references_;
  Batch batch_;
  std::map<const ir::Buffer*, const ir::Buffer*> moved_;
};

void visit_stages(const Items& items, double runs, FunctionRef<void(const ir::Kernel&, double)> visit) {
  for (const Item& item : items)
    item.is_loop() ? visit_stages(item.body, runs * static_cast<double>(item.count), visit) : visit(item.kernel, runs);
}

}  // namespace

std::int64_t Recurrence::points_of(const ir::Kernel& stage) const {
  return ir::volume(std::span(stage.domain).subspan(first_own_axis()));
}

std::int64_t Recurrence::bytes_on_chip() const {
  std::int64_t bytes = 0;
  for (const ir::Buffer* buffer : on_chip) bytes += ir::volume(buffer->shape) * size_of(buffer->type);
  return bytes;
}

void Recurrence::each_stage(FunctionRef<void(const ir::Kernel&, double)> visit) const { visit_stages(items, 1, visit); }

std::optional<Recurrence> find_recurrence(const ir::Program& program, const ir::Loop& loop,
                                          const RecurrenceNeeds& needs) {
  return RecurrenceBuilder(program, loop, needs).run();
}

}  // namespace ricci::schedule
