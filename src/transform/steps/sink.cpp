// A statement that reads a history slice by slice, or sums it over time, moves into the loop that makes the history.
// It then takes each slice as soon as that is final, so the history need not be stored.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/linear.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// A reader that does more with each element, such as a matrix product, runs better over all steps at once.
constexpr double most_operations_for_element = 128;

/// The reader's index is `sign × (step + lead)`.
struct Timing {
  std::int64_t sign = 0, lead = INT64_MAX;
};

class ReaderSinker {
 public:
  ReaderSinker(ir::Program& program, Items& items, std::size_t& at, bool for_gradient)
      : program_(program), graph_(*program.graph), items_(items), at_(at), for_gradient_(for_gradient) {}

  void run() {
    for (std::size_t k = at_ + 1; k < items_.size(); ++k) {
      if (items_[k].is_loop() || !ir::is_plain_write(items_[k].kernel) || !is_candidate(k)) continue;
      Items replacement;
      const bool is_gone = sink_slices(k, replacement);
      if (!is_gone && !sink_fold(k, replacement)) continue;
      const std::size_t count = replacement.size(), added = before_.size();
      items_ = without(std::move(items_), k);
      insert_items(items_, k, std::move(replacement));
      insert_items(items_, at_, std::exchange(before_, {}));
      at_ += added;
      // What is left of a reader may have another fold to give.
      k += added + count - (is_gone ? 1 : 2);
    }
  }

 private:
  bool is_candidate(std::size_t k) {
    const ir::Kernel& reader = items_[k].kernel;
    const std::vector<Reference> in_loop = ir::references(items_[at_]);
    written_ = Uses({&items_[at_], 1}).written;
    histories_.clear();
    double elements = 0;
    bool saves_memory = false;
    for (const ir::Buffer* buffer : own_targets(program_, items_[at_])) {
      const std::optional<ir::TimeAxis> time = ir::time_axis(in_loop, buffer, 0);
      if (!time || std::ranges::count(ir::buffers_read(reader), buffer) == 0) continue;
      histories_.emplace(buffer, *time);
      elements = std::max(elements, static_cast<double>(ir::volume(buffer->shape)));
      saves_memory = saves_memory || is_temporary(program_, buffer);
    }
    return saves_memory && ir::operations(reader) <= most_operations_for_element * elements;
  }

  // Whether the kernel could run before everything between the loop and `items_[k]`.
  bool can_rise(const ir::Kernel& kernel, std::size_t k) const {
    const Uses own(kernel), loop({&items_[at_], 1});
    return commute(program_, own, Uses(std::span(items_).subspan(at_ + 1, k - at_ - 1))) &&
           !meet(program_, own.written, loop.read) && !meet(program_, own.written, loop.written);
  }

  // Every read of what the loop writes must be of a history, at this index plus a constant.
  std::optional<Timing> timing_of(const ir::Kernel& kernel, std::size_t axis) const {
    Timing timing;
    for (const Reference& one : ir::references(kernel)) {
      if (!meet(program_, {one.buffer->slot}, written_)) continue;
      const auto history = histories_.find(one.buffer);
      if (history == histories_.end()) return std::nullopt;
      const ir::TimeAxis& time = history->second;
      const ir::Linear form = ir::linear_form(one.subscripts[time.axis]);
      if (form.terms.size() != 1 || form.coefficient(0, axis) != 1 || time.sign == -timing.sign) return std::nullopt;
      timing = {time.sign, std::min(timing.lead, time.low_written - time.sign * form.constant)};
    }
    const std::int64_t inside = steps_within(timing, kernel.domain[axis]);
    if (timing.sign == 0 || inside <= 0 || kernel.domain[axis] - inside > 2 * widest_window) return std::nullopt;
    return timing;
  }

  std::pair<std::int64_t, std::int64_t> covered(const Timing& timing, std::int64_t extent) const {
    if (timing.sign == 0) return {0, 0};
    const std::int64_t a = timing.sign * timing.lead, b = timing.sign * (items_[at_].count - 1 + timing.lead);
    return {std::max<std::int64_t>(std::min(a, b), 0), std::min(std::max(a, b) + 1, extent)};
  }

  std::int64_t steps_within(const Timing& timing, std::int64_t extent) const {
    const auto [first, end] = covered(timing, extent);
    return end - first;
  }

  void add_slice(Items& list, ir::Kernel kernel, std::size_t axis, Expr index) const {
    const Expr inside = in_range(graph_, index, kernel.domain[axis]);
    Exprs indices(kernel.domain.size());
    indices[axis] = index;
    ir::substitute_indices(graph_, kernel, indices);
    kernel.domain[axis] = 1;
    for (ir::Assignment& one : *ir::assignments(kernel)) one.mask = conjunction(graph_, inside, one.mask);
    add_kernel(program_, list, std::move(kernel));
  }

  // The slices that no step makes final are left to `rest`.
  void sink(const ir::Kernel& kernel, std::size_t axis, const Timing& timing, Items& rest) {
    const Expr time = graph_.add(graph_.step(items_[at_].count), graph_.size(timing.lead));
    add_slice(items_[at_].body, kernel, axis, timing.sign > 0 ? time : graph_.sub(graph_.integer(0), time));
    const auto [first, end] = covered(timing, kernel.domain[axis]);
    for (std::int64_t index = 0; index < first; ++index) add_slice(rest, kernel, axis, graph_.size(index));
    for (std::int64_t index = end; index < kernel.domain[axis]; ++index)
      add_slice(rest, kernel, axis, graph_.size(index));
  }

