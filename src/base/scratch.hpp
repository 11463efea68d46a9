#pragma once

#include <array>
#include <span>
#include <vector>

namespace ricci {

/// A fixed number of elements, which lie on the stack if there are few.
template <class T, std::size_t few>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : many_(count > few ? count : 0), span_(count > few ? many_.data() : few_.data(), count) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T& operator[](std::size_t k) { return span_[k]; }
  std::span<T> span() { return span_; }

 private:
  std::array<T, few> few_;
  std::vector<T> many_;
  std::span<T> span_;
};

}  // namespace ricci
