// A step touches only a few neighbouring slices of its history. They become a rolling window of small arrays, which a
// back end can keep on chip and a gradient can checkpoint. The history itself is written once, if anything needs it.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/batch.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// A step that writes less of a slice than this would spend its time on copying the rest.
constexpr double least_written_share = 0.4;
// A larger slice is not kept on chip, so its window would only add copies to a history that is stored anyway.
constexpr std::int64_t largest_slice_on_chip = 1 << 13;

double points_written(const Item& item, const ir::Buffer* buffer) {
  if (!item.is_loop()) {
    const bool writes = std::ranges::count(ir::buffers_written(item.kernel), buffer) != 0;
    return writes ? static_cast<double>(ir::volume(item.kernel.domain)) : 0;
  }
  double points = 0;
  for (const Item& inner : item.body) points += points_written(inner, buffer);
  return points * static_cast<double>(item.count);
}

// Slices are numbered by time: slice `step + lead` is the one at the subscript `sign × (step + lead)`.
class Roller {
 public:
  Roller(ir::Program& program, Items& items, std::size_t& at, const ir::Buffer* history, const ir::TimeAxis& time)
      : program_(program),
        graph_(*program.graph),
        items_(items),
        at_(at),
        history_(history),
        time_(time),
        steps_(items[at].count),
        slice_shape_(without(history->shape, time.axis)),
        place_(graph_.indices(0, slice_shape_)),
        statements_(statements_of(items[at])) {}

  void run(bool for_gradient) {
    const double slices_written = static_cast<double>(steps_) * static_cast<double>(ir::volume(slice_shape_));
    if (points_written(items_[at_], history_) < least_written_share * slices_written) return;
    const bool is_stored = is_needed_whole(), is_wide = time_.high > time_.low;
    if (is_stored && is_wide && !for_gradient && !fits_on_chip()) return;
    // A gather's gradient is a scatter, which would keep the backward steps from running as one kernel.
    formula_ = take_contents(program_, items_, at_, history_, !for_gradient);
    if (formula_ == nullptr && !is_wide) return;
    if (is_wide || !is_stored || !start_in_place()) make_window(is_stored);
    insert_items(items_, at_ + 1, std::move(after_));
    const std::size_t added = before_.size();
    insert_items(items_, at_, std::move(before_));
    at_ += added;
  }

 private:
  // One slice needs no window if the first kernel to touch it writes all of it.
  bool start_in_place() {
    const auto touches = [&](const Item& item) {
      return std::ranges::count(ir::references(item), history_, &Reference::buffer) != 0;
    };
    Item& first = *std::ranges::find_if(items_[at_].body, touches);
    if (first.is_loop() || !ir::is_plain_write(first.kernel) ||
        ir::volume(first.kernel.domain) != ir::volume(slice_shape_))
      return false;
    const auto fills = [&](const ir::Assignment& one) { return one.buffer == history_ && one.is_at_every_point(); };
    if (std::ranges::none_of(*ir::assignments(first.kernel), fills)) return false;
    ir::rewrite(graph_, first.kernel, [&](Expr node, ExprSpan operands) -> Expr {
      if (node->op != ir::Op::load || node->buffer != history_) return nullptr;
      return ir::substitute(graph_, formula_, {0, {operands.begin() + 1, operands.end()}});
    });
    fill_borders();
    return true;
  }

  void make_window(bool is_stored) {
    for (std::int64_t lead = time_.low; lead <= time_.high; ++lead)
      window_[lead] = new_temporary(program_, history_->type, slice_shape_);
    for (ir::Kernel* kernel : ir::kernels_in(items_[at_])) {
      ir::redirect(graph_, *kernel, [&](Reference& one) {
        if (one.buffer != history_) return;
        one.buffer = window_.at(ir::walk_of(one.subscripts[time_.axis], 0)->lead);
        one.subscripts = without(one.subscripts, time_.axis);
      });
    }
    for (std::int64_t lead = time_.low; lead < time_.high; ++lead)
      add(before_, {window_.at(lead), place_, original(graph_.size(lead))});
    Items step;
    add(step, {window_.at(time_.high), place_, original(slice_at(time_.high))});
    insert_items(items_[at_].body, 0, std::move(step));
    is_stored ? store_history() : serve_later_reads();
    shift_window();
  }

  std::span<Item> later() const { return std::span(items_).subspan(at_ + 1); }

  bool is_needed_whole() const {
    std::set<Expr> slices;
    for (const Item& item : later()) {
      for (const Reference& one : ir::references(item)) {
        if (one.buffer->slot != history_->slot) continue;
        if (one.writes || one.is_opaque || !one.subscripts[time_.axis]->is_constant()) return true;
        slices.insert(one.subscripts[time_.axis]);
      }
    }
    return !is_temporary(program_, history_) || std::ssize(slices) > widest_window;
  }

  bool fits_on_chip() const {
    const std::optional<schedule::Batch> batch =
        schedule::find_batch(program_, ir::kernels_in(std::as_const(items_[at_])));
    return batch && ir::volume(slice_shape_) / schedule::points_of(*batch) <= largest_slice_on_chip;
  }

