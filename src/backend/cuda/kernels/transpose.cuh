// One tile whose `Crossing` values are read along y and used along x. Its odd pitch keeps both free of bank conflicts.

constexpr int tile_points = tile_width * tile_height, each = (tile_points + threads - 1) / threads;

// Calls `visit(k, y, x, crossing, direct)` on this thread's points of the tile that starts at (top, left).
template <class Visit>
INLINE void visit_tile(const Args& a, Index batch, Index step, Index top, Index left, Visit visit) {
  __shared__ Crossing tile[tile_width][tile_height | 1];
  const int width = prim_min<Index>(a.width - left, tile_width), height = prim_min<Index>(a.height - top, tile_height);
  // Spelled so that one of the two is the same for every k wherever the sizes allow.
  const auto fast = [](int k, u32 size) -> int {
    return (threads % size == 0 ? threadIdx.x : threadIdx.x + k * threads) % size;
  };
  const auto slow = [](int k, u32 size) -> int {
    return threads % size == 0 ? threadIdx.x / size + k * (threads / size) : (threadIdx.x + k * threads) / size;
  };

  Crossing crossing[each];
  Direct direct[each];
  UNROLL for (int k = 0; k < each; ++k) {
    const int y = fast(k, tile_height), x = slow(k, tile_height);
    if (y < height && x < width) crossing[k] = read_crossing(a, batch, step, top + y, left + x);
  }
  UNROLL for (int k = 0; k < each; ++k) {
    const int x = fast(k, tile_width), y = slow(k, tile_width);
    if (y < height && x < width) direct[k] = read_direct(a, batch, step, top + y, left + x);
  }
  UNROLL for (int k = 0; k < each; ++k) {
    const int y = fast(k, tile_height), x = slow(k, tile_height);
    if (y < height && x < width) tile[x][y] = crossing[k];
  }
  __syncthreads();
  UNROLL for (int k = 0; k < each; ++k) {
    const int x = fast(k, tile_width), y = slow(k, tile_width);
    if (y < height && x < width) visit(k, top + y, left + x, tile[x][y], direct[k]);
  }
}
