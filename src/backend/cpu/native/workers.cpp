#include "backend/cpu/native/workers.hpp"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/per_thread.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::size_t cache_line = 64;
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

class Queue {
 public:
  Queue(const Team& team, std::int64_t count, FunctionRef<bool(std::int64_t, std::byte*)> work)
      : team_(team), count_(count), work_(work) {}

  void drain(const FunctionRef<void(double)>* progress) {
    using Clock = std::chrono::steady_clock;
    const Scratch scratch(team_.scratch_bytes);
    Clock::time_point reported{};
    for (std::int64_t task = next_++; task < count_; task = next_++) {
      if (!work_(task, scratch.data())) return stop();
      if (progress == nullptr || Clock::now() - reported < progress_interval) continue;
      (*progress)(static_cast<double>(task + 1) / static_cast<double>(count_));
      reported = Clock::now();
    }
  }

  void stop() { next_ = count_; }

 private:
  const Team& team_;
  const std::int64_t count_;
  const FunctionRef<bool(std::int64_t, std::byte*)> work_;
  alignas(cache_line) std::atomic<std::int64_t> next_ = 0;
};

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
  Queue queue(team, count, work);
  const std::int64_t helpers = std::min<std::int64_t>(team.threads, count) - 1;
  if (helpers <= 0) return queue.drain(team.progress);

  // Isolated, so that while it waits the calling thread takes up no tasks of a caller that uses oneTBB too.
  tbb::this_task_arena::isolate([&] {
    tbb::task_group group;
    try {
      for (std::int64_t k = 0; k < helpers; ++k) group.run([&queue] { queue.drain(nullptr); });
      queue.drain(team.progress);
    } catch (...) {
      queue.stop();
      group.wait();
      throw;
    }
    group.wait();
  });
}

}  // namespace ricci::backend::cpu
