// One batch for each of `lanes` neighbouring threads, scanned on its own and then written after a carry.
#include "assign.cuh"
#include "monoid.cuh"

#ifdef NEEDS
constexpr int lanes = 32;
constexpr int blocked =
    0;  // whether a thread's packs lie side by side, so that the lanes are scanned once for them all
State term(const Args& a, Index row, Index pack, Index lane, const Inputs& in);
#endif

// The fold of the states of earlier lanes; `total` gets that of all.
template <int count>
INLINE State scan_lanes(const Args& a, State state, State& total) {
  const int lane = threadIdx.x % count;
  UNROLL for (int distance = 1; distance < count; distance *= 2) {
    const State left = shuffle(state, lane_in_warp() - distance);
    if (lane >= distance) state = append(a, left, state);
  }
  total = count == 1 ? state : shuffle(state, lane_in_warp() | (count - 1));
  const State before = count == 1 ? state : shuffle(state, lane_in_warp() - 1);
  return lane == 0 ? identity(a) : before;
}

struct Segment {
  static constexpr int packs = lanes * unroll;

  INLINE Segment(const Args& a, Index row, Index first, Index end)
      : row(row),
        batch(a, row, first + threadIdx.x % lanes * (blocked ? unroll : 1), blocked ? 1 : lanes, end),
        total(identity(a)) {
    State own = identity(a);
    UNROLL for (int k = 0; k < unroll; ++k) {
      const auto point = [&](int lane) { return term(a, row, batch.pack(k), lane, batch.in[k][lane]); };
      if constexpr (blocked) {
        if (batch.has(k))
          own = k == 0 ? fold_tree<width>(point, Append{a}) : append(a, own, fold_tree<width>(point, Append{a}));
      } else {
        State all;
        const State earlier =
            scan_lanes<lanes>(a, batch.has(k) ? fold_tree<width>(point, Append{a}) : identity(a), all);
        before[k] = lanes == 1 ? total : append(a, total, earlier);
        total = append(a, total, all);
      }
    }
    if constexpr (blocked) before[0] = scan_lanes<lanes>(a, own, total);
  }

  INLINE void write(const Args& a, const State& carry) const {
    State state;
    UNROLL for (int k = 0; k < unroll; ++k) {
      if (!batch.has(k)) break;
      if (k == 0 || !blocked) state = append(a, carry, before[k]);
      Outputs out[width];
      UNROLL for (int lane = 0; lane < width; ++lane) {
        out[lane] = assign(a, row, batch.pack(k), lane, batch.in[k][lane], state);
        if (blocked || lane + 1 < width) state = append(a, state, term(a, row, batch.pack(k), lane, batch.in[k][lane]));
      }
      store_packs<width>(a, row, batch.pack(k), 0, out);
    }
  }

  Index row;
  Batch batch;
  State before[unroll], total;
};

INLINE void scan_tail(const Args& a, Index row, State state) {
  NO_UNROLL for (int lane = 0; width > 1 && lane < a.tail; ++lane) {
    const Inputs in = fetch_tail(a, row, lane);
    const State next = append(a, state, term(a, row, a.packs, lane, in));
    write_tail(a, row, lane, in, state);
    state = next;
  }
}