  Expr slice_at(std::int64_t lead) const { return graph_.add(graph_.step(steps_), graph_.size(lead)); }
  Expr subscript_of(Expr slice) const { return time_.sign > 0 ? slice : graph_.sub(graph_.integer(0), slice); }
  Expr exists(Expr slice) const { return in_range(graph_, subscript_of(slice), history_->shape[time_.axis]); }
  Expr value_at(std::int64_t lead) const { return graph_.load(window_.at(lead), place_); }

  // What a slice held before the loop. A guarded read may name one that does not exist.
  Expr original(Expr slice) const {
    const Exprs subscripts = with(place_, time_.axis, subscript_of(slice));
    const Expr value =
        formula_ != nullptr ? ir::substitute(graph_, formula_, {0, subscripts}) : graph_.load(history_, subscripts);
    return graph_.if_(exists(slice), value, graph_.integer(0, history_->type));
  }

  void add(Items& list, const ir::Assignment& one) const {
    if (one.mask != graph_.boolean(false)) add_kernel(program_, list, {slice_shape_, ir::Write{{one}}, statements_});
  }

  void write_back(Items& list, Expr slice, std::int64_t lead) const {
    add(list, {history_, with(place_, time_.axis, subscript_of(slice)), value_at(lead),
               conjunction(graph_, exists(slice), nullptr)});
  }

  void store_history() {
    write_back(items_[at_].body, slice_at(time_.low_written), time_.low_written);
    for (std::int64_t lead = time_.low_written; lead < time_.high_written; ++lead)
      write_back(after_, graph_.size(steps_ + lead), lead);
    if (formula_ != nullptr) fill_borders();
  }

  void fill_borders() {
    const std::int64_t first = time_.sign * time_.low_written, last = time_.sign * (steps_ - 1 + time_.high_written);
    fill_untouched(0, std::min(first, last));
    fill_untouched(std::max(first, last) + 1, history_->shape[time_.axis]);
  }

  void fill_untouched(std::int64_t first, std::int64_t end) {
    first = std::max<std::int64_t>(first, 0);
    Extents domain = history_->shape;
    domain[time_.axis] = std::max<std::int64_t>(std::min(end, domain[time_.axis]) - first, 0);
    Exprs subscripts = graph_.indices(0, domain);
    subscripts[time_.axis] = graph_.add(subscripts[time_.axis], graph_.size(first));
    const ir::Assignment filling{history_, subscripts, ir::substitute(graph_, formula_, {0, subscripts})};
    add_kernel(program_, before_, {domain, ir::Write{{filling}}, statements_});
  }

  // An array that ends up holding one slice.
  const ir::Buffer* holder_of(std::int64_t slice) {
    if (slice >= steps_ + time_.low && slice < steps_ + time_.high) return window_.at(slice - steps_);
    if (slice == steps_ - 1 + time_.high) return window_.at(time_.high);
    const ir::Buffer* const holder = new_temporary(program_, history_->type, slice_shape_);
    add(before_, {holder, place_, original(graph_.size(slice))});
    const Expr is_now = graph_.eq(slice_at(time_.low_written), graph_.size(slice));
    add(items_[at_].body, {holder, place_, value_at(time_.low_written), is_now});
    return holder;
  }

  void serve_later_reads() {
    std::map<std::int64_t, const ir::Buffer*> holders;
    for (Item& item : later()) {
      for (ir::Kernel* kernel : ir::kernels_in(item)) {
        ir::redirect(graph_, *kernel, [&](Reference& one) {
          if (one.buffer != history_) return;
          const std::int64_t slice = time_.sign * one.subscripts[time_.axis]->integer();
          if (!holders.contains(slice)) holders[slice] = holder_of(slice);
          one = {holders.at(slice), without(one.subscripts, time_.axis)};
        });
      }
    }
  }

  void shift_window() {
    for (std::int64_t lead = time_.low; lead < time_.high; ++lead)
      add(items_[at_].body, {window_.at(lead), place_, value_at(lead + 1)});
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Items& items_;
  std::size_t& at_;
  const ir::Buffer* history_;
  const ir::TimeAxis time_;
  const std::int64_t steps_;
  const Extents slice_shape_;
  const Exprs place_;
  const std::set<std::uint32_t> statements_;
  /// Null if the history's earlier contents are read from memory.
  Expr formula_ = nullptr;
  std::map<std::int64_t, const ir::Buffer*> window_;  // by lead
  Items before_, after_;
};

}  // namespace

void roll_histories(ir::Program& program, Items& items, std::size_t& at, bool for_gradient) {
  for (const ir::Buffer* history : own_targets(program, items[at])) {
    const std::optional<ir::TimeAxis> time = ir::time_axis(ir::references(items[at]), history, 0);
    if (time && time->high - time->low < widest_window) Roller(program, items, at, history, *time).run(for_gradient);
  }
}

}  // namespace ricci::transform::steps
