// Scatters whose terms may meet in any order. Contention is absorbed twice before it reaches memory: a thread folds
// its consecutive terms for one bin, and a block has a table of `slots` states in shared memory.
//
// Where it can, the table holds `copies` of each of a window of bins, from `first_bin`: all of them; those that the
// block's own rows reach; or, if `slices` blocks read the same points, its share. Otherwise a slot belongs to the first
// bin that asks for it, which is likely to be a popular one. With no slots, every term goes straight to memory.
//
// A float32 sum drifts as it outgrows its terms, and at last stalls. So about one addition in `drain_period`, chosen at
// random, also drains its sum: it exchanges it for 0. No sum then grows long, whatever the bins are. What is drained
// from the table goes to memory. What is drained from memory goes on the block's list, and a second launch adds it
// back. Those amounts are few and of random sizes, so their roundings cancel.
#include "monoid.cuh"
#include "streams.cuh"

#ifdef NEEDS
constexpr int threads = 512;
constexpr int slots = 1024;
constexpr int copies = 4;
constexpr int slices = 1;
constexpr int drain_period = 256;  // or 0 for no drains
constexpr int drain_group = 8;     // neighbouring threads that share no sum, and so drain together to diverge less
constexpr int packed = 0;          // whether a state is four float32 sums that lie together on a 16-byte boundary
Index Args::list;                  // the most that a block may drain from memory
Index Args::run;                   // of packs, for a block
Index Args::window;
Index Args::bins;
bool is_wanted(const Args& a);  // false only if every point is masked
Index least_bin(const Args& a, Index row, Index pack, Index lane, const Inputs& in);
Index bin_of(const Args& a, Index row, Index pack, Index lane, const Inputs& in);  // -1 where the point is masked
State term(const Args& a, Index row, Index pack, Index lane, const Inputs& in);
void commit_parts(const Args& a, Index bin, const State& state);  // atomically, to the target
INLINE void commit_shared(State& slot, const State& state) {}     // likewise, to the table
struct Sums {};                                                   // the addresses of a state's float32 sums
Sums sums_in_bin(const Args& a, Index bin);
INLINE Sums sums_in_slot(State& slot) { return {}; }
INLINE void take_sums(const Sums& sums, State& taken) {}
#endif

// The instruction for four sums flushes subnormals, as that for one does, so tiny terms are left to `atomic_add`.
template <class Parts>
INLINE void commit(const Args& a, Index bin, const Parts& state) {
#if __CUDA_ARCH__ >= 900
  if constexpr (packed) {
    if (fminf(fminf(fabsf(state.v0), fabsf(state.v1)), fminf(fabsf(state.v2), fabsf(state.v3))) >= 0x1p-100f) {
      asm volatile(
          "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(bit_cast<Pack<f32*, 4>>(sums_in_bin(a, bin)).items[0]),
          "f"(state.v0), "f"(state.v1), "f"(state.v2), "f"(state.v3)
          : "memory");
      return;
    }
  }
#endif
  commit_parts(a, bin, state);
}

struct Table {
  State states[slots > 0 ? (slots + 3) / 4 * 4 : 1];
  u32 owners[slots > 0 && copies == 0 ? slots : 1];
  u32 listed;
};
constexpr u32 unowned = 0xffffffff;

INLINE Index first_pack(const Args& a) { return Index(blockIdx.x / slices) * a.run; }
INLINE Index first_bin(const Args& a) { return least_bin(a, 0, first_pack(a), 0, {}) + blockIdx.x % slices * slots; }

// Null if the bin's terms go to memory.
INLINE State* find_slot(const Args& a, Table& table, Index bin) {
  if constexpr (copies > 0) {
    return &table.states[(bin - first_bin(a)) * copies + threadIdx.x % (copies > 0 ? copies : 1)];
  } else if constexpr (slots > 0) {
    const u32 slot = __umulhi(u32(bin) * 0x9e3779b1, u32(slots));
    const u32 owner = atomicCAS(&table.owners[slot], unowned, u32(bin));
    if (owner == unowned || owner == bin) return &table.states[slot];
  }
  return nullptr;
}

// A list's length is the `bin` of its first entry.
struct Drained {
  i64 bin;
  State sums;
};
INLINE Drained* list_of_block(const Args& a) {
  return reinterpret_cast<Drained*>(a.scratch) + i64(blockIdx.x) * (a.list + 1);
}

// One thread's additions to bins.
struct Adder {
  INLINE Adder(const Args& a, Table& table)
      : a(a), table(table), seed((blockIdx.x * threads + threadIdx.x) / drain_group) {
    countdown = 1 + random_below_period();
  }

