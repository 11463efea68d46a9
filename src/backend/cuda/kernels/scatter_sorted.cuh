// Scatters that keep each bin's terms in order, and so give the same bits on every run.
//
// Points are taken a chunk at a time, to bound the scratch memory. A stable radix sort brings each bin's points
// together; each warp folds the runs in its `share` of them; and runs that began in an earlier share are added last.
// An entry is a bin, which is `a.bins` where the point is masked or past the end, and then a position in the chunk.
#include "monoid.cuh"
#include "sort_radix.cuh"

#ifdef NEEDS
constexpr int share = 512;
Index Args::bins;
State term(const Args& a, Index point);
State read_bin(const Args& a, Index bin);
void write_bin(const Args& a, Index bin, const State& state);
#endif

struct Rest {
  Index bin;
  State state;
};

struct Chunk {
  INLINE explicit Chunk(const Args& a)
      : first(Index(a.phase / phases) * a.length),
        shares(a.length / share),
        warp(blockIdx.x * (threads / 32) + threadIdx.x / 32) {
    const RadixMemory memory(a);
    sorted = memory.lists + (1 - __popc(u32(*memory.moving_bytes)) % 2) * a.length;
    rests = reinterpret_cast<Rest*>(memory.lists + 2 * a.length);
  }

  Index first;
  int shares, warp;
  const Entry* sorted;
  Rest* rests;
};

INLINE Index bin_of(const Entry& entry) {
  return entry_words == 2 ? Index(entry.words[0]) : Index(u64(entry.words[0]) << 32 | entry.words[1]);
}

// A warp folds the runs of equal bins in `first : end`, and hands each to `deliver`.
template <class Read, class Deliver>
INLINE void fold_runs(const Args& a, int first, int end, Read read, Deliver deliver) {
  Rest carry{a.bins, identity(a)};
  NO_UNROLL for (; first < end; first += 32) {
    Rest mine = first + lane_in_warp() < end ? read(first + lane_in_warp()) : Rest{a.bins, identity(a)};
    if (lane_in_warp() == 0 && carry.bin != a.bins && carry.bin != mine.bin) deliver(carry);
    NO_UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const Rest left = shuffle(mine, lane_in_warp() - distance);
      if (lane_in_warp() >= distance && left.bin == mine.bin) mine.state = append(a, left.state, mine.state);
    }
    const bool ends_run = shuffle(mine.bin, lane_in_warp() + 1) != mine.bin;
    if ((ends_run || lane_in_warp() == 31) && mine.bin == carry.bin) mine.state = append(a, carry.state, mine.state);
    if (ends_run && lane_in_warp() != 31 && mine.bin != a.bins) deliver(mine);
    carry = shuffle(mine, 31);
  }
  if (lane_in_warp() == 0 && carry.bin != a.bins) deliver(carry);
}

INLINE void add_to_bin(const Args& a, const Rest& run) {
  write_bin(a, run.bin, combine(a, read_bin(a, run.bin), run.state));
}

INLINE void fold_shares(const Args& a) {
  const Chunk chunk(a);
  if (chunk.warp >= chunk.shares) return;
  const int first = chunk.warp * share;
  const Index leading = bin_of(chunk.sorted[first]);
  const Index continued = first > 0 && bin_of(chunk.sorted[first - 1]) == leading ? leading : a.bins;
  if (lane_in_warp() == 0 && continued == a.bins) chunk.rests[chunk.warp] = {a.bins, identity(a)};
  const auto read = [&](int at) {
    const Entry entry = chunk.sorted[at];
    const Index bin = bin_of(entry);
    return Rest{bin, bin != a.bins ? term(a, chunk.first + Index(entry.words[entry_words - 1])) : identity(a)};
  };
  fold_runs(a, first, first + share, read, [&](const Rest& run) {
    if (run.bin == continued) {
      chunk.rests[chunk.warp] = run;
    } else {
      add_to_bin(a, run);
    }
  });
}

// The warp of the first share that continues a run folds all of that run's rests.
INLINE void fold_rests(const Args& a) {
  const Chunk chunk(a);
  if (chunk.warp == 0 || chunk.warp >= chunk.shares) return;
  const Index bin = chunk.rests[chunk.warp].bin;
  if (bin == a.bins || chunk.rests[chunk.warp - 1].bin == bin) return;
  Rest run{bin, identity(a)};
  NO_UNROLL for (int at = chunk.warp + lane_in_warp();; at += 32) {
    const bool belongs = at < chunk.shares && chunk.rests[at].bin == bin;
    const State next = fold_lanes(belongs ? chunk.rests[at].state : identity(a), 32, Append{a});
    if (lane_in_warp() == 0) run.state = append(a, run.state, next);
    if (__ballot_sync(whole_warp, belongs) != whole_warp) break;
  }
  if (lane_in_warp() == 0) add_to_bin(a, run);
}
