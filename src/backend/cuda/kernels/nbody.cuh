// A thread keeps the operands of `each` outputs in registers. The folded steps' operands go through shared memory, a
// tile at a time, and all threads read the same one together.
#include "partials.cuh"
#include "scattered.cuh"

#ifdef NEEDS
constexpr int threads = 128;
constexpr int each = 4;
constexpr int tile = 128;  // steps
constexpr int step_unroll = 4;
constexpr int guarded = 1;  // whether `may_change` is ever false
Index Args::rows;
Index Args::steps;
Index Args::run;  // of steps, for a block
struct Own;
struct Shared;
Own read_own(const Args& a, Index batch, Index row);
Shared read_shared(const Args& a, Index batch, Index step);
State term(const Args& a, Index batch, Index row, Index step, const Own& own, const Shared& shared);
bool may_change(const Args& a, const State& left, const State& right);  // true if `combine` may not give `left`
State admit(const Args& a, const State& left, const State& right);      // `combine`, without that test
#endif

struct alignas(sizeof(Shared) > 8 ? 16 : alignof(Shared)) Member {
  Shared values;
};

constexpr int marked_steps = 32, mark_unroll = step_unroll >= 8 ? marked_steps : step_unroll;

INLINE void nbody(const Args& a) {
  __shared__ Member members[2][tile];
  const Index part = split ? blockIdx.x % u32(a.splits) : 0;
  u32 batch = split ? blockIdx.x / u32(a.splits) : blockIdx.x;
  const Index first_row = next_start(batch, a.rows, threads * each) + threadIdx.x;
  const auto row = [&](int k) { return prim_min<Index>(first_row + k * threads, a.rows - 1); };

  Own own[each];
  State totals[each];
  UNROLL for (int k = 0; k < each; ++k) {
    own[k] = read_own(a, batch, row(k));
    totals[k] = identity(a);
  }
  const Index end = prim_min<Index>((part + 1) * a.run, a.steps);
  const Index first_tile = part * (a.run / tile), tiles = (end + tile - 1) / tile - first_tile;
  u32 visit = 0;
  NO_UNROLL for (Index done = 0; done < tiles; ++done) {
    const Index first = (first_tile + (guarded ? Index(next_scattered(visit, tiles)) : done)) * tile;
    const int buffer = done & 1;
    const int count = prim_min<Index>(end - first, tile);
    if (threadIdx.x < count) members[buffer][threadIdx.x].values = read_shared(a, batch, first + threadIdx.x);
    __syncthreads();
    // A monoid that rounds gathers each tile apart.
    State states[each];
    UNROLL for (int k = 0; k < each; ++k) states[k] = exact ? totals[k] : identity(a);
    if constexpr (guarded) {
      // Steps are only marked at first. Each thread then visits its own marks, so lanes seldom wait for each other.
      NO_UNROLL for (int start = 0; start < count; start += marked_steps) {
        // The `|` shows the compiler that these positions share their high bits, and so most of the guard's work.
        const auto term_at = [&](int k, int step) {
          const Member member = members[buffer][start + step];
          return term(a, batch, row(k), (first + start) | step, own[k], member.values);
        };
        u32 marks[each];
        UNROLL for (int k = 0; k < each; ++k) marks[k] = count - start < marked_steps ? (1U << (count - start)) - 1 : 0;
        if (count - start >= marked_steps) {
#pragma unroll mark_unroll
          for (int step = 0; step < marked_steps; ++step) {
            UNROLL for (int k = 0; k < each; ++k) {
              if (may_change(a, states[k], term_at(k, step))) marks[k] |= 1U << step;
            }
          }
        }
        UNROLL for (int k = 0; k < each; ++k) {
          NO_UNROLL for (u32 rest = marks[k]; rest != 0; rest &= rest - 1) states[k] =
              admit(a, states[k], term_at(k, __ffs(rest) - 1));
        }
      }
    } else {
#pragma unroll step_unroll
      for (int step = 0; step < count; ++step) {
        const Member member = members[buffer][step];
        UNROLL for (int k = 0; k < each; ++k) {
          states[k] = append(a, states[k], term(a, batch, row(k), first + step, own[k], member.values));
        }
      }
    }
    UNROLL for (int k = 0; k < each; ++k) totals[k] = exact ? states[k] : append(a, totals[k], states[k]);
  }
  UNROLL for (int k = 0; k < each; ++k) {
    if (first_row + k * threads < a.rows) deliver(a, Index(batch) * a.rows + row(k), part, totals[k]);
  }
}
