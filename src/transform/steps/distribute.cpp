// A parameter's gradient sums over the whole batch at every step, which would keep the points of the batch from running
// apart. No later step reads such a sum, so it leaves the loop: each point keeps a total of its own, or the steps store
// their operands for one kernel over all of them.
#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/batch.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// Operands are stored for as many steps as fill this, or twice the largest array that there is anyway.
constexpr double least_stored_bytes = 4 << 20;

// A step's own sum within a batch that is still this large stays in the loop, if no more than so many points share each
// total.
constexpr std::int64_t ample_batch = 128, most_narrowing = 1024;

// `term`, if the assignment is `x = x + term`.
Expr added_term(ir::Graph& graph, const ir::Assignment& one) {
  const Expr old = graph.load(one.buffer, one.subscripts);
  if (!one.is_at_every_point() || !one.value->is(ir::Prim::add)) return nullptr;
  for (const std::size_t k : {0U, 1U}) {
    const Expr term = one.value->operands[1 - k];
    if (one.value->operands[k] == old && std::ranges::count(ir::postorder({&term, 1}), old) == 0) return term;
  }
  return nullptr;
}

bool has_step(ExprSpan subscripts) {
  return std::ranges::any_of(subscripts, [](Expr at) { return at->contains(ir::Op::step); });
}

class Distributor {
 public:
  Distributor(ir::Program& program, const Item& loop, std::size_t depth, double most_bytes)
      : program_(program), graph_(*program.graph), loop_(loop), depth_(depth), most_bytes_(most_bytes) {}

  /// What replaces the loop, if anything.
  std::optional<Items> run() {
    find_results();
    if (!choose_leavers()) return std::nullopt;
    std::int64_t state_points = 1;
    for (const ir::Kernel& kernel : core_) state_points = std::max(state_points, ir::volume(kernel.domain));
    for (const Item& item : loop_.body) {
      for (ir::Kernel& part : parts_of(item.kernel, leavers_, true)) {
        if (!keep_own_totals(part, state_points)) defer(std::move(part));
      }
      for (ir::Kernel& part : parts_of(item.kernel, leavers_, false)) add_to_step(std::move(part));
    }
    const auto fitting = static_cast<std::int64_t>(std::max(most_bytes_ / std::max(stored_bytes_, 1.0), 2.0));
    const std::int64_t length =
        loop_.count <= fitting ? loop_.count : segment_length(loop_.count, fitting, fitting / 2);
    const std::int64_t segments = (loop_.count - 1) / length;
    Renaming rows;
    for (const ir::Buffer* stored : stored_)
      rows[stored] = new_temporary(program_, stored->type, with(without(stored->shape, 0), 0, length));
    Items all = std::move(before_);
    if (segments > 0) {
      const Expr first = graph_.mul(graph_.step(segments, depth_), graph_.size(length));
      all.push_back({{}, segments, segment(depth_ + 1, first, length, rows)});
    }
    insert_items(all, all.size(),
                 segment(depth_, graph_.size(segments * length), loop_.count - segments * length, rows));
    insert_items(all, all.size(), std::move(after_));
    return all;
  }

 private:
  using Renaming = std::map<const ir::Buffer*, const ir::Buffer*>;

  // The assignments to these slots, a kernel for each, or else all the others.
  static std::vector<ir::Kernel> parts_of(const ir::Kernel& kernel, const SlotSet& slots, bool inside) {
    const auto is_wanted = [&](const ir::Buffer* buffer) { return slots.contains(buffer->slot) == inside; };
    if (!ir::is_plain_write(kernel))
      return std::ranges::all_of(ir::buffers_written(kernel), is_wanted) ? std::vector{kernel}
                                                                         : std::vector<ir::Kernel>();
    std::vector<ir::Kernel> parts;
    for (const ir::Assignment& one : *ir::assignments(kernel)) {
      if (!is_wanted(one.buffer)) continue;
      if (inside || parts.empty()) parts.push_back({kernel.domain, ir::Write{}, kernel.statements});
      ir::assignments(parts.back())->push_back(one);
    }
    return parts;
  }

