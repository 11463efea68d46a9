#include "backend/cpu/native/workers.hpp"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <vector>

#include "backend/cpu/native/isa.hpp"
#include "base/fail.hpp"
#include "base/per_thread.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::size_t most_kept_bytes = 8 << 20;
constexpr std::chrono::milliseconds progress_interval(20);

constinit std::atomic<bool> workers_lost = false;

// The workers do not survive a fork, and the child may find their locks held.
void watch_for_fork() {
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { workers_lost = true; });
}

struct KeptBlock {
  std::byte* data = nullptr;
  std::size_t bytes = 0;

  ~KeptBlock() { std::free(data); }
};

// Each thread starts on a run of tasks of its own, the same from one call to the next, so that it streams through
// memory and finds its data in its own cache. It then helps with the others' runs.
class Queue {
 public:
  Queue(const Team& team, std::int64_t count, std::int64_t runs, FunctionRef<bool(std::int64_t, std::byte*)> work)
      : team_(team), count_(count), work_(work), runs_(static_cast<std::size_t>(runs)) {
    std::int64_t end = 0;
    for (std::int64_t k = 0; k < runs; ++k) {
      runs_[k].next.store(end, std::memory_order_relaxed);
      runs_[k].end = end += count / runs + (k < count % runs ? 1 : 0);
    }
  }

  void drain(std::size_t first_run, const FunctionRef<void(double)>* progress) {
    using Clock = std::chrono::steady_clock;
    const Scratch scratch(team_.scratch_bytes);
    Clock::time_point reported{};
    for (std::size_t k = 0; k < runs_.size(); ++k) {
      Run& run = runs_[(first_run + k) % runs_.size()];
      for (std::int64_t task = run.take(); task < run.end; task = run.take()) {
        if (!work_(task, scratch.data())) return stop();
        if (progress == nullptr || Clock::now() - reported < progress_interval) continue;
        (*progress)(fraction_taken());
        reported = Clock::now();
      }
    }
  }

  void stop() {
    for (Run& run : runs_) run.next = run.end;
  }

 private:
  struct alignas(cache_line) Run {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;

    std::int64_t take() { return next.load(std::memory_order_relaxed) < end ? next++ : end; }
  };

  double fraction_taken() const {
    std::int64_t left = 0;
    for (const Run& run : runs_) left += std::max<std::int64_t>(0, run.end - run.next);
    return static_cast<double>(count_ - left) / static_cast<double>(count_);
  }

  const Team& team_;
  const std::int64_t count_;
  const FunctionRef<bool(std::int64_t, std::byte*)> work_;
  std::vector<Run> runs_;
};

std::size_t own_run() { return static_cast<std::size_t>(std::max(0, tbb::this_task_arena::current_thread_index())); }

}  // namespace

int available_threads() {
  if (workers_lost) return 1;
  watch_for_fork();
  return tbb::this_task_arena::max_concurrency();
}

Scratch::Scratch(std::size_t bytes) {
  if (bytes == 0) return;
  if (KeptBlock* const kept = per_thread<KeptBlock>(); kept != nullptr && kept->bytes >= bytes) {
    data_ = std::exchange(kept->data, nullptr);
    bytes_ = std::exchange(kept->bytes, 0);
    return;
  }
  bytes_ = (bytes + cache_line - 1) / cache_line * cache_line;
  data_ = static_cast<std::byte*>(std::aligned_alloc(cache_line, bytes_));
  if (data_ == nullptr) fail(ErrorKind::limit, "the cpu has no room for {} bytes of scratch memory", bytes_);
}

Scratch::~Scratch() {
  if (data_ == nullptr) return;
  KeptBlock* const kept = per_thread<KeptBlock>();
  if (kept != nullptr && bytes_ > kept->bytes && bytes_ <= most_kept_bytes) {
    std::swap(data_, kept->data);
    kept->bytes = bytes_;
  }
  std::free(data_);
}

void run_tasks(const Team& team, std::int64_t count, FunctionRef<bool(std::int64_t, std::byte*)> work) {
  const std::int64_t threads = std::clamp<std::int64_t>(count, 1, team.threads);
  Queue queue(team, count, threads, work);
  if (threads == 1) return queue.drain(0, team.progress);

  // Isolated, so that while it waits the calling thread takes up no tasks of a caller that uses oneTBB too.
  tbb::this_task_arena::isolate([&] {
    tbb::task_group group;
    try {
      for (std::int64_t k = 1; k < threads; ++k) group.run([&queue] { queue.drain(own_run(), nullptr); });
      queue.drain(own_run(), team.progress);
    } catch (...) {
      queue.stop();
      group.wait();
      throw;
    }
    group.wait();
  });
}

}  // namespace ricci::backend::cpu
