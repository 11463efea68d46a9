// A gradient's tape holds something of every step. Where that is large, the forward loop saves only its state, once for
// each segment of about √n steps, and the backward loop runs a segment again just before it needs that segment's tape.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/steps/parts.hpp"

namespace ricci::transform::steps {
namespace {

// A tape is left whole if it is this small, or no larger than twice the arguments and results together.
constexpr double small_tape_bytes = 4 << 20;
// A segment's tape is at least this large, so that launching it costs little.
constexpr double least_segment_bytes = 1 << 20;
// Checkpoints cost another forward run, so they must save this factor of memory.
constexpr double least_saving = 2;

using Renaming = std::map<std::uint32_t, std::uint32_t>;

class Checkpointer {
 public:
  Checkpointer(ir::Program& program, Items& items, std::size_t forward, std::size_t backward)
      : program_(program),
        graph_(*program.graph),
        items_(items),
        forward_(forward),
        backward_(backward),
        steps_(items[forward].count),
        statements_(statements_of(items[forward])) {}

  bool run() {
    const double tape_bytes = find_tapes();
    double given_bytes = 0;
    for (std::uint32_t slot = 0; slot < program_.slots.size(); ++slot)
      given_bytes += program_.slots[slot].role != ir::Slot::Role::temporary ? bytes_in(slot) : 0;
    const double harmless_bytes = std::max(small_tape_bytes, 2 * given_bytes);
    if (tape_bytes <= harmless_bytes) return false;

    find_replay();
    double state_bytes = 0;
    for (const std::uint32_t slot : state_) state_bytes += bytes_in(slot);
    const auto steps = static_cast<double>(steps_);
    const double step_bytes = tape_bytes / steps;
    const double length =
        std::ceil(std::max({std::sqrt(steps * state_bytes / step_bytes), least_segment_bytes / step_bytes, 2.0}));
    if ((length * step_bytes + steps / length * state_bytes) * least_saving > tape_bytes) return false;
    const double longest = std::min(std::max(1.5 * length, harmless_bytes / step_bytes), steps - 1);
    length_ =
        segment_length(steps_, static_cast<std::int64_t>(length), static_cast<std::int64_t>(std::max(longest, length)));
    segments_ = (steps_ - 1) / length_;
    rewrite_loops();
    return true;
  }

 private:
  double bytes_in(std::uint32_t slot) const {
    const detail::Layout& layout = *program_.slots[slot].layout;
    return static_cast<double>(layout.size) * static_cast<double>(layout.item_size);
  }

  // A tape is written by the forward loop alone, a row for each step, and read by the backward loop alone, in reverse.
  double find_tapes() {
    for (const ir::Buffer* buffer : own_targets(program_, items_[forward_])) {
      if (is_temporary(program_, buffer) && !buffer->shape.empty() && buffer->shape[0] == steps_)
        tapes_.insert(buffer->slot);
    }
    for (std::size_t k = 0; k < items_.size(); ++k) {
      for (const Reference& one : ir::references(items_[k])) {
        if (!tapes_.contains(one.buffer->slot)) continue;
        const std::optional<ir::Walk> walk = one.is_opaque ? std::nullopt : ir::walk_of(one.subscripts[0], 0);
        const bool fits = walk && (one.writes ? k == forward_ && walk->sign == 1 && walk->lead == 0
                                              : k == backward_ && walk->sign == -1 && walk->lead == 1 - steps_);
        if (!fits) tapes_.erase(one.buffer->slot);
      }
    }
    double bytes = 0;
    for (const std::uint32_t slot : tapes_) bytes += bytes_in(slot);
    return bytes;
  }

  // The part of the forward loop that the tapes come from.
  void find_replay() {
    Items loop{items_[forward_]};
    SlotSet live = tapes_;
    remove_dead_stores(program_, loop, live, /*keeps_checks=*/false);
    replay_ = std::move(loop.at(0).body);
    const SlotSet written = Uses(replay_).written;
    const SlotSet changed = Uses(std::span(items_).subspan(forward_, backward_ - forward_ + 1)).written;
    for (const std::uint32_t slot : live) {
      if (!tapes_.contains(slot) && meet(program_, {slot}, changed))
        (written.contains(slot) ? state_ : constants_).insert(slot);
    }
    std::ranges::set_difference(written, tapes_, std::inserter(own_, own_.end()));
    own_.insert(constants_.begin(), constants_.end());
  }

  std::uint32_t new_slot_like(std::uint32_t slot, const Shape& shape) const {
    return program_.add_temporary(program_.slots[slot].layout->dtype, shape);
  }
  Shape shape_of(std::uint32_t slot) const { return program_.slots[slot].layout->shape; }

