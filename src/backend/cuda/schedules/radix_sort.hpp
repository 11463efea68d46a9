// The launches and the memory of kernels/sort_radix.cuh, which both sorts and ordered scatters use.
#pragma once

#include "backend/cuda/schedules/problem.hpp"

namespace ricci::backend::cuda {

struct RadixSort {
  std::int64_t rows, length;
  /// An entry has so many words, and starts with a key of so many bytes.
  std::int64_t words, key_bytes;
  /// Whether `Index` may have 64 bits.
  bool is_wide;
  /// Whether the last pass makes the assignments. If not, it leaves a sorted list, as the others do.
  bool assigns;

  /// Entries in a thread's registers.
  int each() const;
  std::int64_t tile() const;
  std::int64_t scratch_bytes() const;
  /// All that the skeleton needs beyond what kernels/sort_entries.cuh does. `negative_zero` is as it says.
  void define(Generator& generator, const Problem& problem, std::int64_t negative_zero = 0) const;
  /// Sorts by the least `bytes` of the key, whose others must be the same throughout. A kernel that sorts many times
  /// numbers its `turn`s.
  void launch(Generator& generator, const Problem& problem, std::int64_t bytes, std::int64_t turn = 0) const;

  /// A launch's phase is this times its turn, plus its byte.
  static constexpr std::int64_t phases = 32;
};

}  // namespace ricci::backend::cuda
