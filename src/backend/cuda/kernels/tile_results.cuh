// What becomes of a tile's totals: they are finished and stored, or left for a second launch if the steps are split.
#include "tile_scores.cuh"

#ifdef NEEDS
constexpr int stabilised = 1;
constexpr int recomputes = 1;     // whether a total that is not finite is in doubt
constexpr int spreads = 0;        // whether results lie in aligned runs, for `spread_packs`
constexpr int ragged_across = 1;  // whether the last 32 results of a row are not all there
constexpr int epilogue_unroll = 8;
struct State;
struct Sums;        // the inner sums of a term
struct RowResults;  // what the results of a row share
struct Results;
struct Streamed;  // the elements of other arrays that a result needs
Index Args::batches;
State identity(const Args& a);
State combine(const Args& a, const State& left, const State& right);
State append(const Args& a, const State& left, const State& right);
Sums inner_sums(const Args& a, Index batch, Index row, Index folded);
State written_term(const Args& a, Index batch, Index row, Index across, Index folded, const Sums& sums);
RowResults row_results(const Args& a, Index batch, Index row, const State& total);
Results results(const Args& a, Index batch, Index row, Index across, const RowResults& of_row, const State& total);
void write_row(const Args& a, Index batch, Index row, const State& total);
void write_results(const Args& a, Index batch, Index row, Index across, const Results& found);
template <int count, class Record>
void spread_packs(const Args& a, Index batch, Index row, Index across, Record* records);
template <int count, class Record>
void prefetch_elements(const Args& a, Index batch, Index row, Index across, Record* records);
#endif

constexpr int state_parts = sizeof(State) / sizeof(f32);
constexpr bool has_float_sums = stabilised || !folds_columns || tile_features != 0;
using Parts = Pack<f32, (sizeof(State) + 3) / 4>;

INLINE State& tile_partial(const Args& a, Index part, i64 output) {
  return reinterpret_cast<State*>(a.scratch)[i64(part) * a.batches * a.rows * across_extent(a) + output];
}

INLINE void finish_element(const Args& a, Index batch, Index row, Index across, const State& total) {
  const Results found = results(a, batch, row, across, row_results(a, batch, row, total), total);
  if (across == 0) write_row(a, batch, row, total);
  write_results(a, batch, row, across, found);
}

INLINE void deliver_element(const Args& a, const Work& work, Index row, Index across, const State& total) {
  if constexpr (split) {
    tile_partial(a, work.split, (i64(work.batch) * a.rows + row) * across_extent(a) + across) = total;
  } else {
    finish_element(a, work.batch, row, across, total);
  }
}

INLINE void merge_tiles(const Args& a) {
  const i64 output = i64(blockIdx.x) * blockDim.x + threadIdx.x, line = output / across_extent(a);
  if (line >= i64(a.batches) * a.rows) return;
  State total = tile_partial(a, 0, output);
  for (Index part = 1; part < a.splits; ++part) total = combine(a, total, tile_partial(a, part, output));
  finish_element(a, line / a.rows, line % a.rows, output % across_extent(a), total);
}

// Tiles multiply masked terms by 0 and round weights, which can make a NaN or an infinity that the terms as they are
// written would not. So a warp computes a row with such a total again, term by term.
INLINE void recompute_row(const Args& a, const Work& work, Index row) {
  const Index end = prim_min<Index>(work.end * tile_step, folded_extent(a));
  const Index across_end = prim_min<Index>(work.across + tile_across, across_extent(a));
  NO_UNROLL for (Index start = work.across; start < across_end; start += 32) {
    const Index across = prim_min<Index>(start + lane_in_warp(), across_end - 1);
    State total = identity(a);
    NO_UNROLL for (Index first = work.first * tile_step; first < end; first += 32) {
      const Sums mine = inner_sums(a, work.batch, row, prim_min<Index>(first + lane_in_warp(), end - 1));
      State part = identity(a);
      NO_UNROLL for (int k = 0; k < 32 && first + k < end; ++k) {
        part = append(a, part, written_term(a, work.batch, row, across, first + k, shuffle(mine, k)));
      }
      total = append(a, total, part);
      bool settled = has_float_sums;
      UNROLL for (int k = stabilised; k < state_parts; ++k) settled &= isnan(bit_cast<Parts>(total).items[k]);
      if (__all_sync(whole_warp, settled)) break;
    }
    if (start + lane_in_warp() < across_end) deliver_element(a, work, row, across, total);
  }
}

