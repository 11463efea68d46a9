// How a contraction is cut into works, which tiles each work meets, and the products that give a tile's scores.
//
// A work has a tile of rows, and a tile of the outputs' other side, which is called "across". It takes steps along
// what is folded: tiles of columns, or chunks of depth if the columns are kept. Steps may be split among works.
#include "multiply.cuh"
#include "scattered.cuh"
#include "warps.cuh"

#ifdef NEEDS
constexpr int strips = 1;  // of 64 rows, for each warpgroup
constexpr int tile_columns = 64;
constexpr int tile_features = 64;
constexpr int folds_columns = 1;
constexpr int chunked = 0;  // whether the depth comes 64 terms at a time
constexpr int phases = 1;   // slots to a chunk
constexpr int split = 1;    // whether `a.splits` is more than 1
constexpr int masked = 1;
constexpr int ragged = 1;   // whether the last tile of folded columns is not full
constexpr int guarded = 0;  // whether few terms change the state, as in a search for the least few
constexpr int last_rows_first = 1;
constexpr int pieces = 1;  // of each factor
constexpr int score_count = 1;
constexpr i32 score_table[][2] = {{64, 0}};  // a Score in each row
constexpr int row_registers = 0;             // for the pieces of the rows' factors, if those have no panels
constexpr int product_count = 1;
constexpr i32 product_table[][6] = {{0, 0, 1, 4, 1, 0}, {0, 0, 2, 4, 0, 1}};  // a Product in each row
struct Scores;
struct Cover;  // whether some points of a tile may count, and whether all do
Index Args::splits;
Index Args::works;
Index Args::turns;  // how many batches take turns at starting their works
Cover cover(const Args& a, Index batch, Index first_row, Index last_row, Index first_column, Index last_column);
#endif

// Its depth is 0 if it is chunked. For a distance k, and for any score whose rows are held in registers, the schedule
// defines `left_factor(a, Number<k>, batch, row, depth)`.
struct Score {
  int depth, is_distance;
};
constexpr Score score_at(int number) { return {score_table[number][0], score_table[number][1]}; }

// `steps` of 16 terms of two panels go to one of the totals, and the `first` such product starts it. Those after the
// scores' have weights in place of a left panel, and make a `part` of the state. Among the scores' own, a `part` of 1
// marks leading pieces that go to totals of their own.
struct Product {
  int total, left, right, steps, first, part;
};
constexpr Product product_at(int number) {
  const int* const row = product_table[number];
  return {row[0], row[1], row[2], row[3], row[4], row[5]};
}

constexpr int tile_rows = 128 * strips, chunk = 64;
constexpr int tile_across = !folds_columns ? tile_columns : tile_features != 0 ? tile_features : 1;
constexpr int tile_step = folds_columns ? tile_columns : chunk;

// Pieces are 2^16 times too great. One that overflows for it, or is not finite, leaves a total that is in doubt.
constexpr f32 piece_scale = pieces > 1 ? 0x1p16f : 1, product_scale = 1 / piece_scale / piece_scale;

using RowRing = Ring<0>;
using ScoreRing = Ring<1>;
using ValueRing = Ring<2>;

INLINE Index across_extent(const Args& a) { return folds_columns ? a.features : a.columns; }
INLINE Index folded_extent(const Args& a) { return folds_columns ? a.columns : a.depth; }

struct Work {
  Index batch, row, across, split;
  Index first, end;  // steps
};

// Each of a warp's lanes asks the mask about a span of tiles, and the spans at either end that it rules out are
// dropped. So a work among long packed sequences does not look at every tile.
INLINE Work narrowed(const Args& a, Work work) {
  if constexpr (masked && folds_columns) {
    NO_UNROLL for (Index count = work.end - work.first; count > 64; count = work.end - work.first) {
      const Index span = (count + 31) / 32, own = work.first + lane_in_warp() * span;
      const Index first = prim_min<Index>(own, work.end - 1), end = prim_min<Index>(first + span, work.end);
      const Cover found = cover(a, work.batch, work.row, prim_min<Index>(work.row + tile_rows, a.rows) - 1,
                                first * tile_columns, prim_min<Index>(end * tile_columns, a.columns) - 1);
      const u32 spans = __ballot_sync(whole_warp, own < work.end && found.v0);
      work.end = prim_min<Index>(work.first + (32 - __clz(spans)) * span, work.end);
      work.first += spans != 0 ? (__ffs(spans) - 1) * span : 0;
      if (2 * (work.end - work.first) > count) break;
    }
  }
  return work;
}

