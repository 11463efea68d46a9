// Host allocations. Small ones share a block with their handle. Large ones are mapped, and reused once freed, since
// faulting fresh pages in costs more than most kernels do.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "array/memory.hpp"
#include "base/container.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"

namespace ricci::detail {
namespace {

constexpr std::size_t cache_line = 64, page = 4096, least_mapped = 128 << 10, huge_page = 2 << 20;

std::size_t round_up(std::size_t bytes, std::size_t step) { return (bytes + step - 1) / step * step; }

[[noreturn]] void out_of_memory(std::size_t bytes) {
  fail(ErrorKind::limit,
       "an array of {} bytes does not fit in the memory left to this process, of the {} bytes that it may use; free "
       "some, or "
       "split the work",
       bytes, usable_memory());
}

struct Mapping {
  void* start = nullptr;
  std::size_t bytes = 0;
};

// It only ever tries its lock, so a child forked while another thread held it goes without the pool.
class MappingPool {
 public:
  Mapping take(std::size_t bytes) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      for (auto idle = idle_.rbegin(); idle != idle_.rend(); ++idle) {
        if (idle->bytes < bytes || idle->bytes > bytes + bytes / 8) continue;
        const Mapping found = *idle;
        idle_.erase(std::next(idle).base());
        idle_bytes_ -= found.bytes;
        return found;
      }
      // Making room first keeps idle blocks from raising the process's peak by more than a little.
      shrink_to(std::max(idle_bytes_ - std::min(idle_bytes_, bytes), always_kept));
    }
    const auto map = [&] { return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); };
    void* start = map();
    if (start == MAP_FAILED) {
      clear();
      start = map();
    }
    if (start == MAP_FAILED) out_of_memory(bytes);
    if (bytes >= 2 * huge_page) madvise(start, bytes, MADV_HUGEPAGE);
    return {start, bytes};
  }

  void give(Mapping mapping) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      idle_.push_back(mapping);
      idle_bytes_ += mapping.bytes;
      shrink_to(usable_memory() / 16);
    } else {
      munmap(mapping.start, mapping.bytes);
    }
  }

  void clear() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) shrink_to(0);
  }

 private:
  static constexpr std::size_t always_kept = 16 << 20, most_blocks = 32;

  void shrink_to(std::size_t bytes) {
    while (idle_bytes_ > bytes || idle_.size() > most_blocks) {
      munmap(idle_.front().start, idle_.front().bytes);
      idle_bytes_ -= idle_.front().bytes;
      idle_.erase(idle_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Mapping> idle_;  // oldest first
  std::size_t idle_bytes_ = 0;
};

MappingPool& pool() {
  static auto* const instance = new MappingPool;
  return *instance;
}

struct InlineStorage final : Storage {
  InlineStorage() { bytes = block; }
  alignas(16) std::byte block[128];
};

struct HeapStorage final : Storage {
  explicit HeapStorage(std::size_t size) : block(std::malloc(size + cache_line)) {
    if (block == nullptr) out_of_memory(size);
    bytes = static_cast<std::byte*>(block) + (cache_line - reinterpret_cast<std::uintptr_t>(block) % cache_line);
  }
  ~HeapStorage() override { std::free(block); }
  void* block;
};

struct MappedStorage final : Storage {
  explicit MappedStorage(std::size_t size) : mapping(pool().take(round_up(size + page, page))) {
    // Arrays that all began on a page boundary would fight over the same cache sets.
    static std::atomic<std::size_t> colour{0};
    bytes = static_cast<std::byte*>(mapping.start) + colour.fetch_add(9 * cache_line, std::memory_order_relaxed) % page;
  }
  ~MappedStorage() override { pool().give(mapping); }
  Mapping mapping;
};

class HostMemory final : public Memory {
 public:
  std::shared_ptr<Storage> allocate(Device /*device*/, std::size_t bytes, Stream /*stream*/) override {
    if (bytes <= sizeof InlineStorage::block) return std::make_shared<InlineStorage>();
    if (bytes < least_mapped) return std::make_shared<HeapStorage>(bytes);
    if (bytes > usable_memory()) out_of_memory(bytes);
    return std::make_shared<MappedStorage>(bytes);
  }

  void copy(Side to, Side from, std::size_t bytes, Stream /*stream*/) override {
    std::memmove(to.bytes, from.bytes, bytes);
  }
};

}  // namespace

void release_host_memory() { pool().clear(); }

Memory& host_memory() {
  static auto* const instance = new HostMemory;
  return *instance;
}

}  // namespace ricci::detail
