// A squared distance is |x|² + |y|² - 2 x·y, about a centre, unless that would cancel. Such a pair is called near, and
// its operands are subtracted first: by the four lanes of its row if a tile has few, and else by the warp, for each
// group of 8 columns that has one. Both add in the same order. Under a depth of 16, most groups would, so all pairs are
// near.
//
// For a distance k, the schedule defines `written_left(a, Number<k>, batch, row, depth)` and
// `written_right(a, Number<k>, batch, column, depth)`, its operands before they were centred.
#include "tile_scores.cuh"

#ifdef NEEDS
constexpr int near_columns_start = 65616;  // of 8 columns of 32 depths for each warp, in shared memory
constexpr int seeks_nearest = 0;           // whether only a row's least distance counts
#endif

template <int k>
INLINE Index depth_of(const Args& a) {
  return chunked ? a.depth : score_at(k).depth;
}

template <class T>
INLINE T sum_of_quad(T value) {
  UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) value += __shfl_xor_sync(whole_warp, value, lanes);
  return value;
}

template <int k>
struct Distances {
  static constexpr int points = tile_columns / 2, fixed_depth = score_at(k).depth;
  static constexpr bool shallow = !chunked && fixed_depth < 16;
  static constexpr int lane_terms = chunked || fixed_depth > 32 ? 8 : (fixed_depth + 3) / 4;  // of 32
  f32 row_norms[2];
  f32 ceilings[2];        // which the rows' least distances do not exceed
  u32 near[points / 32];  // a bit for each of a thread's points
  u32 groups;             // a bit for each group in which the warp has a near pair

  INLINE bool is_near(int e) const { return near[e / 32] >> e % 32 & 1; }

  INLINE u64 all_near() const { return near[0] | (points > 32 ? u64(near[points / 32 - 1]) << 32 : 0); }

  static INLINE Index column_of(const Args& a, Index first, int place) {
    return ragged ? prim_min<Index>(first + place, a.columns - 1) : first + place;
  }
  static INLINE int place_of(int e) { return e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2; }

  // They are 0 past the end of the depth.
  static INLINE bool has(const Args& a, Index at) { return (!chunked && fixed_depth % 32 == 0) || at < depth_of<k>(a); }
  static INLINE f32 left_at(const Args& a, Index batch, Index row, Index at) {
    return has(a, at) ? written_left(a, Number<k>{}, batch, row, at) : 0;
  }
  static INLINE f32 right_at(const Args& a, Index batch, Index column, Index at) {
    return has(a, at) ? written_right(a, Number<k>{}, batch, column, at) : 0;
  }

  INLINE void start(const Args& a, Index batch, const Index (&rows)[2]) {
    f64 sums[2] = {};
#pragma unroll 16
    for (Index first = 0; first < depth_of<k>(a); first += 8) {
      UNROLL for (int e = 0; e < 4; ++e) {
        const Index at = first + place_of(e);
        const f64 x = has(a, at) ? left_factor(a, Number<k>{}, batch, rows[e / 2], at) : 0;
        sums[e / 2] = fma(x, x, sums[e / 2]);
      }
    }
    UNROLL for (int r = 0; r < 2; ++r) {
      row_norms[r] = f32(sum_of_quad(sums[r]));
      ceilings[r] = bit_cast<f32>(0x7f800000);
    }
  }

  // Calls `take(e, right - left)` for each of a thread's points, at one depth.
  template <class Take>
  static INLINE void for_each_difference(const Args& a, Index batch, const Index (&rows)[2], Index first, Index at,
                                         Take take) {
    const f32 lefts[2] = {written_left(a, Number<k>{}, batch, rows[0], at),
                          written_left(a, Number<k>{}, batch, rows[1], at)};
    UNROLL for (int e = 0; e < points; ++e) {
      take(e, written_right(a, Number<k>{}, batch, column_of(a, first, place_of(e)), at) - lefts[e / 2 % 2]);
    }
  }

