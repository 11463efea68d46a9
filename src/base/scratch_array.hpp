#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace ricci {

/// A fixed number of default-initialised items, on the stack if they are few.
template <class T, std::size_t OnStack = 12>
class ScratchArray {
 public:
  explicit ScratchArray(std::size_t size)
      : heap_(size > OnStack ? new T[size] : nullptr), items_(heap_ ? heap_.get() : stack_, size) {}
  ScratchArray(const ScratchArray&) = delete;
  ScratchArray& operator=(const ScratchArray&) = delete;

  T& operator[](std::size_t k) { return items_[k]; }
  std::span<T> span() { return items_; }

 private:
  T stack_[OnStack];
  std::unique_ptr<T[]> heap_;
  std::span<T> items_;
};

}  // namespace ricci
