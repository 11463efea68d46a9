// Sums over the digits of a byte, with a thread for each.
#include "warps.cuh"

constexpr int digits = 256;

// The sum of the values of the threads before it, for the first `digits` threads. All threads take part.
template <class Count>
INLINE Count sum_of_lesser_digits(Count value, Count* warp_sums) {
  Count sum = value;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const Count left = __shfl_up_sync(whole_warp, sum, distance);
    if (lane_in_warp() >= distance) sum += left;
  }
  if (lane_in_warp() == 31) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  UNROLL for (int warp = 0; warp < digits / 32 - 1; ++warp) sum += warp < threadIdx.x / 32 ? warp_sums[warp] : 0;
  return sum - value;
}