  // Turns products into distances. The tensor cores' sums truncate at each step, so the deeper a product that stays on
  // chip is, the less of its distance it may be. A pair with a number that is not finite counts as near.
  template <class Norm>
  INLINE void find(const Args& a, Index batch, const Index (&rows)[2], Index first, f32 (&scores)[points],
                   Norm column_norm) {
    if constexpr (shallow) {
      UNROLL for (int e = 0; e < points; ++e) scores[e] = 0;
      NO_UNROLL for (Index at = 0; at < fixed_depth; ++at) {
        for_each_difference(a, batch, rows, first, at, [&](int e, f32 gap) { scores[e] = fmaf(gap, gap, scores[e]); });
      }
    } else {
      constexpr f32 least_ratio = (chunked ? 2 : fixed_depth <= 32 ? 1 : fixed_depth <= 64 ? 2 : 3) * product_scale;
      UNROLL for (int word = 0; word < points / 32; ++word) near[word] = 0;
      UNROLL for (int e = 0; e < points; ++e) {
        const f32 distance = fmaf(scores[e], -2 * product_scale, row_norms[e / 2 % 2] + column_norm(place_of(e)));
        // The least float lets a pair pass whose operands both lie at the centre, as they do if all points are equal.
        if (!(fmaf(fabsf(scores[e]), least_ratio, -0x1p-149f) < distance)) near[e / 32] |= 1U << e % 32;
        scores[e] = distance;
      }
      groups = 0;
      if (!__any_sync(whole_warp, all_near() != 0)) return;
      if constexpr (seeks_nearest) drop_losers(a, first, scores, column_norm);
      subtract_first(a, batch, rows, first, scores);
    }
  }

  // A pair that is sure to be farther than another of its row needs no more digits. Each step of the tensor cores loses
  // under 6 units in the last place of the norms, and the centring, the pieces and the norms themselves lose the rest.
  template <class Norm>
  INLINE void drop_losers(const Args& a, Index first, const f32 (&distances)[points], Norm column_norm) {
    const Index steps = chunked ? 4 : (fixed_depth + 15) / 16, chunks = chunked ? a.depth / chunk : 0;
    const f32 loss = f32(6 * steps + chunks + (pieces == 3 ? 8 : 512)) * 0x1p-23f;
    const auto doubt = [&](int e) { return fmaf(row_norms[e / 2 % 2] + column_norm(place_of(e)), loss, 0x1p-120f); };
    UNROLL for (int e = 0; e < points; ++e) {
      const bool counts = (!ragged || first + place_of(e) < a.columns) && isfinite(distances[e]);
      if (counts) ceilings[e / 2 % 2] = fminf(ceilings[e / 2 % 2], distances[e] + doubt(e));
    }
    UNROLL for (int e = 0; e < 4; ++e) {
      ceilings[e % 2] = fminf(ceilings[e % 2], __shfl_xor_sync(whole_warp, ceilings[e % 2], 1 + e / 2));
    }
    UNROLL for (int e = 0; e < points; ++e) {
      if (distances[e] - doubt(e) > ceilings[e / 2 % 2] && isfinite(distances[e])) near[e / 32] &= ~(1U << e % 32);
    }
  }

  INLINE void subtract_first(const Args& a, Index batch, const Index (&rows)[2], Index first, f32 (&scores)[points]) {
    const u64 mine = all_near();
    UNROLL for (int group = 0; group < points / 4; ++group) groups |= u32((mine >> 4 * group & 15) != 0) << group;
    groups = __reduce_or_sync(whole_warp, groups);
    const int rounds = __reduce_max_sync(whole_warp, sum_of_quad(__popcll(mine)));
    if (rounds <= __popc(groups)) return subtract_pairs(a, batch, rows, first, mine, rounds, scores);
    UNROLL for (int e = 0; e < points; ++e) scores[e] = is_near(e) ? 0 : scores[e];
    subtract_groups(a, batch, rows, first, mine, scores);
  }

