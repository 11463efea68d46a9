// A bitonic sort of the entries that a group of neighbouring threads hold in their registers. Afterwards the group's
// thread t has ranks `t * each` and up. Every thread of the block takes part.
#include "sort_entries.cuh"

INLINE Entry pick_entry(const Entry& mine, const Entry& other, bool lesser) {
  if constexpr (entry_words == 1) {
    return {{lesser ? min(mine.words[0], other.words[0]) : max(mine.words[0], other.words[0])}};
  } else {
    return (other < mine) == lesser ? other : mine;
  }
}

// Each entry meets the one whose place differs by the bits of `mask`.
template <int mask>
INLINE void exchange_in_thread(Entry (&entries)[each]) {
  UNROLL for (int k = 0; k < each; ++k) {
    if (k > (k ^ mask)) continue;
    const Entry low = entries[k], high = entries[k ^ mask];
    if constexpr (entry_words == 1) {
      entries[k] = pick_entry(low, high, true);
      entries[k ^ mask] = pick_entry(low, high, false);
    } else {
      const bool swaps = high < low;
      entries[k] = swaps ? high : low;
      entries[k ^ mask] = swaps ? low : high;
    }
  }
}

template <int gap>
INLINE void merge_in_thread(Entry (&entries)[each]) {
  if constexpr (gap > 0) {
    exchange_in_thread<gap>(entries);
    merge_in_thread<gap / 2>(entries);
  }
}

template <int run>
INLINE void sort_in_thread(Entry (&entries)[each]) {
  if constexpr (run > 1) {
    sort_in_thread<run / 2>(entries);
    exchange_in_thread<run - 1>(entries);
    merge_in_thread<run / 4>(entries);
  }
}

// With the thread whose number differs by `mask`, whose entries it sees backwards if `mirrored`.
template <int lanes, bool mirrored>
INLINE void exchange_between_threads(Entry (&entries)[each], int mask, bool lesser, Entry* shared) {
  const int partner = threadIdx.x ^ mask;
  if (lanes > 32 && mask >= 32) {
    __syncthreads();
    UNROLL for (int k = 0; k < each; ++k) shared[k * threads + threadIdx.x] = entries[k];
    __syncthreads();
    UNROLL for (int k = 0; k < each; ++k) entries[k] =
        pick_entry(entries[k], shared[(mirrored ? each - 1 - k : k) * threads + partner], lesser);
    return;
  }
  UNROLL for (int k = 0; k < each / 2; ++k) {
    const Entry early = shuffle(entries[k], partner % 32), late = shuffle(entries[each - 1 - k], partner % 32);
    entries[k] = pick_entry(entries[k], mirrored ? late : early, lesser);
    entries[each - 1 - k] = pick_entry(entries[each - 1 - k], mirrored ? early : late, lesser);
  }
}

// `shared` has room for all of the block's entries, and may still be in use when this returns.
template <int lanes>
INLINE void sort_group(Entry (&entries)[each], Entry* shared) {
  static_assert(each >= 2);
  sort_in_thread<each>(entries);
  NO_UNROLL for (int span = 2; span <= lanes; span *= 2) {
    exchange_between_threads<lanes, true>(entries, span - 1, (threadIdx.x & span / 2) == 0, shared);
    NO_UNROLL for (int gap = span / 4; gap > 0; gap /= 2)
        exchange_between_threads<lanes, false>(entries, gap, (threadIdx.x & gap) == 0, shared);
    merge_in_thread<each / 2>(entries);
  }
}
