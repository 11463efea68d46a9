#include "backend/staging.hpp"

#include <map>
#include <mutex>

#include "backend/cuda/driver/gpu.hpp"

namespace ricci::backend {
namespace {

class IdleBlocks {
 public:
  using Key = std::pair<int, Staging>;  // the GPU's number first

  /// Null if there is none.
  void* take(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(key);
    return found != blocks_.end() ? blocks_.extract(found).mapped() : nullptr;
  }

  void give(Key key, void* block) {
    const std::lock_guard lock(mutex_);
    blocks_.emplace(key, block);
  }

 private:
  std::mutex mutex_;
  std::multimap<Key, void*> blocks_;
};

}  // namespace

std::shared_ptr<void> borrow_staging(Device gpu, Staging kind) {
  static auto* const idle = new IdleBlocks;
  const IdleBlocks::Key key{gpu.index(), kind};
  void* block = idle->take(key);
  if (block == nullptr) {
    const cuda::ContextScope scope(cuda::Gpu::at(gpu.index()).context());
    const cuda::Driver& api = cuda::driver();
    cuda::check(kind == Staging::device ? api.allocate_for_good(&block, staging_bytes)
                                        : api.allocate_host(&block, staging_bytes, cuda::host_portable_and_mapped),
                "allocating a buffer for messages");
  }
  return {block, [key](void* returned) { idle->give(key, returned); }};
}

void with_current_gpu(Device gpu, FunctionRef<void()> work) {
  const cuda::ContextScope scope(cuda::Gpu::at(gpu.index()).context());
  work();
}

}  // namespace ricci::backend
