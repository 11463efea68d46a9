// Folding states across threads. Lower threads always stay on the left, and every thread of the block takes part.

constexpr u32 whole_warp = 0xffffffff;

template <class T>
using WordsOf = Pack<u32, (sizeof(T) + 3) / 4>;

template <class T>
INLINE T shuffle(const T& value, int from_lane) {
  auto words = bit_cast<WordsOf<T>>(value);
  UNROLL for (u32& word : words.items) word = __shfl_sync(whole_warp, word, from_lane);
  return bit_cast<T>(words);
}

INLINE int lane_in_warp() { return threadIdx.x % 32; }

// The first of each `lanes` neighbouring threads gets the fold of their states. They are `spacing` apart, and
// span a power of 2, up to 32.
template <class T, class Combine>
INLINE T fold_lanes(T state, int lanes, Combine combine, int spacing = 1) {
  UNROLL for (int distance = spacing; distance < 32; distance *= 2) {
    if (distance >= lanes * spacing) break;
    const T right = shuffle(state, lane_in_warp() ^ distance);
    if (lane_in_warp() % (2 * distance) < spacing) state = combine(state, right);
  }
  return state;
}

// The same for the warps of such a group, each of which brings its state in its first lane.
template <int block, class T, class Combine>
INLINE T fold_warps(T state, int lanes, Combine combine) {
  if (lanes <= 32) return state;
  __shared__ T states[block / 32];
  if (lane_in_warp() == 0) states[threadIdx.x / 32] = state;
  __syncthreads();
  if (threadIdx.x % lanes == 0) {
    for (int k = 1; k < lanes / 32; ++k) state = combine(state, states[threadIdx.x / 32 + k]);
  }
  return state;
}

template <int block, class T, class Combine>
INLINE T fold_threads(const T& state, int lanes, Combine combine) {
  return fold_warps<block>(fold_lanes(state, lanes, combine), lanes, combine);
}

// A balanced tree over `item(first)` and the `count - 1` after it, which rounds less than a chain.
template <int count, class Item, class Combine>
INLINE auto fold_tree(Item item, Combine combine, int first = 0) {
  if constexpr (count == 1) {
    return item(first);
  } else {
    const auto left = fold_tree<count / 2>(item, combine, first);
    return combine(left, fold_tree<count - count / 2>(item, combine, first + count / 2));
  }
}
