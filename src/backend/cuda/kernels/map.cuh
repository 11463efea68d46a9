// Elementwise work: each thread takes one batch.
#include "assign.cuh"

#ifdef NEEDS
constexpr int threads = 128;
constexpr int loops = 0;        // whether there may be fewer threads than batches
bool is_wanted(const Args& a);  // false only if every point is masked
#endif

INLINE void map(const Args& a) {
  if (!is_wanted(a)) return;
  Index first = Index(blockIdx.x) * (threads * unroll) + threadIdx.x;
  do {
    const Batch batch(a, 0, first, threads, a.packs);
    write_batch(a, 0, batch);
    if (width > 1 && first < a.tail) write_tail(a, 0, first, fetch_tail(a, 0, first));
  } while (loops && (first += Index(gridDim.x) * (threads * unroll)) < a.packs);
}
