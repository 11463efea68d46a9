// The order in which a piece's generated functions are called, for each kind of sink.
#include <algorithm>
#include <cstring>

#include "backend/cpu/native/workers.hpp"
#include "backend/cpu/piece.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::size_t most_axes = 66, words_on_stack = 128;
// Each partition computes every point's bin, so more of them gain little.
constexpr int most_partitions = 8;

void call(const Module& module, Entry entry, Task& task) {
  reinterpret_cast<void (*)(Task*)>(module.functions()[static_cast<std::size_t>(entry)])(&task);
}

}  // namespace

class Piece::Run {
 public:
  Run(const Piece& piece, const Boxes& boxes, const Task& model, const Launch& launch)
      : piece_(piece),
        schedule_(piece.blueprint_.schedule),
        boxes_(boxes),
        model_(model),
        launch_(launch),
        threads_(threads_for(launch, boxes.cycles())) {}

  void all() {
    match(
        piece_.blueprint_.generic.kernel,
        [&](const ir::OneOf<ir::Write, ir::Reduce> auto&) { schedule_.splits ? reduce_in_parts() : run_boxes(true); },
        [&](const ir::Scan&) { schedule_.splits ? scan_in_parts() : run_boxes(false); },
        [&](const ir::Scatter&) { scatter(); }, [&](const ir::Select& select) { pack(select); },
        [](const ir::Sort&) { internal_error("a sort is not run as one piece"); });
  }

 private:
  // The fractions of the kernel that are done before and after a step; equal if it is not worth reporting.
  using Progress = std::pair<double, double>;
  using Work = FunctionRef<void(std::int64_t number, Task& task)>;

  void call(Entry entry, Task& task) const { cpu::call(*piece_.module_, entry, task); }
  bool failed() const { return has_failed(model_.status); }

  // Each task gets box `number × stride`, its thread's panels and `state_bytes` more, and a whole buffer's range.
  void each(std::int64_t count, std::int64_t stride, int threads, Progress part, std::size_t state_bytes,
            Work work) const {
    if (failed()) return;
    const auto scaled = [&](double done) { (*launch_.progress)(part.first + done * (part.second - part.first)); };
    const FunctionRef<void(double)> report = scaled;
    const bool reports = launch_.progress != nullptr && part.first < part.second;
    const Team team{threads, piece_.panels_bytes_ + state_bytes, reports ? &report : nullptr};
    run_tasks(team, count, [&](std::int64_t number, std::byte* scratch, const Poll& poll) {
      std::int64_t bounds[2 * most_axes];
      boxes_.locate(number * stride, bounds);
      Task task = model_;
      task.box = bounds;
      task.poll = &poll;
      Spills spills;
      task.spills = &spills;
      task.panels = scratch;
      task.state = scratch + piece_.panels_bytes_;
      task.end = task.capacity;
      work(number, task);
      return !failed();
    });
  }

  void each_box(Progress part, std::size_t state_bytes, Work work) const {
    each(boxes_.count(), 1, threads_, part, state_bytes, work);
  }

  // Gives every box a buffer of its own.
  void share_states() { shared_.emplace(static_cast<std::size_t>(boxes_.count()) * piece_.state_bytes_); }
  std::byte* state(std::int64_t box) const {
    return shared_->data() + static_cast<std::size_t>(box) * piece_.state_bytes_;
  }
  int merging_threads() const {
    return static_cast<std::size_t>(boxes_.count()) * piece_.state_bytes_ > (256 << 10) ? threads_ : 1;
  }

  // Each box does all of its own work. With `finishes`, totals that wait in a state buffer are then assigned.
  void run_boxes(bool finishes) const {
    each_box({0, 1}, piece_.state_bytes_, [&](std::int64_t, Task& task) {
      if (schedule_.keeps_state) call(Entry::clear, task);
      call(Entry::run, task);
      if (schedule_.keeps_state && finishes && !failed()) call(Entry::finish, task);
    });
  }

  void scatter() {
    switch (schedule_.bins) {
      case BinSharing::shared: return run_boxes(true);
      case BinSharing::private_: return scatter_privately();
      case BinSharing::partitioned: return scatter_by_range();
    }
  }

  void fold_boxes(Entry entry, Progress part) {
    share_states();
    each_box(part, 0, [&](std::int64_t box, Task& task) {
      task.state = state(box);
      call(Entry::clear, task);
      call(entry, task);
    });
  }

  // Pairwise, into the first.
  void merge(Task& task, std::int64_t first, std::int64_t count) const {
    for (std::int64_t gap = 1; gap < count; gap *= 2) {
      for (std::int64_t k = 0; k + gap < count; k += 2 * gap) {
        task.state = state(first + k);
        task.other_state = state(first + k + gap);
        call(Entry::merge, task);
      }
    }
    task.state = state(first);
  }

