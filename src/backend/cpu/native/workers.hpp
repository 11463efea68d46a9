// Shares numbered tasks among threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/function_ref.hpp"

namespace ricci::backend::cpu {

/// How many threads can work at once. It is 1 in the child of a process that had started its workers.
int available_threads();

/// Memory for generated code to work in, aligned to a cache line. A thread keeps its last block for the next use.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

struct Team {
  int threads = 1;
  std::size_t scratch_bytes = 0;  // for each thread
  /// Null, or called on the calling thread with the fraction done. If it throws, no further task starts.
  const FunctionRef<void(double)>* progress = nullptr;
};

/// Calls `work` for 0..count on the calling thread and up to `team.threads - 1` others. A task that returns false
/// stops the rest.
void run_tasks(const Team& team, std::int64_t count, FunctionRef<bool(std::int64_t task, std::byte* scratch)> work);

}  // namespace ricci::backend::cpu
