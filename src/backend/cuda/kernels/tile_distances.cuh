// A squared distance is |x|² + |y|² - 2 x·y, about a centre, unless that would cancel. Such a pair is called near, and
// a warp subtracts first in each group of 8 columns that has one.
//
// For a distance k, the schedule defines `written_left(a, Number<k>, batch, row, depth)` and
// `written_right(a, Number<k>, batch, column, depth)`, its operands before they were centred.
#include "tile_scores.cuh"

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
  static constexpr int points = tile_columns / 2;
  f32 row_norms[2];
  u32 near[points / 32];  // a bit for each of a thread's points
  u32 groups;             // a bit for each group in which the warp has a near pair

  INLINE bool is_near(int e) const { return near[e / 32] >> e % 32 & 1; }

  INLINE void start(const Args& a, Index batch, const Index (&rows)[2]) {
    f64 sums[2] = {};
#pragma unroll 16
    for (Index first = 0; first < depth_of<k>(a); first += 8) {
      UNROLL for (int e = 0; e < 4; ++e) {
        const Index at = first + Index(threadIdx.x % 4) * 2 + e % 2;
        const f64 x = at < depth_of<k>(a) ? left_factor(a, Number<k>{}, batch, rows[e / 2], at) : 0;
        sums[e / 2] = fma(x, x, sums[e / 2]);
      }
    }
    UNROLL for (int r = 0; r < 2; ++r) row_norms[r] = f32(sum_of_quad(sums[r]));
  }

  // Turns products into distances. The tensor cores' sums truncate at each step, so the deeper a product that stays on
  // chip is, the less of its distance it may be. A pair with a number that is not finite counts as near.
  template <class Norm>
  INLINE void find(const Args& a, Index batch, const Index (&rows)[2], Index first, f32 (&scores)[points],
                   Norm column_norm) {
    constexpr int depth = score_at(k).depth;
    constexpr f32 least_ratio = (chunked ? 2 : depth <= 32 ? 1 : depth <= 64 ? 2 : 3) * product_scale;
    UNROLL for (u32& word : near) word = 0;
    UNROLL for (int e = 0; e < points; ++e) {
      const f32 norms = row_norms[e / 2 % 2] + column_norm(e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2);
      const f32 distance = fmaf(scores[e], -2 * product_scale, norms);
      if (!(fabsf(scores[e]) * least_ratio < distance)) near[e / 32] |= 1U << e % 32;
      scores[e] = distance;
    }
    groups = 0;
    if (!__any_sync(whole_warp, (near[0] | near[points / 32 - 1]) != 0)) return;
    UNROLL for (int group = 0; group < points / 4; ++group) {
      groups |= u32((near[group / 8] >> group % 8 * 4 & 15) != 0) << group;
    }
    groups = __reduce_or_sync(whole_warp, groups);
    f32 exact[points];
    subtract_first(a, batch, rows, first, exact);
    UNROLL for (int e = 0; e < points; ++e) {
      if (is_near(e)) scores[e] = exact[e];
    }
  }

  // The four lanes of a row share out the depth, so that a warp reads one column at a time.
  INLINE void subtract_first(const Args& a, Index batch, const Index (&rows)[2], Index first, f32* exact) const {
    const int lane = threadIdx.x % 4;
    const Index depth = depth_of<k>(a);
    NO_UNROLL for (Index start = 0; start < depth; start += 32) {
      const auto has = [&](int m) { return (!chunked && score_at(k).depth % 32 == 0) || start + 4 * m + lane < depth; };
      constexpr int count = chunked || score_at(k).depth > 32 ? 8 : (score_at(k).depth + 3) / 4;
      f32 lefts[2][count];
      UNROLL for (int e = 0; e < 2 * count; ++e) {
        lefts[e % 2][e / 2] =
            has(e / 2) ? written_left(a, Number<k>{}, batch, rows[e % 2], start + e / 2 * 4 + lane) : 0;
      }
      NO_UNROLL for (u32 left = groups; left != 0; left &= left - 1) {
        const int group = __ffs(left) - 1;
        UNROLL for (int x = 0; x < 2; ++x) {
          f32 sums[2][4] = {};
          UNROLL for (int owner = 0; owner < 4; ++owner) {
            const Index column = prim_min<Index>(first + 8 * group + 2 * owner + x, a.columns - 1);
            UNROLL for (int m = 0; m < count; ++m) {
              const f32 right = has(m) ? written_right(a, Number<k>{}, batch, column, start + 4 * m + lane) : 0;
              UNROLL for (int r = 0; r < 2; ++r) {
                sums[r][owner] = fmaf(lefts[r][m] - right, lefts[r][m] - right, sums[r][owner]);
              }
            }
          }
          UNROLL for (int r = 0; r < 2; ++r) {
            UNROLL for (int bit = 2; bit != 0; bit /= 2) {
              UNROLL for (int low = 0; low < bit; ++low) {
                const f32 lower = sums[r][low], upper = sums[r][low + bit];
                sums[r][low] = (lane & bit ? upper : lower) + __shfl_xor_sync(whole_warp, lane & bit ? lower : upper, bit);
              }
            }
            f32& total = exact[4 * group + 2 * r + x];
            total = start == 0 ? sums[r][0] : total + sums[r][0];
          }
        }
      }
    }
  }

  // Adds weight × (right - left) of the near pairs to the totals, and leaves them no weight for the tensor cores.
  template <int width>
  INLINE void weigh_near_pairs(const Args& a, const Work& work, const Index (&rows)[2], Index first,
                               f32 (&weights)[points], f32 (&totals)[width]) const {
    if (groups == 0) return;
    f32 taken[points];
    UNROLL for (int e = 0; e < points; ++e) {
      taken[e] = is_near(e) ? weights[e] : 0;
      if (is_near(e)) weights[e] = 0;
    }
    constexpr int depth = score_at(k).depth, count = depth < 32 ? (depth + 7) / 8 * 4 : 16;
    UNROLL for (int part = 0; part < width; part += 16) {
      f32 lefts[count], sums[count] = {};
      UNROLL for (int e = 0; e < count; ++e) {
        lefts[e] = written_left(a, Number<k>{}, work.batch, rows[e / 2 % 2], feature_at(work, part + e));
      }
      NO_UNROLL for (u32 left = groups; left != 0; left &= left - 1) {
        const int group = __ffs(left) - 1;
#pragma unroll 4
        for (int at = 0; at < 8; ++at) {
          const Index column = prim_min<Index>(first + 8 * group + at, a.columns - 1);
          f32 weight[2];
          UNROLL for (int r = 0; r < 2; ++r) {
            weight[r] = __shfl_sync(whole_warp, taken[4 * group + 2 * r + at % 2], at / 2, 4);
          }
          UNROLL for (int e = 0; e < count; ++e) {
            const f32 right = written_right(a, Number<k>{}, work.batch, column, feature_at(work, part + e));
            sums[e] = fmaf(weight[e / 2 % 2], right - lefts[e], sums[e]);
          }
        }
      }
      UNROLL for (int e = 0; e < count; ++e) totals[part + e] += sums[e];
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
    constexpr int depth = score_at(k).depth;
    const Index feature = (tile_features >= depth ? 0 : work.across) + e / 4 * 8 + Index(threadIdx.x % 4) * 2 + e % 2;
    return tile_features == depth ? feature : prim_min<Index>(feature, depth - 1);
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
