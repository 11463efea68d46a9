// Packs the chosen points in order. A warp's lanes hold neighbouring points, so each of its stores is one run.

INLINE void select_tiles(const Args& a) {
  const Index first = (Index(blockIdx.x) * warps + threadIdx.x / 32) * (32 * unroll) + lane_in_warp();
  const Batch batch(a, 0, first, 32, a.packs);
  u32 mine = 0;
  UNROLL for (int k = 0; k < unroll; ++k) {
    if (batch.has(k) && chosen(a, 0, batch.pack(k), 0, batch.in[k][0])) mine |= 1U << k;
  }
  const State total = shuffle(fold_lanes(State{__popc(mine)}, 32, Append{a}), 0);
  Index place = fold_before_warp(a, 0, blockIdx.x, total).v0;
  const u32 earlier_lanes = (1U << lane_in_warp()) - 1;
  UNROLL for (int k = 0; k < unroll; ++k) {
    const u32 votes = __ballot_sync(whole_warp, mine >> k & 1);
    if (mine >> k & 1) keep(a, 0, batch.pack(k), 0, batch.in[k][0], place + __popc(votes & earlier_lanes));
    place += __popc(votes);
  }
  if (blockIdx.x == a.tiles - 1 && threadIdx.x == threads - 1) report_count(a, place);
}