  bool sink_slices(std::size_t k, Items& replacement) {
    const ir::Kernel& reader = items_[k].kernel;
    const Uses uses(reader);
    if (!can_rise(reader, k) || meet(program_, uses.read, uses.written) ||
        std::ranges::any_of(*ir::assignments(reader), &ir::Assignment::per_row))
      return false;
    for (std::size_t axis = 0; axis < reader.domain.size(); ++axis) {
      const std::optional<Timing> timing = timing_of(reader, axis);
      if (!timing) continue;
      sink(reader, axis, *timing, replacement);
      return true;
    }
    return false;
  }

  // Each element of a slice gets a running total of its own, so the steps stay independent, and the reader folds those.
  bool sink_fold(std::size_t k, Items& replacement) {
    ir::Kernel reader = items_[k].kernel;
    for (const Expr fold : ir::postorder(ir::roots(std::as_const(reader)), ir::holds_fold)) {
      if (fold->op != ir::Op::fold || !ir::stands_alone(fold) || !ir::has_fixed_extents(fold) || !fold->speculatable)
        continue;
      const ir::Monoid monoid = ir::monoid_of(fold);
      // The gradient of a running extreme would settle ties in another order.
      const bool is_sum = monoid.traits.reducer == ir::Reducer::sum;
      if (!(is_sum || (monoid.traits.exact && monoid.traits.commutative && !for_gradient_)) ||
          (monoid.identity->axes | monoid.combine->axes) != 0)
        continue;
      for (std::size_t position = 0; position < fold->extents().size(); ++position) {
        const Expr total = running_total(k, fold, position, replacement);
        if (total == nullptr) continue;
        ir::rewrite(graph_, reader, [&](Expr node, ExprSpan) { return node == fold ? total : nullptr; });
        replacement.push_back({std::move(reader)});
        return true;
      }
    }
    return false;
  }

  // Gives what stands for the fold, or null if its index at `position` does not follow the steps.
  Expr running_total(std::size_t k, Expr fold, std::size_t position, Items& rest) {
    const ir::Kernel& reader = items_[k].kernel;
    const std::size_t rank = reader.domain.size(), axis = rank + position;
    Extents domain = restricted(reader.domain, fold->axes);
    Exprs inner;
    for (const Expr extent : fold->extents()) {
      inner.push_back(graph_.index(0, domain.size(), extent->integer()));
      domain.push_back(extent->integer());
    }
    const Exprs term = ir::substitute(graph_, fold->operands[0]->operands, {fold->level, inner});
    ir::Kernel reads{domain, ir::Write{}};
    for (const Expr part : term) ir::assignments(reads)->push_back({new_temporary(program_, part->type, {}), {}, part});
    const std::optional<Timing> timing = can_rise(reads, k) ? timing_of(reads, axis) : std::nullopt;
    const Extents shape = without(domain, axis);
    std::int64_t slice = 1;
    for (const auto& [buffer, time] : histories_)
      slice = std::max(slice, ir::volume(without(buffer->shape, time.axis)));
    if (!timing || domain.size() >= 64 || ir::volume(shape) > 2 * slice) return nullptr;

    // Terms are added one after another, which float32 would not bear for long.
    ir::Monoid monoid = ir::monoid_of(fold);
    std::vector<ir::Type> types(fold->parts.begin(), fold->parts.end());
    if (monoid.traits.reducer == ir::Reducer::sum) {
      std::ranges::replace(types, ir::Type::float32, ir::Type::float64);
      monoid = ir::primitive_monoid(graph_, ir::Prim::add, types, monoid.level);
    }
    const Exprs place = without(graph_.indices(0, domain), axis), own = graph_.indices(0, shape);
    ir::Write start, update;
    Exprs so_far, widened, finished;
    for (std::size_t part = 0; part < types.size(); ++part) {
      const ir::Buffer* const totals = new_temporary(program_, types[part], shape);
      start.assignments.push_back({totals, own, monoid.identity->operands[part]});
      update.assignments.push_back({totals, place});
      so_far.push_back(graph_.load(totals, place));
      widened.push_back(graph_.cast(term[part], types[part]));
    }
    const Exprs combined = ir::combine(graph_, monoid, so_far, widened);
    for (std::size_t part = 0; part < types.size(); ++part) update.assignments[part].value = combined[part];
    add_kernel(program_, before_, {shape, std::move(start), reader.statements});
    sink({domain, std::move(update), reader.statements}, axis, *timing, rest);

    Exprs at_start(domain.size());
    for (std::size_t own_axis = 0; own_axis < rank; ++own_axis)
      at_start[own_axis] = domain[own_axis] == 1 ? graph_.integer(0) : nullptr;
    const std::uint64_t folded = ((std::uint64_t{1} << inner.size()) - 1) << rank & ~(std::uint64_t{1} << axis);
    const Exprs totals = fold_axes(graph_, monoid, ir::substitute(graph_, so_far, {0, at_start}), domain, folded);
    for (std::size_t part = 0; part < types.size(); ++part)
      finished.push_back(graph_.cast(totals[part], fold->parts[part]));
    return graph_.tuple(finished);
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Items& items_;
  std::size_t& at_;
  bool for_gradient_;
  SlotSet written_;
  /// Those that the present reader reads.
  std::map<const ir::Buffer*, ir::TimeAxis> histories_;
  Items before_;
};

}  // namespace

void sink_readers(ir::Program& program, Items& items, std::size_t& at, bool for_gradient) {
  ReaderSinker(program, items, at, for_gradient).run();
}

}  // namespace ricci::transform::steps