  // Either slot may have a first axis more than the other, which `row` subscripts.
  void add_copy(Items& list, std::uint32_t to, std::uint32_t from, Expr row = nullptr) const {
    const Shape domain = shape_of(shape_of(to).size() < shape_of(from).size() ? to : from);
    const auto place = [&](std::uint32_t slot) {
      const Exprs indices = graph_.indices(0, domain);
      return shape_of(slot).size() > domain.size() ? with(indices, 0, row) : indices;
    };
    ir::Write write;
    for (int part = 0; part < parts_in(program_.slots[to].layout->dtype); ++part)
      write.assignments.push_back(
          {program_.buffer(to, part), place(to), graph_.load(program_.buffer(from, part), place(from))});
    add_kernel(program_, list, {domain, std::move(write), statements_});
  }

  // A loop at `depth` over `count` of a body's steps, from `first` on. Its tapes have a row for each of those.
  Item segment(const Items& body, std::size_t depth, Expr first, std::int64_t count, const Renaming& renaming) const {
    const Expr step = graph_.step(count, depth);
    Item loop{{}, count, retimed(graph_, body, 0, graph_.add(step, first), depth)};
    for (ir::Kernel* kernel : ir::kernels_in(loop)) {
      ir::redirect(graph_, *kernel, [&](Reference& one) {
        const std::uint32_t slot = one.buffer->slot;
        if (!renaming.contains(slot)) return;
        one.buffer = program_.buffer(renaming.at(slot), part_of(*one.buffer));
        if (tapes_.contains(slot)) one.subscripts[0] = one.writes ? step : graph_.sub(graph_.size(count - 1), step);
      });
    }
    return loop;
  }

  Items without_tapes(Items body) const {
    Item loop{{}, 1, std::move(body)};
    for (ir::Kernel* kernel : ir::kernels_in(loop)) {
      if (ir::assignments(*kernel) == nullptr) continue;
      std::erase_if(*ir::assignments(*kernel),
                    [&](const ir::Assignment& one) { return tapes_.contains(one.buffer->slot); });
    }
    return std::move(loop.body);
  }

  // The last segment, which may be shorter, keeps its tape from the first run.
  void rewrite_loops() {
    Renaming short_tapes;
    for (const std::uint32_t slot : tapes_)
      short_tapes[slot] = new_slot_like(slot, with(without(shape_of(slot), 0), 0, length_));
    Renaming for_replay = short_tapes;
    for (const std::uint32_t slot : own_) for_replay[slot] = new_slot_like(slot, shape_of(slot));

    const std::int64_t rest = steps_ - segments_ * length_;
    const Expr number = graph_.step(segments_), from_end = graph_.sub(graph_.size(segments_ - 1), number);
    const auto start_of = [&](Expr segment) { return graph_.mul(segment, graph_.size(length_)); };
    Items forward, backward;
    for (const std::uint32_t slot : constants_) add_copy(forward, for_replay.at(slot), slot);
    Item saving{{}, segments_}, replaying{{}, segments_};
    for (const std::uint32_t slot : state_) {
      const std::uint32_t checkpoints = new_slot_like(slot, with(shape_of(slot), 0, segments_));
      add_copy(saving.body, checkpoints, slot, number);
      add_copy(replaying.body, for_replay.at(slot), checkpoints, from_end);
    }
    saving.body.push_back(segment(without_tapes(items_[forward_].body), 1, start_of(number), length_, {}));
    forward.push_back(std::move(saving));
    forward.push_back(segment(items_[forward_].body, 0, graph_.size(steps_ - rest), rest, short_tapes));

    backward.push_back(segment(items_[backward_].body, 0, graph_.integer(0), rest, short_tapes));
    replaying.body.push_back(segment(replay_, 1, start_of(from_end), length_, for_replay));
    replaying.body.push_back(
        segment(items_[backward_].body, 1, graph_.add(start_of(number), graph_.size(rest)), length_, short_tapes));
    backward.push_back(std::move(replaying));

    items_ = without(std::move(items_), backward_);
    insert_items(items_, backward_, std::move(backward));
    items_ = without(std::move(items_), forward_);
    insert_items(items_, forward_, std::move(forward));
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Items& items_;
  const std::size_t forward_, backward_;
  const std::int64_t steps_;
  const std::set<std::uint32_t> statements_;
  Items replay_;
  /// The replay works on copies of `own_`. Of those, `state_` passes from step to step, and `constants_` is only read,
  /// but changes before the replay is done.
  SlotSet tapes_, own_, state_, constants_;
  std::int64_t length_ = 0, segments_ = 0;
};

bool is_plain_loop(const Item& item) {
  return item.is_loop() && std::ranges::none_of(ir::references(item), &Reference::is_opaque);
}

}  // namespace

void add_checkpoints(ir::Program& program, Items& items) {
  for (std::size_t forward = 0; forward < items.size(); ++forward) {
    for (std::size_t backward = forward + 1; items[forward].is_loop() && backward < items.size(); ++backward) {
      if (items[backward].count == items[forward].count && is_plain_loop(items[forward]) &&
          Checkpointer(program, items, forward, backward).run())
        break;
    }
  }
}

}  // namespace ricci::transform::steps
