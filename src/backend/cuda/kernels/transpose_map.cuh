// Elementwise work, a tile to a block.

INLINE void transpose_map(const Args& a) {
  u32 batch = blockIdx.x;
  const Index left = next_start(batch, a.width, tile_width), top = next_start(batch, a.height, tile_height);
  visit_tile(a, batch, 0, top, left, [&](int, Index y, Index x, const Crossing& crossing, const Direct& direct) {
    assign(a, batch, 0, y, x, crossing, direct);
  });
}
