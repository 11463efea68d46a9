// `lanes` threads make `passes` folds over a row, each of which sees the totals before it, and then write its results.
// A `resident` row fits in one batch for each thread, so it is read once.

// Every thread of the row gets the total.
template <class T, class Combine>
INLINE T share_total(T state, Combine combine) {
  constexpr int together = lanes < 32 ? lanes : 32;
  state = fold_lanes(state, together, combine);
  if constexpr (lanes <= 32) {
    return shuffle(state, lane_in_warp() / lanes * lanes);
  } else {
    __shared__ T states[threads / 32];
    if (lane_in_warp() == 0) states[threadIdx.x / 32] = state;
    __syncthreads();
    return fold_tree<lanes / 32>([&](int k) { return states[threadIdx.x / lanes * (lanes / 32) + k]; }, combine);
  }
}

// Threads interleave where order does not matter. Otherwise each has one run of the row.
INLINE Batch batch_at(const Args& a, Index row, Index done) {
  const Index lane = threadIdx.x % lanes, end = lanes == threads || row < a.rows ? a.packs : 0;
  const Index share = resident ? unroll : (a.packs + lanes * unroll - 1) / (lanes * unroll) * unroll;
  return Batch(a, row, commutative ? done + lane : done / lanes + lane * share, commutative ? lanes : 1, end);
}

template <class Visit>
INLINE void for_batches(const Args& a, Index row, const Batch& first, Visit visit) {
  if constexpr (resident) {
    visit(first);
  } else {
    NO_UNROLL for (Index done = 0; done < a.packs; done += lanes * unroll) visit(batch_at(a, row, done));
  }
}

template <int number>
INLINE Totals make_passes(const Args& a, Index row, const Batch& kept, const Totals& totals) {
  if constexpr (number == passes) {
    return totals;
  } else {
    const Pass<number> pass;
    const auto in_order = [&](const auto& left, const auto& right) { return append(a, left, right); };
    auto state = identity(a, pass);
    for_batches(a, row, kept, [&](const Batch& batch) {
      const auto fold_pack = [&](int k) {
        const auto point = [&](int lane) { return term(a, row, batch.pack(k), lane, batch.in[k][lane], totals, pass); };
        return batch.has(k) ? fold_tree<width>(point, in_order) : identity(a, pass);
      };
      state = in_order(state, fold_tree<unroll>(fold_pack, in_order));
    });
    state = share_total(state, [&](const auto& left, const auto& right) { return combine(a, left, right); });
    return make_passes<number + 1>(a, row, kept, with_total(a, totals, state));
  }
}

INLINE void rows(const Args& a) {
  const Index row = Index(blockIdx.x) * (threads / lanes) + threadIdx.x / lanes;
  const Batch kept = batch_at(a, row, 0);
  const Totals totals = make_passes<0>(a, row, kept, Totals{});
  for_batches(a, row, kept, [&](const Batch& batch) { write_batch(a, row, batch, totals); });
}
