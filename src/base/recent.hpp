#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/digest.hpp"

namespace ricci {

/// A bounded cache that threads can share. When it is full, it forgets the entry that was used longest ago.
template <class T>
class Recent {
 public:
  explicit Recent(std::size_t capacity) : capacity_(capacity) {}

  /// Null if there is none.
  std::shared_ptr<const T> find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    if (latest_ == nullptr || latest_->first != key) {
      const auto entry = entries_.find(key);
      if (entry == entries_.end()) return nullptr;
      latest_ = &*entry;
      latest_->second.used_at = ++clock_;
    }
    return latest_->second.value;
  }

  /// Gives the entry that is kept: another thread's, if it came first.
  std::shared_ptr<const T> insert(const Digest& key, std::shared_ptr<const T> value) {
    std::shared_ptr<const T> evicted;  // released after the lock is
    const std::lock_guard lock(mutex_);
    latest_ = nullptr;
    if (entries_.size() >= capacity_) {
      auto oldest = entries_.begin();
      for (auto entry = oldest; entry != entries_.end(); ++entry) {
        if (entry->second.used_at < oldest->second.used_at) oldest = entry;
      }
      evicted = std::move(oldest->second.value);
      entries_.erase(oldest);
    }
    return entries_.try_emplace(key, Entry{value, ++clock_}).first->second.value;
  }

 private:
  struct Entry {
    std::shared_ptr<const T> value;
    std::uint64_t used_at;
  };

  std::size_t capacity_;
  std::mutex mutex_;
  std::unordered_map<Digest, Entry, Digest::Hash> entries_;
  std::pair<const Digest, Entry>* latest_ = nullptr;
  std::uint64_t clock_ = 0;
};

}  // namespace ricci
