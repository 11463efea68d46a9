// A stable radix sort of each row, a byte at a time from the least, after Adinets and Merrill's "Onesweep".
//
// One launch counts every byte's digits. Then each byte takes one launch, in which a block ranks a tile, learns from
// the row's earlier tiles where its digits go, and moves them. A tile waits only for earlier blocks, which the GPU
// starts first. A byte that is the same all along a row is skipped.
#include "digit_sums.cuh"
#include "sort_entries.cuh"

#ifdef NEEDS
constexpr int key_bytes = 4;
constexpr int count_batch = 8;
constexpr int count_copies = 4;   // of a block's table of counts, so that fewer lanes meet in a bank
constexpr int negative_zero = 0;  // if not 0, an entry that counts as the one before it
constexpr int assigns = 1;        // if not, the last pass too leaves a list
constexpr int phases = 32;        // a launch's phase, modulo this, is its byte
Index Args::tiles;                // in a row
Index Args::counters;             // blocks that count a row
#endif

constexpr int tile_size = threads * each;
static_assert(threads >= digits);

// Two bits of state above a count.
template <int bytes>
struct TallyOf {
  using Type = u32;
};
template <>
struct TallyOf<8> {
  using Type = u64;
};
using Tally = TallyOf<sizeof(Index)>::Type;
constexpr int state_shift = 8 * sizeof(Tally) - 2;

struct RadixMemory {
  INLINE explicit RadixMemory(const Args& a)
      : totals(reinterpret_cast<Tally*>(a.scratch)),
        tallies(totals + i64(a.rows) * key_bytes * digits),
        moving_bytes(tallies + i64(a.rows) * a.tiles * digits),
        lists(reinterpret_cast<Entry*>(moving_bytes + (a.rows + 3) / 4 * 4)) {}

  Tally* totals;        // [row][byte][digit]: how many entries have it; later, how many have a lesser one
  Tally* tallies;       // [row][tile][digit]
  Tally* moving_bytes;  // [row]: a bit for each byte that is not skipped
  Entry* lists;         // [2][row][position]
};

INLINE u32 digit_of(const Entry& entry, int byte) {
  const int from_top = key_bytes - 1 - byte;
  u32 word = entry.words[0];
  UNROLL for (int k = 1; k < (key_bytes + 3) / 4; ++k) word = from_top / 4 == k ? entry.words[k] : word;
  if (negative_zero != 0 && word == u32(negative_zero)) --word;
  return __byte_perm(word, 0, 0x4443 - from_top % 4);
}

INLINE void clear_counts(const Args& a) {
  const RadixMemory memory(a);
  uint4* const words = reinterpret_cast<uint4*>(memory.totals);
  const i64 at = i64(blockIdx.x) * threads + threadIdx.x;
  if (at < reinterpret_cast<uint4*>(memory.moving_bytes) - words) words[at] = uint4{};
}

INLINE void count_digits(const Args& a) {
  __shared__ u32 counts[key_bytes * digits][count_copies];
  for (int k = threadIdx.x; k < key_bytes * digits * count_copies; k += threads)
    counts[k / count_copies][k % count_copies] = 0;
  __syncthreads();
  const Index row = blockIdx.x / u32(a.counters), batch = threads * count_batch;
  NO_UNROLL for (Index first = blockIdx.x % u32(a.counters) * batch + threadIdx.x; first < a.length;
                 first += a.counters * batch) {
    Entry entries[count_batch];
    read_entries(entries, first, threads, a.length, [&](Index at) { return entry_at(a, row, at); });
    UNROLL for (int k = 0; k < count_batch; ++k) {
      if (first + k * threads >= a.length) break;
      UNROLL for (int byte = 0; byte < key_bytes; ++byte)
          atomicAdd(&counts[byte * digits + digit_of(entries[k], byte)][threadIdx.x % count_copies], 1U);
    }
  }
  __syncthreads();
  for (int k = threadIdx.x; k < key_bytes * digits; k += threads) {
    Tally sum = 0;
    UNROLL for (const u32 count : counts[k]) sum += count;
    if (sum != 0) atomicAdd(RadixMemory(a).totals + i64(row) * key_bytes * digits + k, sum);
  }
}

// A block for each row.
INLINE void sum_counts(const Args& a) {
  __shared__ Tally warp_sums[threads / 32];
  const RadixMemory memory(a);
  Tally moving = 0;
  NO_UNROLL for (int byte = 0; byte < key_bytes; ++byte) {
    Tally* const total = memory.totals + (i64(blockIdx.x) * key_bytes + byte) * digits + threadIdx.x;
    const Tally count = threadIdx.x < digits ? *total : 0, before = sum_of_lesser_digits(count, warp_sums);
    if (threadIdx.x < digits) *total = before;
    if (!__syncthreads_or(count == Tally(a.length))) moving |= 1U << byte;
  }
  if (threadIdx.x == 0) memory.moving_bytes[blockIdx.x] = moving != 0 ? moving : 1;
}

