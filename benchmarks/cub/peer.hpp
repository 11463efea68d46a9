// CUB's counterparts, on the default stream. Their scratch memory is allocated once, outside what is timed.
#pragma once

#include <cstdint>

namespace peer {

void sum(const float* x, int count, float* total);
void find_max(const float* x, int count, float* greatest, std::int64_t* position);
void scan(const int* x, int count, int* sums);
void sort(const float* x, int count, float* sorted);
/// Gives how many it kept, and so waits, as Ricci's `collect` does.
int keep_above(const float* x, int count, float bound, float* kept);

}  // namespace peer
