// Each row is sorted on chip by `lanes` threads.
#include "sort_network.cuh"

#ifdef NEEDS
constexpr int lanes = 64;
#endif

INLINE void sort_rows(const Args& a) {
  // A gap after each thread's entries spreads them over the banks.
  __shared__ Entry shared[threads * (each + 1)];
  const int lane = threadIdx.x % lanes;
  const Index row = Index(blockIdx.x) * (threads / lanes) + threadIdx.x / lanes;
  Entry entries[each];
  read_entries(entries, lane, lanes, row < a.rows ? a.length : 0, [&](Index at) { return entry_at(a, row, at); });
  sort_group<lanes>(entries, shared);

  if (lanes > 32) __syncthreads();
  UNROLL for (int k = 0; k < each; ++k) shared[threadIdx.x * (each + 1) + k] = entries[k];
  lanes > 32 ? __syncthreads() : __syncwarp();
  const Entry* const sorted = shared + (threadIdx.x - lane) * (each + 1);
  const int count = row < a.rows ? a.count : 0;
#pragma unroll assign_unroll
  for (int k = lane; k < count; k += lanes) {
    const u32 rank = a.first + k;
    assign(a, row, k, bit_cast<EntryWords>(sorted[rank + rank / each]));
  }
}