  static INLINE void subtract_pairs(const Args& a, Index batch, const Index (&rows)[2], Index first, u64 waiting,
                                    int rounds, f32 (&scores)[points]) {
    const int lane = threadIdx.x % 4;
    NO_UNROLL for (int round = 0; round < rounds; ++round) {
      const u32 askers = __ballot_sync(whole_warp, waiting != 0) >> (lane_in_warp() & 28) & 15;
      const int owner = __ffs(askers | 16) - 1, chosen = __shfl_sync(whole_warp, __ffsll(waiting) - 1, owner, 4);
      const int e = askers != 0 ? chosen : 0;
      const Index row = e / 2 % 2 ? rows[1] : rows[0], column = column_of(a, first, e / 4 * 8 + owner % 4 * 2 + e % 2);
      f32 total = 0;
#pragma unroll 2
      for (Index start = lane; start < depth_of<k>(a) + lane; start += 32) {
        f32 sum = 0;
        UNROLL for (int m = 0; m < lane_terms; ++m) {
          const f32 gap =
              askers != 0 ? left_at(a, batch, row, start + 4 * m) - right_at(a, batch, column, start + 4 * m) : 0;
          sum = fmaf(gap, gap, sum);
        }
        total += sum_of_quad(sum);
      }
      if (lane != owner) continue;
      waiting &= waiting - 1;
      UNROLL for (int other = 0; other < points; ++other) scores[other] = other == e ? total : scores[other];
    }
  }

  // Calls `body(group, right)` for each group, where `right(column)` is this lane's 8 of the 32 depths from `start` on.
  // They come in runs of `run`, which the four lanes of a row take in turn. Each lane loads one depth, a group ahead.
  template <int run, class Body>
  INLINE void for_each_group(const Args& a, Index batch, Index first, Index start, Body body) const {
    struct alignas(16) Terms {
      f32 items[8];
    };
    auto* const staged = reinterpret_cast<Terms(*)[4]>(tile_memory + near_columns_start) + (threadIdx.x / 32 - 4) * 8;
    const int depth = lane_in_warp();
    f32 next[8];
    const auto load = [&](u32 left) {
      UNROLL for (int c = 0; c < 8; ++c) {
        next[c] = right_at(a, batch, column_of(a, first, 8 * (__ffs(left) - 1) + c), start + depth);
      }
    };
    load(groups);
    NO_UNROLL for (u32 left = groups; left != 0;) {
      const int group = __ffs(left) - 1;
      __syncwarp();
      UNROLL for (int c = 0; c < 8; ++c) staged[c][depth / run % 4].items[depth / (4 * run) * run + depth % run] =
          next[c];
      __syncwarp();
      if ((left &= left - 1) != 0) load(left);
      body(group, [&](int column) -> Terms { return staged[column][threadIdx.x % 4]; });
    }
  }

  // The four lanes of a row share out the depth, and then trade their sums until each has its own columns'.
  INLINE void subtract_groups(const Args& a, Index batch, const Index (&rows)[2], Index first, u64 mine,
                              f32 (&scores)[points]) const {
    const int lane = threadIdx.x % 4;
    NO_UNROLL for (Index start = 0; start < depth_of<k>(a); start += 32) {
      f32 lefts[2][lane_terms];
      UNROLL for (int e = 0; e < 2 * lane_terms; ++e) {
        lefts[e % 2][e / 2] = left_at(a, batch, rows[e % 2], start + e / 2 * 4 + lane);
      }
      for_each_group<1>(a, batch, first, start, [&](int group, auto right) {
        f32 own[4];
        UNROLL for (int x = 0; x < 2; ++x) {
          f32 sums[2][4] = {};
          UNROLL for (int owner = 0; owner < 4; ++owner) {
            const auto terms = right(2 * owner + x);
            UNROLL for (int e = 0; e < 2 * lane_terms; ++e) {
              const f32 gap = lefts[e % 2][e / 2] - terms.items[e / 2];
              sums[e % 2][owner] = fmaf(gap, gap, sums[e % 2][owner]);
            }
          }
          UNROLL for (int r = 0; r < 2; ++r) {
            UNROLL for (int bit = 1; bit < 4; bit *= 2) {
              UNROLL for (int low = 0; low < 4; low += 2 * bit) {
                const f32 lower = sums[r][low], upper = sums[r][low + bit];
                sums[r][low] =
                    (lane & bit ? upper : lower) + __shfl_xor_sync(whole_warp, lane & bit ? lower : upper, bit);
              }
            }
            own[2 * r + x] = mine >> 4 * group >> (2 * r + x) & 1 ? sums[r][0] : 0;
          }
        }
        UNROLL for (int e = 0; e < points; ++e) scores[e] = e / 4 == group ? scores[e] + own[e % 4] : scores[e];
      });
    }
  }