// Works that run at the same time form a patch, so that they find each other's operands in the cache.
INLINE Work work_at(const Args& a, u32 number) {
  constexpr u32 band = 16 / strips;
  if constexpr (masked) number = number % u32(a.turns) * (u32(a.works) / u32(a.turns)) + number / u32(a.turns);
  const u32 high = (a.rows + tile_rows - 1) / tile_rows, wide = (across_extent(a) + tile_across - 1) / tile_across;
  const u32 layer = number / (high * wide), within = number % (high * wide);
  const u32 top = within / (band * wide) * band, place = within % (band * wide), height = prim_min(band, high - top);
  const u32 row = top + place % height, splits = split ? u32(a.splits) : 1;
  const Index steps = (folded_extent(a) + tile_step - 1) / tile_step, share = (steps + splits - 1) / splits;
  const Index first = layer % splits * share;
  return narrowed(
      a, {Index(layer / splits), Index(last_rows_first ? high - 1 - row : row) * tile_rows,
          Index(place / height) * tile_across, Index(layer % splits), first, prim_min<Index>(first + share, steps)});
}

// The tiles of columns that the mask does not rule out. A warp looks at 32 at a time.
struct Walk {
  Index next, column = 0;
  bool whole = true;  // no point of the tile is masked, or past the last column
  u32 waiting = 0, wholes = 0, visit = 0;

  INLINE bool advance(const Args& a, const Work& work) {
    if constexpr (masked) {
      for (; waiting == 0; next += 32) {
        if (next >= work.end) return false;
        const Index tile = next + lane_in_warp(), first = prim_min<Index>(tile, work.end - 1) * tile_columns;
        const Cover found = cover(a, work.batch, work.row, prim_min<Index>(work.row + tile_rows, a.rows) - 1, first,
                                  prim_min<Index>(first + tile_columns, a.columns) - 1);
        waiting = __ballot_sync(whole_warp, tile < work.end && found.v0);
        wholes = __ballot_sync(whole_warp, found.v1);
      }
      const int lane = __ffs(waiting) - 1;
      waiting &= waiting - 1;
      column = (next - 32 + lane) * tile_columns;
      whole = wholes >> lane & 1;
    } else {
      if (next >= work.end) return false;
      column = (guarded ? work.first + Index(next_scattered(visit, work.end - work.first)) : next) * tile_columns;
      ++next;
      whole = true;
    }
    if (ragged) whole &= column + tile_columns <= a.columns;
    return true;
  }
};

INLINE void produce(const Args& a) {
  if (!gathers && threadIdx.x >= 32) return;
  RowRing rows;
  ScoreRing scores;
  ValueRing values;
  const auto fill_scores = [&](Index batch, const Corner& corner) {
    for_each_number<phases>([&](auto phase) { fill<decltype(phase)::value>(a, scores, batch, corner); });
  };
  NO_UNROLL for (u32 number = blockIdx.x; number < a.works; number += gridDim.x) {
    const Work work = work_at(a, number);
    if constexpr (folds_columns) {
      fill(a, rows, work.batch, {work.row, 0, 0, 0});
      NO_UNROLL for (Walk walk{work.first}; walk.advance(a, work);) {
        NO_UNROLL for (Index depth = 0; depth < (chunked ? a.depth : 1); depth += chunk) {
          fill_scores(work.batch, {work.row, walk.column, 0, depth});
        }
        fill(a, values, work.batch, {0, walk.column, work.across, 0});
      }
    } else {
      NO_UNROLL for (Index step = work.first; step < work.end; ++step) {
        fill_scores(work.batch, {work.row, work.across, 0, step * chunk});
      }
    }
  }
  if constexpr (gathers) asm volatile("cp.async.wait_all;" ::: "memory");
}

INLINE int consumer_group() { return __shfl_sync(whole_warp, threadIdx.x / 128 - 1, 0); }

// The first of this warp's 16 rows in a strip.
INLINE Index warp_row(const Work& work, int strip) {
  return work.row + (int(threadIdx.x / 128 - 1) * strips + strip) * 64 + threadIdx.x / 32 % 4 * 16;
}

using ScoreTile = f32[strips][score_count][tile_columns / 2];

// The left operand of each step of each piece of each score, in that order.
struct HeldRows {
  u32 words[row_registers != 0 ? row_registers : 1];
};

