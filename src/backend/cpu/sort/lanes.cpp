// A bitonic sort in which every comparator ascends, so that the places past the end can be left out. Each pass over
// memory does up to three of its stages, on eight vectors in registers.
#include "backend/cpu/sort/lanes.hpp"

namespace ricci::backend::cpu {
namespace {

// Everything is inlined into one function for each instruction set.
template <class Entry, int bytes>
struct LaneSorter {
  using Vector [[gnu::vector_size(bytes), gnu::may_alias]] = Entry;

  [[gnu::always_inline]] static void order(Vector& low, Vector& high) {
    const Vector a = low, b = high;
    low = a < b ? a : b;
    high = a < b ? b : a;
  }

  // Each vector meets the one whose number differs by the bits of `mask`.
  template <int mask>
  [[gnu::always_inline]] static void stage(Vector (&held)[8]) {
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) {
      if (k < (k ^ mask)) order(held[k], held[k ^ mask]);
    }
  }

  // Takes four vectors from `low` on and four from `high` on, `step` apart, through these stages.
  template <int... masks>
  [[gnu::always_inline]] void pass(std::int64_t low, std::int64_t high, std::int64_t step) const {
    Vector held[8];
    const bool is_whole = high + 3 * step < length;
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) {
      const std::int64_t at = (k < 4 ? low : high) + k % 4 * step;
      held[k] = is_whole || at < length ? vectors[at] : ~Vector{};
    }
    (stage<masks>(held), ...);
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) {
      const std::int64_t at = (k < 4 ? low : high) + k % 4 * step;
      if (is_whole || at < length) vectors[at] = held[k];
    }
  }

  // The halves of `first : first + size` are sorted.
  [[gnu::always_inline]] void merge(std::int64_t first, std::int64_t size) const {
    const std::int64_t end = first + size < length ? first + size : length;
    std::int64_t run = size / 8;
    for (std::int64_t k = 0; k < run; ++k) pass<7, 2, 1>(first + k, first + 5 * run - 1 - k, run);
    for (; run >= 8; run /= 8) {
      for (std::int64_t start = first; start < end; start += run) {
        for (std::int64_t k = start; k < start + run / 8; ++k) pass<4, 2, 1>(k, k + run / 2, run / 8);
      }
    }
    for (std::int64_t start = first; run == 4 && start < end; start += 8) pass<2, 1>(start, start + 4, 1);
    for (std::int64_t start = first; run == 2 && start < end; start += 8) pass<1>(start, start + 4, 1);
  }

  // A merge follows its halves at once, while they are in the nearest cache.
  [[gnu::always_inline]] void sort() const {
    for (std::int64_t first = 0; first < length; first += 8) {
      pass<1, 3, 1, 7, 2, 1>(first, first + 4, 1);
      for (std::int64_t size = 16; size / 2 < length && (((first + 8) & (size - 1)) == 0 || first + 8 >= length);
           size *= 2) {
        const std::int64_t start = first & -size;
        if (start + size / 2 < length) merge(start, size);
      }
    }
  }

  Vector* vectors;
  std::int64_t length;
};

template <int bytes>
[[gnu::always_inline]] inline void sort_groups(EntrySpan entries, std::int64_t length) {
  using Narrow = LaneSorter<std::uint32_t, bytes>;
  using Wide = LaneSorter<std::uint64_t, bytes>;
  for (std::byte* group = entries.data; group < entries.at(entries.size); group += length * bytes) {
    if (entries.entry_bytes == 4) {
      Narrow{reinterpret_cast<typename Narrow::Vector*>(group), length}.sort();
    } else {
      Wide{reinterpret_cast<typename Wide::Vector*>(group), length}.sort();
    }
  }
}

[[gnu::target("avx2")]] void sort_with_avx2(EntrySpan entries, std::int64_t length) {
  sort_groups<32>(entries, length);
}
[[gnu::target("avx512f")]] void sort_with_avx512(EntrySpan entries, std::int64_t length) {
  sort_groups<64>(entries, length);
}

}  // namespace

void sort_lanes(EntrySpan entries, std::int64_t length, const Isa& isa) {
  switch (isa.level) {
    case Isa::Level::sse2: return sort_groups<16>(entries, length);
    case Isa::Level::avx2: return sort_with_avx2(entries, length);
    case Isa::Level::avx512: return sort_with_avx512(entries, length);
  }
}

}  // namespace ricci::backend::cpu
