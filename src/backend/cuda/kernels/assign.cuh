// Computes and stores the results of a batch.

template <class... Seen>
INLINE void write_batch(const Args& a, Index row, const Batch& batch, const Seen&... seen) {
  UNROLL for (int k = 0; k < unroll; ++k) {
    if (!batch.has(k)) break;
    Outputs out[width];
    UNROLL for (int lane = 0; lane < width; ++lane) {
      out[lane] = assign(a, row, batch.pack(k), lane, batch.in[k][lane], seen...);
    }
    store_packs<width>(a, row, batch.pack(k), 0, out);
  }
}
