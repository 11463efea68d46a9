// Finds the least few entries of a long row, in one pass.
//
// A block collects the entries that are below its bound. When its list is full, it sorts the list, keeps the least and
// lowers the bound. Warps take a row's stretches in a scrambled order, so that a sorted row is no worse than any other.
// Where rows are few, `a.parts` blocks share each, and a second launch selects among what they found.
#include "sort_network.cuh"

#ifdef NEEDS
constexpr int batch = 8;  // entries that a thread reads at once
Index Args::least;        // how many to find
Index Args::parts;
Index Args::scramble;  // it has no factor in common with the number of stretches
#endif

constexpr int list_room = threads * each, stretch = 32 * batch;

struct LeastList {
  Entry entries[list_room];
  int count;

  // Gives the new bound.
  INLINE Entry cut(int least) {
    Entry own[each];
    UNROLL for (int k = 0; k < each; ++k) {
      const int at = k * threads + threadIdx.x;
      own[k] = at < count ? entries[at] : last_entry();
    }
    sort_group<threads>(own, entries);
    __syncthreads();
    UNROLL for (int k = 0; k < each; ++k) {
      if (threadIdx.x * each + k < least) entries[threadIdx.x * each + k] = own[k];
    }
    if (threadIdx.x == 0) count = least;
    __syncthreads();
    return entries[least - 1];
  }
};

template <class Read>
INLINE void find_least(LeastList& list, int least, Index length, Index scramble, Index part, Index parts, Read read) {
  constexpr int warps = threads / 32;
  const Index stretches = (length + stretch - 1) / stretch, visits = parts * warps;
  const Index step = u64(visits) * scramble % stretches;
  Index visit = part * warps + threadIdx.x / 32, place = u64(visit) * scramble % stretches;
  Entry bound = last_entry();
  if (threadIdx.x == 0) list.count = 0;
  __syncthreads();
  NO_UNROLL for (bool is_last = false; !is_last; visit += visits) {
    is_last = visit - Index(threadIdx.x / 32) + visits >= stretches;
    Entry entries[batch];
    read_entries(entries, place * stretch + lane_in_warp(), 32, visit < stretches ? length : 0, read);
    place += place + step < stretches ? step : step - stretches;
    for (bool overflows = true; overflows;) {
      bool waits = false;
      UNROLL for (Entry& entry : entries) {
        if (!(entry < bound)) continue;
        const int at = atomicAdd(&list.count, 1);
        waits |= at >= list_room;
        if (at < list_room) list.entries[at] = entry, entry = last_entry();
      }
      overflows = __syncthreads_or(waits);
      if (overflows || is_last) bound = list.cut(least);
    }
  }
}

// Both hand the list of a row's least to `use(row, list)`. `read(row, position)` gives an entry.
template <class Read, class Use>
INLINE void find_least_in_part(const Args& a, Read read, Use use) {
  __shared__ LeastList list;
  const Index row = blockIdx.x / u32(a.parts), part = blockIdx.x % u32(a.parts);
  find_least(list, a.least, a.length, a.scramble, part, a.parts, [&](Index at) { return read(row, at); });
  if (a.parts == 1) return use(row, list);
  Entry* const found = reinterpret_cast<Entry*>(a.scratch) + i64(blockIdx.x) * a.least;
  for (int k = threadIdx.x; k < a.least; k += threads) found[k] = list.entries[k];
}

template <class Use>
INLINE void find_least_of_parts(const Args& a, Use use) {
  __shared__ LeastList list;
  const Entry* const found = reinterpret_cast<const Entry*>(a.scratch) + i64(blockIdx.x) * a.parts * a.least;
  find_least(list, a.least, a.parts * a.least, 1, 0, 1, [&](Index at) { return found[at]; });
  use(blockIdx.x, list);
}
