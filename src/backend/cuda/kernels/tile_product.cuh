// Products on tensor cores, with any epilogue. Blocks stay for many works, so that the next one's operands arrive while
// this one's results are stored.
#include "tile_results.cuh"

#ifdef NEEDS
State total_of(const Args& a, Index batch, Index row, Index column, const Scores& scores);
#endif

INLINE void tile_product(const Args& a) {
  specialise_warps(a, [&] {
    const int group = consumer_group();
    ScoreRing ring;
    NO_UNROLL for (u32 number = blockIdx.x; number < a.works; number += gridDim.x) {
      const Work work = work_at(a, number);
      UNROLL for (int strip = 0; strip < strips; ++strip) prefetch_tile(a, work, warp_row(work, strip));
      ScoreTile tile;
      score_chunks(tile, group, ring, work.end - work.first);
      UNROLL for (int strip = 0; strip < strips; ++strip) {
        deliver_tile(a, work, warp_row(work, strip), tile[strip], {identity(a), identity(a)}, {0, 0},
                     [&](int, Index row, Index column, const auto& totals, int element) {
                       return total_of(a, work.batch, row, column, scores_at(totals, element));
                     });
      }
    }
  });
}