  INLINE int random_below_period() {
    seed = (seed + 1) * 0x9e3779b1;
    seed = (seed ^ seed >> 15) * 0x85ebca6b;
    return __umulhi(seed, u32(drain_period));
  }

  INLINE void add(Index bin, const State& state) {
    if (bin < 0) return;
    if (drain_period > 0 && --countdown == 0) due = bin;
    State* const slot = find_slot(a, table, bin);
    if (copies > 0 || slot != nullptr) {
      commit_shared(*slot, state);
    } else {
      commit(a, bin, state);
    }
  }

  // A thread's sum of many terms counts for more, or sorted terms would make too few additions to be drained. Copies
  // share those out already, and draining them sooner would send memory many equal amounts.
  INLINE void add_held(Index bin, const State& state) {
    constexpr int weight = drain_period / (64 * (copies > 0 ? copies : 1));
    if (weight > 0 && countdown > 0) countdown = prim_max(countdown - weight, 1);
    add(bin, state);
  }

  // Apart from `add`, whose code is repeated for every point of a batch.
  INLINE void drain_if_due() {
    if (drain_period == 0 || countdown > 0) return;
    countdown = drain_period / 2 + random_below_period();
    State taken = identity(a);
    State* const slot = find_slot(a, table, due);
    if (copies > 0 || slot != nullptr) {
      take_sums(sums_in_slot(*slot), taken);
      commit(a, due, taken);
    } else if (const u32 place = atomicAdd(&table.listed, 1U); place < a.list) {
      take_sums(sums_in_bin(a, due), taken);
      list_of_block(a)[1 + place] = {due, taken};
    }
  }

  const Args& a;
  Table& table;
  u32 seed;
  int countdown;
  Index due = 0;
};

INLINE void empty_table(const Args& a, const Table& table) {
  for (int slot = threadIdx.x; slot < (copies > 0 ? prim_min<Index>(a.bins - first_bin(a), a.window) : slots);
       slot += threads) {
    State state = table.states[copies > 0 ? slot * copies : slot];
    for (int k = 1; k < copies; ++k) state = combine(a, state, table.states[slot * copies + k]);
    if (copies > 0 || table.owners[slot] != unowned)
      commit(a, copies > 0 ? first_bin(a) + slot : table.owners[slot], state);
  }
}

INLINE void scatter_atomic(const Args& a) {
  extern __shared__ u64 memory[];
  Table& table = *reinterpret_cast<Table*>(memory);
  for (int slot = threadIdx.x; slot < slots; slot += threads) {
    table.states[slot] = identity(a);
    if (copies == 0) table.owners[slot] = unowned;
  }
  constexpr bool has_list = drain_period > 0 && copies == 0;
  if (has_list && threadIdx.x == 0) table.listed = 0;
  __syncthreads();

  Adder adder(a, table);
  Index held_bin = -1;
  State held = identity(a);
  const auto visit = [&](Index pack, int lane, const Inputs& in) {
    const Index bin = bin_of(a, 0, pack, lane, in);
    if (slices > 1 ? u32(bin - first_bin(a)) >= slots : bin < 0) return;
    const State state = term(a, 0, pack, lane, in);
    if (bin != held_bin) adder.add(held_bin, held);
    held = bin == held_bin ? combine(a, held, state) : state;
    held_bin = bin;
  };
  const Index start = first_pack(a), first = start + threadIdx.x;
  const Index end = is_wanted(a) ? prim_min<Index>(start + a.run, a.packs) : 0;
  NO_UNROLL for (Index at = first; at < end; at += threads * unroll) {
    // A thread's own sum must not grow long either. Warps take turns, since a burst would outrun the drains.
    constexpr u32 held_batches = 256 / (unroll * width);
    if (drain_period > 0 && (u32(at - first) / (threads * unroll) + threadIdx.x / 32) % held_batches == 0) {
      adder.add_held(held_bin, held);
      held_bin = -1;
    }
    const Batch batch(a, 0, at, threads, end);
    UNROLL for (int k = 0; k < unroll; ++k) {
      if (!batch.has(k)) break;
      UNROLL for (int lane = 0; lane < width; ++lane) visit(batch.pack(k), lane, batch.in[k][lane]);
    }
    adder.drain_if_due();
  }
  if (width > 1 && first < a.tail) visit(a.packs, first, fetch_tail(a, 0, first));
  adder.add_held(held_bin, held);
  adder.drain_if_due();
  __syncthreads();
  empty_table(a, table);
  if (has_list && threadIdx.x == 0) list_of_block(a)->bin = prim_min<i64>(table.listed, a.list);
}

INLINE void restore_drained(const Args& a) {
  const Drained* const list = list_of_block(a);
  for (i64 k = 1 + threadIdx.x; k <= list->bin; k += blockDim.x) commit(a, list[k].bin, list[k].sums);
}