  // The slots that no step reads, except to add to them or to update its own slice.
  void find_results() {
    all_ = ir::references(loop_);
    written_ = Uses({&loop_, 1}).written;
    for (const ir::Buffer* buffer : own_targets(program_, loop_)) results_.insert(buffer->slot);
    for (const Item& item : loop_.body) {
      for (const ir::Kernel& part : parts_of(item.kernel, written_, true)) {
        const std::uint32_t target = ir::buffers_written(part).front()->slot;
        if (!can_leave(part)) results_.erase(target);
        for (const ir::Buffer* buffer : ir::buffers_read(part)) {
          if (buffer->slot != target) results_.erase(buffer->slot);
        }
      }
      if (ir::is_plain_write(item.kernel) || std::holds_alternative<ir::Scatter>(item.kernel.sink)) continue;
      results_.clear();
    }
  }

  // Whether each step has a slice to itself. Outer loops may move where those start.
  bool has_own_slices(const ir::Buffer* buffer) const {
    const auto found = std::ranges::find(all_, buffer, &Reference::buffer);
    const Exprs first = found != all_.end() ? found->subscripts : Exprs();
    for (std::size_t axis = 0; axis < first.size(); ++axis) {
      const ir::Linear form = ir::linear_form(first[axis]);
      const auto is_step = [](const ir::Linear::Term& term) { return term.atom->op == ir::Op::step; };
      const auto agrees = [&](const Reference& one) {
        return one.buffer != buffer || (!one.is_opaque && ir::linear_form(one.subscripts[axis]) == form);
      };
      if (form.coefficient(graph_.step(loop_.count, depth_)) != 0 && std::ranges::all_of(form.terms, is_step) &&
          std::ranges::all_of(all_, agrees))
        return true;
    }
    return false;
  }

  bool can_leave(const ir::Kernel& part) const {
    const ir::Buffer* const target = ir::buffers_written(part).front();
    for (const Reference& one : ir::references(part)) {
      if (one.buffer != target && written_.contains(one.buffer->slot) && (one.is_opaque || has_step(one.subscripts)))
        return false;
    }
    if (part.domain.size() >= 63) return false;
    if (const auto* scatter = std::get_if<ir::Scatter>(&part.sink))
      return scatter->monoid.traits.reducer == ir::Reducer::sum &&
             std::ranges::count(ir::buffers_read(part), target) == 0;
    if (!ir::is_plain_write(part)) return false;
    const ir::Assignment& one = ir::assignments(part)->front();
    if (has_own_slices(target)) return !one.per_row;
    const Expr term = added_term(graph_, one);
    return term != nullptr && !ir::is_half(term->type) && !has_step(one.subscripts) &&
           !Uses(ir::Kernel{{}, ir::Write{{{target, {}, term}}}}).read.contains(target->slot);
  }

  std::int64_t batch_without(const SlotSet& slots) {
    core_.clear();
    for (const Item& item : loop_.body)
      std::ranges::move(parts_of(item.kernel, slots, false), std::back_inserter(core_));
    std::vector<const ir::Kernel*> kernels;
    for (const ir::Kernel& kernel : core_) kernels.push_back(&kernel);
    const std::optional<schedule::Batch> batch = schedule::find_batch(program_, kernels);
    return batch ? schedule::points_of(*batch) : 0;
  }

  // Only those leave that would narrow the batch much. The mildest have the first claim to stay.
  bool choose_leavers() {
    const std::int64_t widest = results_.empty() ? 0 : batch_without(results_);
    if (widest == 0) return false;
    std::multimap<std::int64_t, std::uint32_t, std::greater<>> by_batch;
    for (const std::uint32_t slot : results_) {
      leavers_ = results_;
      leavers_.erase(slot);
      by_batch.emplace(batch_without(leavers_), slot);
    }
    leavers_ = results_;
    for (const auto& [alone, slot] : by_batch) {
      leavers_.erase(slot);
      const std::int64_t batch = batch_without(leavers_);
      const bool may_narrow =
          has_own_slices(program_.buffer(slot)) && batch >= ample_batch && widest / batch <= most_narrowing;
      if (batch < widest && !may_narrow) leavers_.insert(slot);
    }
    batch_without(leavers_);
    return !leavers_.empty();
  }

