// Products on tensor cores, then any formula, then a fold along the columns. Parts of the state that have features
// are further products, whose left operands are weights that never leave the registers.
//
// A stabilised state is a peak and sums that are weighted by exp(term's peak - state's peak). Its peak rises once for
// each tile, which leaves one exponential for each point.
#include "tile_distances.cuh"
#include "tile_results.cuh"

#ifdef NEEDS
constexpr int weight_count = 1;
constexpr int weighted_count = 1;  // the products of pieces of weights
constexpr int total_count = 1;
constexpr i32 origin_table[] = {-1};  // for each weight, the distance whose differences it weighs
constexpr int row_parts = 1;          // a bit for each part of the state that has no features
constexpr int overlaps = 1;
constexpr int takes_turns = 1;
constexpr int shares_panels = 0;  // whether a value is a panel of the scores
constexpr int stages_columns = 1;
constexpr int has_few_rows = 0;  // whether most warps have none, as in decoding
constexpr int column_values_start = 49232;
bool may_change(const Args& a, const State& left, const State& right);
State admit(const Args& a, const State& left, const State& right);
struct RowValues;
struct ColumnValues;
struct Point {
  State term;
  f32 weights[1];
};
RowValues values_of_row(const Args& a, Index batch, Index row);
ColumnValues values_of_column(const Args& a, Index batch, Index column);
template <class Whole>
Point point(const Args& a, Whole whole, Index batch, Index row, Index column, const RowValues& of_row,
            const ColumnValues& of_column, const Scores& scores);
#endif

constexpr int tile_points = tile_columns / 2;
constexpr bool has_values = weighted_count != 0;