  // Adds weight × (right - left) of the near pairs to the totals, and leaves them no weight for the tensor cores.
  template <int width>
  INLINE void weigh_near_pairs(const Args& a, const Work& work, const Index (&rows)[2], Index first,
                               f32 (&weights)[points], f32 (&totals)[width]) const {
    if constexpr (shallow) {
      NO_UNROLL for (Index at = 0; at < fixed_depth; ++at) {
        f32 sums[4] = {};
        for_each_difference(a, work.batch, rows, first, at,
                            [&](int e, f32 gap) { sums[e % 4] = fmaf(weights[e], gap, sums[e % 4]); });
        const f32 whole[2] = {sum_of_quad(sums[0] + sums[1]), sum_of_quad(sums[2] + sums[3])};
        UNROLL for (int e = 0; e < 8; ++e) totals[e] += place_of(e) == at ? whole[e / 2 % 2] : 0;
      }
      UNROLL for (int e = 0; e < points; ++e) weights[e] = 0;
    } else if (groups != 0) {
      UNROLL for (int part = 0; part < width; part += 16) {
        const Index start = work.across + 2 * part;
        f32 lefts[16], sums[16] = {};
        UNROLL for (int e = 0; e < 16; ++e) lefts[e] =
            left_at(a, work.batch, rows[e / 2 % 2], feature_at(work, part + e));
        for_each_group<2>(
            a, work.batch, first, prim_min<Index>(start, (fixed_depth - 1) / 32 * 32), [&](int group, auto right) {
              f32 own[4] = {};
              UNROLL for (int e = 0; e < points; ++e) own[e % 4] = e / 4 == group ? weights[e] : own[e % 4];
              UNROLL for (int e = 0; e < 4; ++e) own[e] = all_near() >> 4 * group >> e & 1 ? own[e] : 0;
              UNROLL for (int c = 0; c < 8; ++c) {
                const f32 weight[2] = {__shfl_sync(whole_warp, own[c % 2], c / 2, 4),
                                       __shfl_sync(whole_warp, own[2 + c % 2], c / 2, 4)};
                const auto terms = right(c);
                UNROLL for (int e = 0; e < 16; ++e) {
                  sums[e] = fmaf(weight[e / 2 % 2], terms.items[e / 4 * 2 + e % 2] - lefts[e], sums[e]);
                }
              }
            });
        UNROLL for (int e = 0; e < 16; ++e) totals[part + e] += sums[e];
      }
      UNROLL for (int e = 0; e < points; ++e) weights[e] = is_near(e) ? 0 : weights[e];
    }
  }

  // The other pairs' right operands were weighed on tensor cores, and `sums` has this thread's share of their weights.
  template <int width>
  INLINE void subtract_origins(const Args& a, const Work& work, const Index (&rows)[2], const f32 (&sums)[2],
                               f32 (&totals)[width]) const {
    const f32 whole[2] = {sum_of_quad(sums[0]), sum_of_quad(sums[1])};
    UNROLL for (int e = 0; e < width; ++e) {
      const f32 origin = left_factor(a, Number<k>{}, work.batch, rows[e / 2 % 2], feature_at(work, e));
      totals[e] = fmaf(-origin, whole[e / 2 % 2], totals[e]);
    }
  }

  static INLINE Index feature_at(const Work& work, int e) {
    const Index feature = (tile_features >= fixed_depth ? 0 : work.across) + place_of(e);
    return tile_features == fixed_depth ? feature : prim_min<Index>(feature, fixed_depth - 1);
  }
};

template <int count = score_count>
struct AllDistances : Distances<count - 1>, AllDistances<count - 1> {};
template <>
struct AllDistances<0> {};

template <class Body>
INLINE void for_each_distance(AllDistances<>& all, Body body) {
  for_each_number<score_count>([&](auto each) {
    constexpr int k = decltype(each)::value;
    if constexpr (score_at(k).is_distance) body(each, static_cast<Distances<k>&>(all));
  });
}
