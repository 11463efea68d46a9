// One tile whose `Crossing` values are read along y and used along x. Its odd pitch keeps both free of bank conflicts.

constexpr int tile_points = tile_width * tile_height, each = (tile_points + threads - 1) / threads;

INLINE bool exists(int k) { return tile_points % threads == 0 || threadIdx.x + k * threads < tile_points; }

// Calls `visit(k, present, y, x, crossing, direct)` on this thread's points of the tile that starts at (top, left). A
// point past an edge repeats the last one, which is cheaper than a branch, and is not `present`. The threads
// of row y are rotated by `turn(y)`.
template <class Turn, class Visit>
INLINE void visit_tile(const Args& a, Index batch, Index step, Index top, Index left, Turn turn, Visit visit) {
  __shared__ Crossing tile[tile_width][tile_height | 1];
  const int width = prim_min<Index>(a.width - left, tile_width), height = prim_min<Index>(a.height - top, tile_height);
  // Spelled so that one of the two is the same for every k wherever the sizes allow.
  const auto fast = [](int k, u32 size) -> int {
    return (threads % size == 0 ? threadIdx.x : threadIdx.x + k * threads) % size;
  };
  const auto slow = [](int k, u32 size) -> int {
    return threads % size == 0 ? threadIdx.x / size + k * (threads / size) : (threadIdx.x + k * threads) / size;
  };

  const auto y_at = [&](int y) { return top + prim_min(y, height - 1); };
  const auto x_at = [&](int x) { return left + prim_min(x, width - 1); };

  const auto column = [&](int k) { return u32(fast(k, tile_width) + turn(y_at(slow(k, tile_width)))) % tile_width; };

  Crossing crossing[each];
  Direct direct[each];
  UNROLL for (int k = 0; k < each; ++k) {
    crossing[k] = read_crossing(a, batch, step, y_at(fast(k, tile_height)), x_at(slow(k, tile_height)));
  }
  UNROLL for (int k = 0; k < each; ++k) {
    direct[k] = read_direct(a, batch, step, y_at(slow(k, tile_width)), x_at(column(k)));
  }
  UNROLL for (int k = 0; k < each; ++k) {
    if (exists(k)) tile[slow(k, tile_height)][fast(k, tile_height)] = crossing[k];
  }
  __syncthreads();
  UNROLL for (int k = 0; k < each; ++k) {
    const int x = column(k), y = slow(k, tile_width);
    if (exists(k)) visit(k, y < height && x < width, y_at(y), x_at(x), tile[x][y], direct[k]);
  }
}