INLINE u32 pack_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (is_same<Factor, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Calls `take(piece, pair)` with each piece of two neighbouring factors.
template <class Take>
INLINE void split_pair(f32 low, f32 high, Take take) {
  low *= piece_scale;
  high *= piece_scale;
  UNROLL for (int piece = 0; piece < pieces; ++piece) {
    const u32 pair = pack_pair(low, high);
    take(piece, pair);
    low = __fsub_rn(low, bit_cast<f32>(pair << 16));
    high = __fsub_rn(high, bit_cast<f32>(pair & 0xffff0000));
  }
}

constexpr int held_before(int score) {
  return score == 0 ? 0 : held_before(score - 1) + (score_at(score - 1).depth + 15) / 16 * 4 * pieces;
}

constexpr int total_of_weight(int weight) {
  int number = product_count;
  while (product_at(number).left / pieces != weight) ++number;
  return product_at(number).total;
}

// A bit for each of a row's points in a thread.
constexpr int mark_words = (tile_points + 63) / 64;
using Marks = u32[2][mark_words];

// `item(chosen % count)`, where items lie in registers and so have no address. `count` is a power of 2.
template <int count, class Item>
INLINE f32 pick_item(int chosen, Item item, int first = 0) {
  if constexpr (count == 1) {
    return item(first);
  } else {
    const f32 low = pick_item<count / 2>(chosen, item, first);
    const f32 high = pick_item<count / 2>(chosen, item, first + count / 2);
    return chosen & count / 2 ? high : low;
  }
}

struct Chain {
  const Args& a;
  const Work& work;
  Index rows[2];
  RowValues row_values[2];
  State states[2];
  f32 shrink[2], taints[2];
  ScoreTile scores;
  f32 weights[has_values ? weight_count : 1][tile_points];
  u32 packed[has_values ? weight_count * pieces : 1][tile_points / 2];
  using Totals = f32[has_values ? total_count : 1][has_values ? tile_features / 2 : 1];
  Totals totals, fresh;
  HeldRows held;
  AllDistances<> distances;
  f32 weight_sums[has_values ? weight_count : 1][2];  // of differences

  INLINE Chain(const Args& a, const Work& work) : a(a), work(work), taints{}, totals{}, weight_sums{} {
    UNROLL for (int r = 0; r < 2; ++r) {
      rows[r] = prim_min<Index>(warp_row(work, 0) + lane_in_warp() / 4 + 8 * r, a.rows - 1);
      row_values[r] = values_of_row(a, work.batch, rows[r]);
      states[r] = identity(a);
    }
    for_each_distance(distances, [&](auto, auto& distance) { distance.start(a, work.batch, rows); });
    for_each_number<row_registers != 0 ? score_count : 0>([&](auto each) { hold_rows(each); });
  }

  template <int k>
  INLINE void hold_rows(Number<k> score) {
    constexpr int depth = score_at(k).depth, words = (depth + 15) / 16 * 4, before = held_before(k);
    UNROLL for (int e = 0; e < words; ++e) {
      const auto factor = [&](int x) {
        const Index at = e / 2 * 8 + Index(threadIdx.x % 4) * 2 + x;
        return at < depth ? left_factor(a, score, work.batch, rows[e % 2], at) : 0;
      };
      split_pair(factor(0), factor(1), [&](int piece, u32 pair) { held.words[before + piece * words + e] = pair; });
    }
    Multiplier::pin(held.words);
  }

  template <class Body>
  INLINE void for_each_difference(Body body) {
    for_each_number<weight_count>([&](auto each) {
      constexpr int w = decltype(each)::value, k = origin_table[w];
      if constexpr (k >= 0) {
        constexpr int total = total_of_weight(w);
        body(static_cast<const Distances<k>&>(distances), weights[w], weight_sums[w], totals[total]);
      }
    });
  }

  template <bool holds_rows = row_registers != 0>
  INLINE void start_tile(int group, u32 row_panels, u32 column_panels) {
    if constexpr (holds_rows) {
      start_scores(scores, group, held, column_panels, false);
    } else {
      start_scores(scores, group, row_panels, column_panels, false);
    }
  }

  // Each warp keeps its own copy of what depends on the column alone, so that it need not wait for another.
  static INLINE ColumnValues* column_values() {
    return reinterpret_cast<ColumnValues*>(tile_memory + column_values_start) + (threadIdx.x / 32 - 4) * tile_columns;
  }
  INLINE void stage_columns(Index first) const {
    if constexpr (stages_columns) {
      __syncwarp();
      UNROLL for (int k = 0; k < tile_columns / 32; ++k) {
        const int at = 32 * k + lane_in_warp();
        column_values()[at] = values_of_column(a, work.batch, prim_min<Index>(first + at, a.columns - 1));
      }
      __syncwarp();
    }
  }

  template <bool whole>
  INLINE void weigh(Index first) {
    Point points[guarded ? 1 : tile_points];
    Marks marks = {};
    UNROLL for (int e = 0; e < tile_points; e += 4) {
      const int at = 2 * e + threadIdx.x % 4 * 2;
      Pack<ColumnValues, 2> pair{};
      if constexpr (stages_columns) {
        struct alignas(sizeof(pair) % 16 == 0 ? 16 : sizeof(pair) % 8 == 0 ? 8 : alignof(ColumnValues)) Aligned {
          Pack<ColumnValues, 2> pair;
        };
        pair = Aligned(*reinterpret_cast<const Aligned*>(column_values() + at)).pair;
      }
      UNROLL for (int k = 0; k < 4; ++k) {
        // The `|` shows the compiler that the columns share their high bits, and so most of a guard's work.
        const Index column = guarded ? first | (at + k % 2) : first + at + k % 2;
        const bool outside = !whole && ragged && column >= a.columns;
        Point& found = points[guarded ? 0 : e + k];
        found = point(a, Number<whole>{}, work.batch, rows[k / 2], outside ? a.columns - 1 : column, row_values[k / 2],
                      pair.items[k % 2], scores_at(scores[0], e + k));
        if constexpr (guarded) {
          if (!outside && may_change(a, states[k / 2], found.term)) marks[k / 2][e / 64] |= 1U << (e / 2 + k % 2) % 32;
        } else if (outside) {
          found = {identity(a)};
        }
        if constexpr (pieces > 1) {
          for_each_number<score_count>([&](auto each) {
            constexpr int score = decltype(each)::value;
            if constexpr (!score_at(score).is_distance) taints[k / 2] = fmaf(scores[0][score][e + k], 0, taints[k / 2]);
          });
        }
      }
    }
    if constexpr (guarded) return admit_marked<whole>(first, marks);
    UNROLL for (int r = 0; r < 2; ++r) {
      const auto element = [&](int k) { return k / 2 * 4 + 2 * r + k % 2; };
      const auto keep_weights = [&](int e, f32 scale) {
        UNROLL for (int w = 0; w < weight_count; ++w) weights[w][e] = points[e].weights[w] * scale;
      };
      if constexpr (stabilised) {
        auto parts = bit_cast<Parts>(states[r]);
        const auto greater = [](f32 x, f32 y) { return prim_max(x, y); };
        f32 peak = fold_tree<tile_points / 2>([&](int k) { return points[element(k)].term.v0; }, greater);
        UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) peak =
            greater(peak, __shfl_xor_sync(whole_warp, peak, lanes));
        peak = greater(peak, parts.items[0]);
        const f32 base = peak == bit_cast<f32>(0xff800000) ? 0 : peak;
        shrink[r] = rough_exp(parts.items[0] - base);
        Parts added{};
        UNROLL for (int k = 0; k < tile_points / 2; ++k) {
          const auto term = bit_cast<Parts>(points[element(k)].term);
          const f32 scale = rough_exp(term.items[0] - base);
          UNROLL for (int part = 1; part < state_parts; ++part) added.items[part] += term.items[part] * scale;
          keep_weights(element(k), scale);
        }
        parts.items[0] = peak;
        UNROLL for (int part = 1; part < state_parts; ++part) {
          if (row_parts >> part & 1) parts.items[part] = fmaf(parts.items[part], shrink[r], added.items[part]);
        }
        states[r] = bit_cast<State>(parts);
      } else if constexpr (!guarded) {
        State added = points[element(0)].term;
        UNROLL for (int k = 1; k < tile_points / 2; ++k) added = append(a, added, points[element(k)].term);
        UNROLL for (int k = 0; k < tile_points / 2; ++k) keep_weights(element(k), 1);
        states[r] = append(a, states[r], added);
      }
    }
  }

  // Each thread visits its own marks. It takes fewer registers and selections to evaluate those points again.
  template <bool whole>
  INLINE void admit_marked(Index first, const Marks& marks) {
    UNROLL for (int r = 0; r < 2; ++r) {
      UNROLL for (int word = 0; word < mark_words; ++word) {
        NO_UNROLL for (u32 left = marks[r][word]; left != 0; left &= left - 1) {
          const int k = 32 * word + __ffs(left) - 1, at = k / 2 * 8 + threadIdx.x % 4 * 2 + k % 2;
          f32 own[score_count][1];
          UNROLL for (int score = 0; score < score_count; ++score) {
            own[score][0] = pick_item<(tile_points < 64 ? tile_points / 2 : 32)>(
                k, [&](int n) { return scores[0][score][64 * word + n / 2 * 4 + 2 * r + n % 2]; });
          }
          const ColumnValues of_column = stages_columns ? column_values()[at] : ColumnValues{};
          const Point found =
              point(a, Number<whole>{}, work.batch, rows[r], first + at, row_values[r], of_column, scores_at(own, 0));
          states[r] = admit(a, states[r], found.term);
        }
      }
    }
    __syncwarp();
  }

  INLINE bool is_idle() const { return has_few_rows && warp_row(work, 0) >= a.rows; }

  INLINE void weigh(const Walk& walk) {
    if (is_idle()) return;
    for_each_distance(distances, [&](auto each, auto& distance) {
      distance.find(a, work.batch, rows, walk.column, scores[0][decltype(each)::value],
                    [&](int at) { return column_norm(a, each, column_values()[at]); });
    });
    if (walk.whole) {
      weigh<true>(walk.column);
    } else if constexpr (masked || ragged) {
      weigh<false>(walk.column);
    }
  }

  INLINE void pack_weights(Index first) {
    if (is_idle()) return;
    if constexpr (stabilised) {
      UNROLL for (int k = 0; k < total_count; ++k) {
        UNROLL for (int e = 0; e < tile_features / 2; ++e) totals[k][e] *= shrink[e / 2 % 2];
      }
    }
    for_each_difference([&](const auto& distance, auto& own, f32(&sums)[2], auto& total) {
      distance.weigh_near_pairs(a, work, rows, first, own, total);
      UNROLL for (int r = 0; r < 2; ++r) {
        const f32 added = fold_tree<tile_points / 2>([&](int k) { return own[k / 2 * 4 + 2 * r + k % 2]; },
                                                     [](f32 x, f32 y) { return x + y; });
        sums[r] = fmaf(sums[r], stabilised ? shrink[r] : 1, added);
      }
    });
    UNROLL for (int w = 0; w < weight_count; ++w) {
      UNROLL for (int e = 0; e < tile_points / 2; ++e) {
        split_pair(weights[w][2 * e], weights[w][2 * e + 1],
                   [&](int piece, u32 pair) { packed[w * pieces + piece][e] = pair; });
      }
    }
  }

  // A value may be a panel that the scores use too.
  INLINE void start_totals(u32 with_scores, u32 values) {
    Totals& sums = pieces > 1 ? fresh : totals;
    Multiplier::pin(sums);
    Multiplier::pin(packed);
    Multiplier::begin_products();
    for_each_number<weighted_count>([&](auto each) {
      constexpr Product product = product_at(product_count + decltype(each)::value);
      constexpr Panel right = panel_at(product.right);
      UNROLL for (int step = 0; step < tile_columns / 16; ++step) {
        Multiplier::multiply<right.lines, right.fast != 1>(sums[product.total], packed[product.left] + 4 * step,
                                                           (right.ring == 1 ? with_scores : values) + right.offset,
                                                           step, pieces == 1 || step != 0 || !product.first);
      }
    });
    Multiplier::commit_products();
  }

  // The tensor cores' sums truncate, so those of pieces are kept short.
  INLINE void end_totals() {
    Multiplier::await_products<0>();
    Multiplier::pin(pieces > 1 ? fresh : totals);
    Multiplier::pin(packed);
    if constexpr (pieces > 1) {
      UNROLL for (int k = 0; k < total_count; ++k) {
        UNROLL for (int e = 0; e < tile_features / 2; ++e) totals[k][e] =
            fmaf(fresh[k][e], product_scale, totals[k][e]);
      }
    }
  }

  INLINE void deliver() {
    if (is_idle()) return;
    for_each_difference([&](const auto& distance, auto&, const f32(&sums)[2], auto& total) {
      distance.subtract_origins(a, work, rows, sums, total);
    });
    UNROLL for (int r = 0; r < 2; ++r) {
      UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) {
        const State theirs = shuffle(states[r], lane_in_warp() ^ lanes);
        if constexpr (stabilised) {
          auto parts = bit_cast<Parts>(states[r]);
          UNROLL for (int part = 1; part < state_parts; ++part) parts.items[part] +=
              bit_cast<Parts>(theirs).items[part];
          states[r] = bit_cast<State>(parts);
        } else {
          states[r] = combine(a, states[r], theirs);
        }
      }
      if constexpr (stabilised) {
        UNROLL for (int part = 1; part < state_parts; ++part) {
          taints[r] = fmaf(bit_cast<Parts>(states[r]).items[part], 0, taints[r]);
        }
      }
    }
    if constexpr (has_values) {
      deliver_tile(a, work, warp_row(work, 0), totals, states, taints,
                   [&](int r, Index, Index, const auto& own, int element) {
                     auto parts = bit_cast<Parts>(states[r]);
                     for_each_number<weighted_count>([&](auto each) {
                       constexpr Product product = product_at(product_count + decltype(each)::value);
                       parts.items[product.part] = own[product.total][element];
                     });
                     return bit_cast<State>(parts);
                   });
    } else {
      const bool trusted[2] = {is_trusted(taints[0]), is_trusted(taints[1])};
      UNROLL for (int r = 0; r < 2; ++r) {
        const Index row = warp_row(work, 0) + lane_in_warp() / 4 + 8 * r;
        if (row < a.rows && trusted[r] && threadIdx.x % 4 == 0) deliver_element(a, work, row, 0, states[r]);
      }
      recompute_rows(a, work, warp_row(work, 0), trusted);
    }
  }
};

