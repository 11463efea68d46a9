// A block stages the source values of a tile of outputs and its halo. Each thread then slides the window over `each`
// rows of 4 neighbouring outputs; unrolled, the compiler reads each value that they share only once.

constexpr int tile_width = 4 * columns, tile_height = each * layers;
constexpr int halo_y = (dilation_y < 0 ? -dilation_y : dilation_y) * (taps_y - 1);
constexpr int halo_x = (dilation_x < 0 ? -dilation_x : dilation_x) * (taps_x - 1);

union alignas(16) SharedMemory {
  Source cells[tile_height + halo_y][(tile_width + halo_x + 3) / 4 * 4];
  State results[tile_height][tile_width];
};

INLINE void stage_tile(const Args& a, SharedMemory& shared, Index batch, Index step, Index top, Index left) {
  constexpr int rows = (tile_height + halo_y + layers - 1) / layers,
                runs = (tile_width + halo_x + columns - 1) / columns;
  constexpr int at_once = runs > 8 ? 1 : rows * runs * sizeof(Source) <= 128 ? rows : 2;
  const int across = threadIdx.x % columns, down = threadIdx.x / columns;
  NO_UNROLL for (int first = 0; first < rows; first += at_once) {
    Source loaded[at_once][runs];
    UNROLL for (int i = 0; i < at_once; ++i) {
      const Index y =
          prim_min<Index>(top + prim_min((first + i) * layers + down, tile_height + halo_y - 1), a.height + halo_y - 1);
      UNROLL for (int j = 0; j < runs; ++j) {
        const Index x = left + prim_min(j * columns + across, tile_width + halo_x - 1);
        loaded[i][j] = read_source(a, batch, step, y, prim_min<Index>(x, a.width + halo_x - 1));
      }
    }
    UNROLL for (int i = 0; i < at_once; ++i) {
      UNROLL for (int j = 0; j < runs; ++j) {
        const int y = (first + i) * layers + down, x = j * columns + across;
        if (y < tile_height + halo_y && x < tile_width + halo_x) shared.cells[y][x] = loaded[i][j];
      }
    }
  }
}

INLINE void window(const Args& a) {
  __shared__ SharedMemory shared;
  u32 batch = blockIdx.x;
  const Index left = next_start(batch, a.width, tile_width), top = next_start(batch, a.height, tile_height);
  const int across = threadIdx.x % columns, down = threadIdx.x / columns;

  State states[each][4];
  UNROLL for (auto& line : states) { UNROLL for (State& state : line) state = identity(a); }
  NO_UNROLL for (Index step = 0; step < a.steps; ++step) {
    stage_tile(a, shared, batch, step, top, left);
    __syncthreads();
#pragma unroll unroll_y
    for (int tap_y = 0; tap_y < taps_y; ++tap_y) {
#pragma unroll unroll_x
      for (int tap_x = 0; tap_x < taps_x; ++tap_x) {
        UNROLL for (int k = 0; k < 4 * each; ++k) {
          const int y = down * each + k / 4, x = across * 4 + k % 4;
          const Source& source = shared.cells[y + tap_y * dilation_y + (dilation_y < 0 ? halo_y : 0)]
                                             [x + tap_x * dilation_x + (dilation_x < 0 ? halo_x : 0)];
          const State next = term(a, batch, step, prim_min<Index>(top + y, a.height - 1),
                                  prim_min<Index>(left + x, a.width - 1), tap_y, tap_x, source);
          states[k / 4][k % 4] = combine(a, states[k / 4][k % 4], next);
        }
      }
    }
    __syncthreads();
  }

  // Through shared memory again, so that neighbouring threads finish neighbouring outputs.
  UNROLL for (int k = 0; k < 4 * each; ++k) shared.results[down * each + k / 4][across * 4 + k % 4] =
      states[k / 4][k % 4];
  __syncthreads();
  UNROLL for (int k = 0; k < 4 * each; ++k) {
    const int y = down * each + k / 4, x = across + k % 4 * columns;
    if (top + y >= a.height || left + x >= a.width) continue;
    deliver(a, (Index(batch) * a.height + top + y) * a.width + left + x, 0, shared.results[y][x]);
  }
}