// `taints` is 0 for a row whose totals are all finite, and else NaN. Gives whether all the row's lanes have 0.
INLINE bool is_trusted(f32 taint) {
  return !recomputes || (__ballot_sync(whole_warp, taint != 0) >> (lane_in_warp() & 28) & 15) == 0;
}

INLINE void recompute_rows(const Args& a, const Work& work, Index first_row, const bool (&trusted)[2]) {
  if constexpr (recomputes) {
    const u32 lanes =
        __ballot_sync(whole_warp, lane_in_warp() % 4 < 2 && !(lane_in_warp() % 2 ? trusted[1] : trusted[0]));
    NO_UNROLL for (u32 left = lanes; left != 0; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      const Index row = first_row + lane / 4 + lane % 2 * 8;
      if (row < a.rows) recompute_row(a, work, row);
    }
  }
}

// An epilogue waits for each group of its loads in turn, so they are brought to the cache while the products run.
INLINE void prefetch_tile(const Args& a, const Work& work, Index first_row) {
  const Index row = prim_min<Index>(first_row + lane_in_warp() / 2, a.rows - 1);
  UNROLL for (int at = 0; at < tile_across && !split; at += 64) {
    const Index across = prim_min<Index>(work.across + at + Index(threadIdx.x % 2) * 32, across_extent(a) - 1);
    prefetch_elements<1>(a, work.batch, row, across, static_cast<Streamed*>(nullptr));
  }
}

// `of_rows` holds what a row's elements share, and `total_at(r, row, across, scores)` gives an element's whole state.
template <int count, int width, class Total>
INLINE void deliver_tile(const Args& a, const Work& work, Index first_row, const f32 (&totals)[count][width],
                         const State (&of_rows)[2], const f32 (&row_taints)[2], Total total_at) {
  f32 taints[2] = {row_taints[0], row_taints[1]};
  UNROLL for (int k = 0; k < count; ++k) {
    UNROLL for (int e = 0; e < width; ++e) taints[e / 2 % 2] = fmaf(totals[k][e], 0, taints[e / 2 % 2]);
  }
  const bool trusted[2] = {is_trusted(taints[0]), is_trusted(taints[1])};
  Index rows[2];
  bool stores[2];
  RowResults shared[2];
  UNROLL for (int r = 0; r < 2; ++r) {
    const Index row = first_row + lane_in_warp() / 4 + 8 * r;
    rows[r] = prim_min<Index>(row, a.rows - 1);
    stores[r] = row < a.rows && trusted[r];
    if constexpr (!split) {
      shared[r] = row_results(a, work.batch, rows[r], of_rows[r]);
      if (stores[r] && work.across == 0 && threadIdx.x % 4 == 0) write_row(a, work.batch, row, of_rows[r]);
    }
  }

#pragma unroll epilogue_unroll
  for (int group = 0; group < width / 16; ++group) {
    const Index start = work.across + 32 * group;
    if (start >= across_extent(a)) break;
    f32 own[count][16];
    UNROLL for (int other = 0; other < width / 16; ++other) {
      if (other != group) continue;
      UNROLL for (int e = 0; e < 16 * count; ++e) own[e / 16][e % 16] = totals[e / 16][16 * other + e % 16];
    }
    const auto across_at = [&](int k) { return start + k / 2 * 8 + Index(threadIdx.x % 4) * 2 + k % 2; };
    struct Found : Results {
      bool wanted;
    } found[2][8];
    UNROLL for (int r = 0; r < 2; ++r) {
      UNROLL for (int k = 0; k < 8; ++k) {
        const Index across = ragged_across ? prim_min<Index>(across_at(k), across_extent(a) - 1) : across_at(k);
        const State total = total_at(r, rows[r], across, own, k / 2 * 4 + 2 * r + k % 2);
        if constexpr (!split) {
          found[r][k] = {results(a, work.batch, rows[r], across, shared[r], total), stores[r]};
        } else if (stores[r] && across == across_at(k)) {
          deliver_element(a, work, rows[r], across, total);
        }
      }
    }
    if constexpr (!split) {
      if (spreads && (!ragged_across || start + 32 <= across_extent(a))) {
        UNROLL for (int r = 0; r < 2; ++r) spread_packs<8>(a, work.batch, rows[r], start, found[r]);
        continue;
      }
      UNROLL for (int r = 0; r < 2; ++r) {
        UNROLL for (int k = 0; k < 8; ++k) {
          if (stores[r] && across_at(k) < across_extent(a))
            write_results(a, work.batch, rows[r], across_at(k), found[r][k]);
        }
      }
    }
  }
  recompute_rows(a, work, first_row, trusted);
}