  void add_to_step(ir::Kernel kernel) {
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) copies_.erase(buffer);
    // What was just restored from a tape is still there after the loop.
    for (const ir::Assignment& one :
         ir::is_plain_write(kernel) ? *ir::assignments(kernel) : std::vector<ir::Assignment>()) {
      const Expr value = over_own_shape(graph_, kernel.domain, one);
      if (value != nullptr && value->op == ir::Op::load &&
          !meet(program_, Uses(ir::Kernel{{}, ir::Write{{{one.buffer, {}, value}}}}).read, written_))
        copies_[one.buffer] = value;
    }
    step_.push_back({std::move(kernel)});
  }

  // The sum's term at each point of its own axes and its fold's, if it is a fold.
  std::pair<Expr, Extents> spread_out(Expr term, Extents domain) const {
    const Expr fold = term->op == ir::Op::get ? term->operands[0] : term;
    if (fold->op != ir::Op::fold || fold->traits.reducer != ir::Reducer::sum || !ir::has_fixed_extents(fold) ||
        domain.size() + fold->extents().size() >= 63)
      return {term, domain};
    Exprs indices;
    for (const Expr extent : fold->extents()) {
      indices.push_back(graph_.index(0, domain.size(), extent->integer()));
      domain.push_back(extent->integer());
    }
    return {ir::substitute(graph_, fold->operands[0]->operands[term->position], {fold->level, indices}), domain};
  }

  // `x = x + term`, summed over the axes past its own.
  ir::Kernel adding(ir::Kernel part, Expr term, const Extents& domain) const {
    ir::Assignment& one = ir::assignments(part)->front();
    const ir::Monoid sum = ir::primitive_monoid(graph_, ir::Prim::add, {&term->type, 1}, 1);
    const Expr total = fold_axes(graph_, sum, {&term, 1}, domain, ~std::uint64_t{0} << part.domain.size()).front();
    one.value = graph_.add(graph_.load(one.buffer, one.subscripts), total);
    return part;
  }

  bool keep_own_totals(const ir::Kernel& part, std::int64_t state_points) {
    if (!ir::is_plain_write(part) || has_own_slices(ir::buffers_written(part).front())) return false;
    const auto [term, domain] = spread_out(added_term(graph_, ir::assignments(part)->front()), part.domain);
    if (domain == part.domain || ir::volume(domain) > state_points) return false;
    const ir::Buffer* const totals = new_temporary(program_, term->type, domain);
    const Exprs place = graph_.indices(0, domain);
    const Expr so_far = graph_.load(totals, place);
    const ir::Kernel update{domain, ir::Write{{{totals, place, graph_.add(so_far, term)}}}, part.statements};
    std::vector<const ir::Kernel*> kernels;
    for (const ir::Kernel& kernel : core_) kernels.push_back(&kernel);
    const std::int64_t widest = schedule::points_of(*schedule::find_batch(program_, kernels));
    kernels.push_back(&update);
    if (const auto batch = schedule::find_batch(program_, kernels); !batch || schedule::points_of(*batch) < widest)
      return false;
    add_kernel(program_, before_,
               {domain, ir::Write{{{totals, place, graph_.integer(0, term->type)}}}, part.statements});
    add_kernel(program_, step_, update);
    add_kernel(program_, after_, adding(part, so_far, domain));
    return true;
  }

  void defer(ir::Kernel part) {
    const ir::Buffer* const target = ir::buffers_written(part).front();
    for (const ir::Buffer* buffer : ir::buffers_read(part)) {
      if (buffer == target || !written_.contains(buffer->slot) || copies_.contains(buffer)) continue;
      const ir::Buffer* const stored = new_temporary(program_, buffer->type, with(buffer->shape, 0, loop_.count));
      const Exprs place = graph_.indices(0, buffer->shape), row = with(place, 0, graph_.step(loop_.count, depth_));
      add_kernel(program_, step_,
                 {buffer->shape, ir::Write{{{stored, row, graph_.load(buffer, place)}}}, part.statements});
      copies_[buffer] = graph_.load(stored, row);
      stored_.push_back(stored);
      stored_bytes_ += bytes_of(buffer);
    }
    ir::rewrite(graph_, part, [&](Expr node, ExprSpan operands) -> Expr {
      if (node->op != ir::Op::load || !copies_.contains(node->buffer)) return nullptr;
      return ir::substitute(graph_, copies_.at(node->buffer), {0, {operands.begin() + 1, operands.end()}});
    });
    deferred_.push_back(std::move(part));
  }

  // Gives a kernel of the loop its steps from `first` on. The rows of stored operands count from there.
  void move_to(ir::Kernel& kernel, Expr first, Expr step, const Renaming& rows) const {
    ir::replace_steps(graph_, kernel,
                      [&](Expr old) { return old->position == depth_ ? graph_.add(step, first) : old; });
    ir::redirect(graph_, kernel, [&](Reference& one) {
      if (rows.contains(one.buffer)) one = {rows.at(one.buffer), with(without(one.subscripts, 0), 0, step)};
    });
  }

  Items segment(std::size_t depth, Expr first, std::int64_t count, const Renaming& rows) const {
    Items all{{{}, count, step_}};
    for (Item& item : all[0].body) move_to(item.kernel, first, graph_.step(count, depth), rows);
    for (ir::Kernel part : deferred_) {
      const bool sums = ir::is_plain_write(part) && !has_own_slices(ir::buffers_written(part).front());
      if (sums) {
        auto [term, domain] = spread_out(added_term(graph_, ir::assignments(part)->front()), part.domain);
        ir::Kernel terms = with_steps_at({domain, ir::Write{{{ir::buffers_written(part).front(), {}, term}}}},
                                         part.domain.size(), first, count, rows);
        add_kernel(program_, all, adding(part, ir::assignments(terms)->front().value, terms.domain));
      } else {
        add_kernel(program_, all, with_steps_at(std::move(part), 0, first, count, rows));
      }
    }
    return all;
  }

  // The kernel with a new axis for the steps.
  ir::Kernel with_steps_at(ir::Kernel kernel, std::size_t axis, Expr first, std::int64_t count,
                           const Renaming& rows) const {
    kernel.domain = with(kernel.domain, axis, count);
    const Exprs indices = graph_.indices(0, kernel.domain);
    ir::substitute_indices(graph_, kernel, without(indices, axis));
    move_to(kernel, first, indices[axis], rows);
    return kernel;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  const Item& loop_;
  const std::size_t depth_;
  const double most_bytes_;
  std::vector<Reference> all_;
  SlotSet written_, results_, leavers_;
  std::vector<ir::Kernel> core_, deferred_;
  Items before_, step_, after_;
  /// Where a buffer's present contents can be read after the loop, in indices over its shape.
  std::map<const ir::Buffer*, Expr> copies_;
  std::vector<const ir::Buffer*> stored_;
  double stored_bytes_ = 0;  // for one step
};

void distribute_within(ir::Program& program, Items& items, std::size_t depth, double most_bytes) {
  for (std::size_t k = 0; k < items.size(); ++k) {
    if (!items[k].is_loop()) continue;
    if (std::ranges::any_of(items[k].body, &Item::is_loop)) {
      distribute_within(program, items[k].body, depth + 1, most_bytes);
    } else if (std::optional<Items> parts = Distributor(program, items[k], depth, most_bytes).run()) {
      const std::size_t count = parts->size();
      items = without(std::move(items), k);
      insert_items(items, k, std::move(*parts));
      k += count - 1;
    }
  }
}

}  // namespace

void distribute_loops(ir::Program& program, Items& items) {
  double largest = 0;
  for (const Item& item : items) {
    for (const Reference& one : ir::references(item)) largest = std::max(largest, bytes_of(one.buffer));
  }
  distribute_within(program, items, 0, std::max(least_stored_bytes, 2 * largest));
}

}  // namespace ricci::transform::steps
