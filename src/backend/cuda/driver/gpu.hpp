// One GPU: its context, its streams, and the rules for when a call waits.
#pragma once

#include <unordered_map>

#include "backend/cuda/driver/ledger.hpp"
#include "backend/cuda/driver/pool.hpp"

namespace ricci::backend::cuda {

/// What schedules need to know of a GPU. The defaults are an H100's.
struct Chip {
  int capability = 90;
  int multiprocessors = 132;
  int most_shared_bytes = 227 << 10;  // for one block
};

struct GpuInfo {
  int handle = 0;
  std::string name;
  Chip chip;
  std::size_t memory = 0;
};

/// A `device` error if there is no such GPU or Ricci cannot use it. It creates no context.
GpuInfo inspect_gpu(int index);

class Gpu {
 public:
  /// Opened on first use, and never closed.
  static Gpu& at(int index);

  ContextHandle context() const { return context_; }
  const GpuInfo& info() const { return info_; }

  std::shared_ptr<detail::Storage> allocate(std::size_t bytes, Stream stream);
  /// Comes between queuing work on scratch memory and letting go of that memory.
  void mark(Stream stream) { queue_for(stream)->mark(); }
  void submit(const Submission& submission);
  /// Waits if host memory takes part, or borrowed memory with no stream given.
  void copy(detail::Memory::Side to, detail::Memory::Side from, std::size_t bytes, Stream stream);
  void synchronize();

 private:
  explicit Gpu(const GpuInfo& info);

  std::shared_ptr<const Queue> queue_for(Stream stream);
  void enqueue(Storages storages, const std::shared_ptr<const Queue>& queue, FunctionRef<void()> work);
  void finish(Storages storages, const Queue& queue, bool wait, Ledger::Call call);

  GpuInfo info_;
  ContextHandle context_;
  Pool pool_;
  Ledger ledger_;
  std::shared_ptr<const Queue> default_queue_;
  std::mutex mutex_;
  std::unordered_map<unsigned long long, std::shared_ptr<const Queue>> queues_;  // by the driver's unique stream id
};

}  // namespace ricci::backend::cuda
