// Scans of many rows: `lanes` threads go along each. With one lane, neighbouring threads take neighbouring rows, which
// suits a scan across the unit stride. Where rows are few, each is split into runs, whose carries are found first.
#include "scan_segment.cuh"

#ifdef NEEDS
constexpr int threads = 256;
constexpr int split = 1;  // whether `a.splits` may be more than 1
Index Args::rows;
Index Args::splits;
Index Args::run;  // packs
#endif

INLINE State& carry_of(const Args& a, Index row, Index part) {
  return reinterpret_cast<State*>(a.scratch)[i64(part) * a.rows + row];
}

template <bool writes>
INLINE void walk_run(const Args& a) {
  const i64 run = i64(blockIdx.x) * (threads / lanes) + threadIdx.x / lanes;
  const Index row = split ? run % a.rows : run, part = split ? run / a.rows : 0;
  const bool present = run < i64(a.rows) * a.splits;
  const Index first = part * a.run, end = present ? prim_min<Index>(first + a.run, a.packs) : 0;
  State carry = split && writes && present ? carry_of(a, row, part) : identity(a);
  NO_UNROLL for (Index done = 0; done < a.run; done += Segment::packs) {
    const Segment segment(a, row, first + done, end);
    if (writes) segment.write(a, carry);
    carry = append(a, carry, segment.total);
  }
  if (!present || threadIdx.x % lanes != 0) return;
  if (!writes) carry_of(a, row, part) = carry;
  if (writes && part == a.splits - 1) scan_tail(a, row, carry);
}

INLINE void total_runs(const Args& a) { walk_run<false>(a); }

// A warp for each row turns its runs' totals into their carries.
INLINE void scan_totals(const Args& a) {
  const Index row = Index(blockIdx.x) * (threads / 32) + threadIdx.x / 32;
  if (row >= a.rows) return;
  const Index share = (a.splits + 31) / 32, first = lane_in_warp() * share;
  const Index end = prim_min<Index>(first + share, a.splits);
  State state = identity(a), all;
  for (Index part = first; part < end; ++part) state = append(a, state, carry_of(a, row, part));
  state = scan_lanes<32>(a, state, all);
  for (Index part = first; part < end; ++part) {
    const State total = carry_of(a, row, part);
    carry_of(a, row, part) = state;
    state = append(a, state, total);
  }
}

INLINE void scan_rows(const Args& a) { walk_run<true>(a); }