// A bit for each lane that has this digit.
INLINE u32 lanes_with(u32 digit) {
  u32 lanes = whole_warp;
  UNROLL for (int bit = 0; bit < 8; ++bit) {
    u32 agree;
    asm volatile(
        "{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, 0xffffffff;"
        " @!p not.b32 %0, %0; }"
        : "=r"(agree)
        : "r"(digit), "r"(1U << bit));
    lanes &= agree;
  }
  return lanes;
}

// A tile's tally first holds its own count, and then where the next tile's entries go. The states count up through the
// rounds, so what the last round left means "not yet" in this one.
struct Tallies {
  volatile Tally* own;
  u32 round;

  INLINE void publish(u32 step, Tally count) const { *own = Tally(2 * round + step) << state_shift | count; }

  INLINE Tally before_tile() const {
    Tally sum = 0;
    for (const volatile Tally* earlier = own - digits;;) {
      const Tally tally = *earlier;
      const u32 step = (u32(tally >> state_shift) - 2 * round) % 4;
      if (step == 0) continue;
      sum += tally << 2 >> 2;
      if (step == 2) return sum;
      earlier -= digits;
    }
  }
};

INLINE void move_entries(const Args& a) {
  constexpr int warps = threads / 32;
  __shared__ Entry ranked[tile_size];
  __shared__ u32 places[warps][digits], warp_sums[warps];
  __shared__ Index shifts[digits];  // from a place in the tile to one in the row
  const RadixMemory memory(a);
  const Index row = blockIdx.x / u32(a.tiles), tile = blockIdx.x % u32(a.tiles);
  const int byte = u32(a.phase) % phases, warp = threadIdx.x / 32;
  const u32 moving = memory.moving_bytes[row], round = __popc(moving & ((1U << byte) - 1));
  if ((moving >> byte & 1) == 0) return;
  const Entry* const from = memory.lists + (i64(1 - round % 2) * a.rows + row) * a.length;
  Entry* const to = memory.lists + (i64(round % 2) * a.rows + row) * a.length;

  Entry entries[each];
  const Index first = tile * tile_size + warp * 32 * each + lane_in_warp();
  if (round == 0) {
    read_entries(entries, first, 32, a.length, [&](Index at) { return entry_at(a, row, at); });
  } else {
    UNROLL for (int k = 0; k < each; ++k) entries[k] = first + k * 32 < a.length ? from[first + k * 32] : last_entry();
  }
  UNROLL for (int digit = 0; digit < digits; digit += 32) places[warp][digit + lane_in_warp()] = 0;
  __syncwarp();
  UNROLL for (const Entry& entry : entries) atomicAdd(&places[warp][digit_of(entry, byte)], 1U);
  __syncthreads();

  const Tallies tallies{memory.tallies + i64(blockIdx.x) * digits + threadIdx.x, round};
  const int size = prim_min<Index>(a.length - tile * tile_size, tile_size);
  u32 count = 0;
  if (threadIdx.x < digits) {
    UNROLL for (int k = 0; k < warps; ++k) count += places[k][threadIdx.x];
    if (threadIdx.x == digits - 1) count -= tile_size - size;
    if (tile != 0) tallies.publish(1, count);
  }
  const u32 start = sum_of_lesser_digits(count, warp_sums);
  if (threadIdx.x < digits) {
    u32 place = start;
    UNROLL for (int k = 0; k < warps; ++k) {
      const u32 in_warp = places[k][threadIdx.x];
      places[k][threadIdx.x] = place;
      place += in_warp;
    }
  }
  __syncthreads();

  const u32 lower_lanes = (1U << lane_in_warp()) - 1;
  UNROLL for (const Entry& entry : entries) {
    const u32 digit = digit_of(entry, byte), alike = lanes_with(digit), before = __popc(alike & lower_lanes);
    const int leader = 31 - __clz(alike);
    u32 place = 0;
    if (lane_in_warp() == leader) place = atomicAdd(&places[warp][digit], before + 1);
    ranked[__shfl_sync(whole_warp, place, leader) + before] = entry;
  }
  if (threadIdx.x < digits) {
    const Tally before =
        tile != 0 ? tallies.before_tile() : memory.totals[(i64(row) * key_bytes + byte) * digits + threadIdx.x];
    tallies.publish(2, before + count);
    shifts[threadIdx.x] = Index(before) - Index(start);
  }
  __syncthreads();

  if (!assigns || moving >> byte != 1) {
    UNROLL for (int k = 0; k < each; ++k) {
      const int at = k * threads + threadIdx.x;
      const Entry entry = ranked[at];
      if (at < size) to[shifts[digit_of(entry, byte)] + at] = entry;
    }
    return;
  }
#pragma unroll assign_unroll
  for (int at = threadIdx.x; at < size; at += threads) {
    const Entry entry = ranked[at];
    assign_if_wanted(a, row, shifts[digit_of(entry, byte)] + at, entry);
  }
}
