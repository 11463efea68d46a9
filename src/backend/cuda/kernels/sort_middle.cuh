// A few ranks from anywhere in long rows, such as a median, with no entry stored.
//
// A radix selection narrows down the first of them a byte at a time, from the top, until few entries share its prefix.
// The ranks are then among the least few that do not come before that prefix. A launch's phase is its byte.
#include "digit_sums.cuh"
#include "least_list.cuh"

static_assert(threads == digits);

INLINE u32 mask_of_byte(int byte) { return 0xff000000 >> 8 * (byte % 4); }

// It starts as zeros.
struct Narrowing {
  u64 counts[digits];
  u64 before, inside;         // how many entries come before the prefix, and how many have it
  u32 prefix[8];              // the rest of its bytes are 0
  u32 sample[8], varying[8];  // one entry, and the bits in which some other differs from it

  // A byte that is the same all along the row is not counted.
  INLINE bool skips(int byte) const { return byte != 0 && (varying[byte / 4] & mask_of_byte(byte)) == 0; }
  INLINE Entry least() const { return bit_cast<Entry>(prefix); }
  INLINE bool is_crowded(const Args& a) const { return inside == 0 || inside + a.count > a.least; }
};

INLINE Narrowing& narrowing_of(const Args& a, Index row) {
  const i64 found_bytes = (i64(a.rows) * a.parts * a.least * sizeof(Entry) + 15) / 16 * 16;
  return reinterpret_cast<Narrowing*>(a.scratch + (a.parts > 1 ? found_bytes : 0))[row];
}

INLINE void count_next_byte(const Args& a) {
  __shared__ u32 counts[digits];
  const Index row = blockIdx.x / u32(a.parts), span = threads * batch;
  Narrowing& narrowing = narrowing_of(a, row);
  const int byte = a.phase;
  if (!narrowing.is_crowded(a) || narrowing.skips(byte)) return;
  const Entry prefix = narrowing.least();
  Entry sample[1];
  read_entries(sample, 0, 0, a.length, [&](Index at) { return entry_at(a, row, at); });
  u32 varying[entry_words] = {};
  counts[threadIdx.x] = 0;
  __syncthreads();
  NO_UNROLL for (Index first = blockIdx.x % u32(a.parts) * span + threadIdx.x; first < a.length;
                 first += a.parts * span) {
    Entry entries[batch];
    read_entries(entries, first, threads, a.length, [&](Index at) { return entry_at(a, row, at); });
    UNROLL for (int k = 0; k < batch; ++k) {
      if (first + k * threads >= a.length) break;
      u32 differences = 0, word = 0;
      UNROLL for (int n = 0; n < entry_words; ++n) {
        const u32 known = n < byte / 4 ? ~0U : n == byte / 4 ? ~(~0U >> 8 * (byte % 4)) : 0;
        differences |= (entries[k].words[n] ^ prefix.words[n]) & known;
        varying[n] |= entries[k].words[n] ^ sample[0].words[n];
        word = n == byte / 4 ? entries[k].words[n] : word;
      }
      if (differences == 0) atomicAdd(&counts[word >> (24 - 8 * (byte % 4)) & 255], 1U);
    }
  }
  __syncthreads();
  if (counts[threadIdx.x] != 0) atomicAdd(&narrowing.counts[threadIdx.x], u64(counts[threadIdx.x]));
  if (byte != 0) return;
  UNROLL for (int n = 0; n < entry_words; ++n) {
    const u32 bits = fold_lanes(varying[n], 32, [](u32 x, u32 y) { return x | y; });
    if (lane_in_warp() == 0 && (bits & ~narrowing.varying[n]) != 0) atomicOr(&narrowing.varying[n], bits);
    if (threadIdx.x == 0 && blockIdx.x % u32(a.parts) == 0) narrowing.sample[n] = sample[0].words[n];
  }
}

// A block for each row.
INLINE void choose_next_byte(const Args& a) {
  __shared__ u64 warp_sums[threads / 32];
  Narrowing& narrowing = narrowing_of(a, blockIdx.x);
  if (!narrowing.is_crowded(a)) return;
  if (narrowing.skips(a.phase)) {
    if (threadIdx.x == 0) narrowing.prefix[a.phase / 4] |= narrowing.sample[a.phase / 4] & mask_of_byte(a.phase);
    return;
  }
  const u64 count = narrowing.counts[threadIdx.x], earlier = narrowing.before;
  const u64 before = earlier + sum_of_lesser_digits(count, warp_sums);
  narrowing.counts[threadIdx.x] = 0;
  if (before > a.first || before + count <= a.first) return;
  narrowing.before = before;
  narrowing.inside = count;
  narrowing.prefix[a.phase / 4] |= threadIdx.x << (24 - 8 * (a.phase % 4));
}

// A prefix that is still crowded after the last byte is a whole entry. Its copies are left out of the list.
struct AssignMiddle {
  const Args& a;

  INLINE void operator()(Index row, const LeastList& list) const {
    const Narrowing& narrowing = narrowing_of(a, row);
    const i64 listed_from = narrowing.before + (narrowing.is_crowded(a) ? narrowing.inside : 0);
    NO_UNROLL for (int k = threadIdx.x; k < a.count; k += threads) {
      const i64 place = a.first + k - listed_from;
      assign(a, row, k, bit_cast<EntryWords>(place < 0 ? narrowing.least() : list.entries[place]));
    }
  }
};

INLINE void select_ranks(const Args& a) {
  const Narrowing& narrowing = narrowing_of(a, blockIdx.x / u32(a.parts));
  const Entry least = narrowing.least();
  const bool skips_copies = narrowing.is_crowded(a);
  const auto read = [&](Index row, Index at) {
    const Entry entry = entry_at(a, row, at);
    return (skips_copies ? least < entry : !(entry < least)) ? entry : last_entry();
  };
  find_least_in_part(a, read, AssignMiddle{a});
}

INLINE void select_among_parts(const Args& a) { find_least_of_parts(a, AssignMiddle{a}); }