  void reduce_in_parts() {
    fold_boxes(Entry::run, {0, 1});
    const std::int64_t splits = boxes_.splits();
    each(boxes_.count() / splits, splits, merging_threads(), {}, 0, [&](std::int64_t group, Task& task) {
      merge(task, group * splits, splits);
      call(Entry::finish, task);
    });
  }

  void scan_in_parts() {
    fold_boxes(Entry::gather, {0, 0.4});
    const std::int64_t splits = boxes_.splits();
    each(boxes_.count() / splits, splits, merging_threads(), {}, 2 * piece_.state_bytes_,
         [&](std::int64_t group, Task& task) {
           std::byte *const running = task.state, *const total = running + piece_.state_bytes_;
           task.other_state = total;
           call(Entry::clear, task);
           for (std::int64_t box = group * splits; box < (group + 1) * splits; ++box) {
             std::memcpy(total, state(box), piece_.state_bytes_);
             std::memcpy(state(box), running, piece_.state_bytes_);
             call(Entry::merge, task);
           }
         });
    each_box({0.4, 1}, 0, [&](std::int64_t box, Task& task) {
      task.state = state(box);
      call(Entry::run, task);
    });
  }

  void scatter_privately() {
    fold_boxes(Entry::run, {0, 1});
    constexpr std::int64_t slice = 4096;
    each(divide_up(model_.pitch, slice), 0, merging_threads(), {}, 0, [&](std::int64_t number, Task& task) {
      const std::int64_t first = number * slice, end = std::min(first + slice, task.pitch);
      for (int replica = 0; replica < schedule_.replicas; ++replica) {
        task.first = first + replica * task.pitch;
        task.end = end + replica * task.pitch;
        merge(task, 0, boxes_.count());
      }
      task.first = std::min(first, piece_.bins_);
      task.end = std::min(end, piece_.bins_);
      call(Entry::finish, task);
    });
  }

  void scatter_by_range() {
    const int partitions = std::min(threads_, most_partitions);
    const std::int64_t width = divide_up(piece_.bins_, partitions);
    each(partitions, 0, threads_, {0, 1}, 0, [&](std::int64_t number, Task& task) {
      task.first = number * width;
      task.end = task.first + width;
      call(Entry::run, task);
    });
  }

  void pack(const ir::Select& select) {
    share_states();
    std::vector<std::int64_t> starts(static_cast<std::size_t>(boxes_.count()) + 1);
    each_box({0, 0.5}, 0, [&](std::int64_t box, Task& task) {
      task.state = state(box);
      call(Entry::gather, task);
      starts[box + 1] = task.end;
    });
    for (std::size_t box = 1; box < starts.size(); ++box) starts[box] += starts[box - 1];
    each_box({0.5, 1}, 0, [&](std::int64_t box, Task& task) {
      task.state = state(box);
      task.first = starts[box];
      task.end = starts[box + 1];
      if (task.first < task.end) call(Entry::run, task);
    });
    std::memcpy(reinterpret_cast<void*>(model_.words[select.count->slot]), &starts.back(), sizeof(std::int64_t));
  }

  const Piece& piece_;
  const Schedule& schedule_;
  const Boxes& boxes_;
  const Task& model_;
  const Launch& launch_;
  const int threads_;
  std::optional<Scratch> shared_;
};

void Piece::run(const Launch& launch) const {
  // A failed check leaves its kernel's outputs unwritten, so nothing may go on to use them.
  if (has_failed(launch.status)) return;
  const schedule::Generic& generic = blueprint_.generic;
  std::uint64_t few_words[words_on_stack];
  std::vector<std::uint64_t> many_words(generic.words() > words_on_stack ? generic.words() : 0);
  std::uint64_t* const words = many_words.empty() ? few_words : many_words.data();
  generic.pack(launch.slots, launch.scalars, launch.step, words);

  Task task = model_;
  task.words = words;
  task.status = launch.status;
  if (!lone_box_.empty()) {
    task.box = lone_box_.data();
    Reporter reporter(launch.progress);
    const auto must_stop = [&] { return !reporter.report([] { return 0.0; }); };
    const Poll poll = must_stop;
    task.poll = &poll;
    Spills spills;
    task.spills = &spills;
    call(*module_, Entry::run, task);
    return reporter.rethrow();
  }
  for (const Boxes& boxes : regions_) Run(*this, boxes, task, launch).all();
}

}  // namespace ricci::backend::cpu