// `rows` is where their panels are, or else they are held.
template <int phase = 0, int part = 0, class Rows>
INLINE void add_products(ScoreTile& tile, int group, const Rows& rows, u32 columns, bool adds) {
  for_each_number<product_count>([&](auto each) {
    constexpr Product product = product_at(decltype(each)::value);
    constexpr Panel right = panel_at(product.right);
    UNROLL for (int step = 0; step < (right.phase == phase && product.part == part ? product.steps : 0); ++step) {
      UNROLL for (int strip = 0; strip < strips; ++strip) {
        f32(&totals)[tile_columns / 2] = tile[strip][product.total];
        const bool keeps = adds || step != 0 || !product.first;
        if constexpr (is_same<Rows, HeldRows>) {
          Multiplier::multiply<right.lines, right.fast != 3>(totals, rows.words + 4 * (product.left + step),
                                                             columns + right.offset, step, keeps);
        } else {
          constexpr Panel left = panel_at(row_registers != 0 ? 0 : product.left);
          Multiplier::multiply<left.lines, left.fast != 3, right.lines, right.fast != 3>(
              totals, rows + left.offset, 64 * (group * strips + strip), columns + right.offset, step, keeps);
        }
      }
    }
  });
}

template <int phase = 0, class Rows>
INLINE void start_scores(ScoreTile& tile, int group, const Rows& rows, u32 columns, bool adds) {
  Multiplier::pin(tile);
  Multiplier::begin_products();
  add_products<phase>(tile, group, rows, columns, adds);
  Multiplier::commit_products();
}

// The tensor cores' sums truncate, so those of pieces are kept short. The leading pieces' products have 16 bits, and
// are added nearly exactly when no others join them.
INLINE void score_chunks_of_pieces(ScoreTile& tile, int group, ScoreRing& ring, Index chunks) {
  UNROLL for (int k = 0; k < strips * score_count; ++k) {
    UNROLL for (int e = 0; e < tile_columns / 2; ++e) tile[k / score_count][k % score_count][e] = 0;
  }
  NO_UNROLL for (Index at = 0; at < chunks; ++at) {
    for_each_number<phases>([&](auto each) {
      constexpr int phase = decltype(each)::value;
      const auto for_each_score = [](auto body) {
        UNROLL for (int k = 0; k < strips * score_count; ++k) {
          if (phases == 1 || k % score_count == phase) body(k / score_count, k % score_count);
        }
      };
      const u32 memory = ring.take();
      ScoreTile lesser, leading;
      const auto pin = [&](int strip, int k) { Multiplier::pin(lesser[strip][k]), Multiplier::pin(leading[strip][k]); };
      for_each_score(pin);
      Multiplier::begin_products();
      add_products<phase, 0>(lesser, group, memory, memory, false);
      add_products<phase, 1>(leading, group, memory, memory, false);
      Multiplier::commit_products();
      Multiplier::await_products<0>();
      for_each_score(pin);
      ring.release();
      for_each_score([&](int strip, int k) {
        UNROLL for (int e = 0; e < tile_columns / 2; ++e) tile[strip][k][e] +=
            lesser[strip][k][e] + leading[strip][k][e];
      });
    });
  }
}

// For a depth that does not fit on chip. A slot is given up once the next one's products have started.
INLINE void score_chunks(ScoreTile& tile, int group, ScoreRing& ring, Index chunks) {
  if constexpr (pieces > 1) return score_chunks_of_pieces(tile, group, ring, chunks);
  NO_UNROLL for (Index at = 0; at < chunks; ++at) {
    for_each_number<phases>([&](auto each) {
      constexpr int phase = decltype(each)::value;
      const u32 memory = ring.take();
      start_scores<phase>(tile, group, memory, memory, at != 0);
      Multiplier::await_products<1>();
      if (at != 0 || phase != 0) ring.release();
    });
  }
  Multiplier::await_products<0>();
  Multiplier::pin(tile);
  ring.release();
}

template <int count, int width>
INLINE Scores scores_at(const f32 (&totals)[count][width], int element) {
  Pack<f32, count> scores;
  for_each_number<count>([&](auto each) {
    constexpr int k = decltype(each)::value;
    constexpr f32 scale = score_at(k).is_distance ? 1 : product_scale;
    scores.items[k] = totals[k][element] * scale;
  });
  return bit_cast<Scores>(scores);
}

template <class Consume>
INLINE void specialise_warps(const Args& a, Consume consume) {
  if (threadIdx.x == 0) {
    RowRing::initialise();
    ScoreRing::initialise();
    ValueRing::initialise();
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }
  __syncthreads();
  if (consumer_group() < 0) {
    Multiplier::become_producer();
    produce(a);
  } else {
    Multiplier::become_consumer();
    consume();
  }
}