// The two warpgroups start their products in turn, so that one evaluates the formula while the other multiplies.
INLINE void await_turn(int group) {
  if constexpr (takes_turns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}
INLINE void pass_turn(int group) {
  if constexpr (takes_turns) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
}

INLINE void tile_chain(const Args& a) {
  specialise_warps(a, [&] {
    const int group = consumer_group();
    RowRing rows;
    ScoreRing scores;
    ValueRing values;
    if (group == 1) pass_turn(group);
    NO_UNROLL for (u32 number = blockIdx.x; number < a.works; number += gridDim.x) {
      const Work work = work_at(a, number);
      Chain chain(a, work);
      Walk walk{work.first};
      const u32 left = rows.take();
      const auto start_tile = [&] { chain.start_tile(group, left, scores.take()); };
      const auto start_totals = [&] { chain.start_totals(scores.oldest(), values.take()); };
      const auto end_tile = [&] {
        Multiplier::pin(chain.scores);
        if (!shares_panels) scores.release();
      };
      const auto end_totals = [&] {
        chain.end_totals();
        if (shares_panels) scores.release();
        values.release();
      };

      if constexpr (overlaps) {
        // The last tile's weights are multiplied while this one's are found.
        if (walk.advance(a, work)) {
          start_tile();
          chain.stage_columns(walk.column);
          Multiplier::await_products<0>();
          end_tile();
          chain.weigh<!masked && !ragged>(walk.column);
          chain.pack_weights(walk.column);
          NO_UNROLL while (walk.advance(a, work)) {
            await_turn(group);
            start_tile();
            start_totals();
            pass_turn(group);
            chain.stage_columns(walk.column);
            Multiplier::await_products<1>();
            end_tile();
            chain.weigh(walk);
            end_totals();
            chain.pack_weights(walk.column);
          }
          start_totals();
          end_totals();
        }
      } else {
        NO_UNROLL while (walk.advance(a, work)) {
          if constexpr (chunked) {
            chain.stage_columns(walk.column);
            score_chunks(chain.scores, group, scores, (a.depth + chunk - 1) / chunk);
          } else {
            await_turn(group);
            start_tile();
            pass_turn(group);
            chain.stage_columns(walk.column);
            Multiplier::await_products<0>();
            end_tile();
          }
          chain.weigh(walk);
          if constexpr (has_values) {
            chain.pack_weights(walk.column);
            start_totals();
            end_totals();
          }
        }
      }
      rows.release();
      chain.deliver();
    }
    if (group == 0) await_turn(group);
  });
}
