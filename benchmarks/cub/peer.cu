#include <cub/cub.cuh>
#include <stdexcept>

#include "peer.hpp"

namespace peer {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

template <class Algorithm>
void run(Algorithm algorithm) {
  std::size_t bytes = 32 << 20;
  static void* const scratch = allocate(bytes);
  check(algorithm(scratch, bytes));
}

struct Above {
  float bound;
  __device__ bool operator()(float value) const { return value > bound; }
};

}  // namespace

void sum(const float* x, int count, float* total) {
  run([&](void* scratch, std::size_t& bytes) { return cub::DeviceReduce::Sum(scratch, bytes, x, total, count); });
}

void find_max(const float* x, int count, float* greatest, std::int64_t* position) {
  run([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceReduce::ArgMax(scratch, bytes, x, greatest, position, count);
  });
}

void scan(const int* x, int count, int* sums) {
  run([&](void* scratch, std::size_t& bytes) { return cub::DeviceScan::InclusiveSum(scratch, bytes, x, sums, count); });
}

void sort(const float* x, int count, float* sorted) {
  std::size_t bytes = 0;
  check(cub::DeviceRadixSort::SortKeys(nullptr, bytes, x, sorted, count));
  static void* const scratch = allocate(bytes);  // every call has the same count
  check(cub::DeviceRadixSort::SortKeys(scratch, bytes, x, sorted, count));
}

int keep_above(const float* x, int count, float bound, float* kept) {
  static int* const on_device = static_cast<int*>(allocate(sizeof(int)));
  run([&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSelect::If(scratch, bytes, x, kept, on_device, count, Above{bound});
  });
  int found = 0;
  check(cudaMemcpy(&found, on_device, sizeof found, cudaMemcpyDeviceToHost));
  return found;
}

}  // namespace peer
