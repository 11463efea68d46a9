// Reductions along short rows that subscripts from memory pick. Each thread finds where one output's rows are, and
// later finishes that output. In between, `lanes` neighbouring threads fold their outputs together, one after another.
#include "monoid.cuh"

#ifdef NEEDS
constexpr int threads = 256;
constexpr int lanes = 8;
constexpr int unroll = 4;
Index Args::outputs;
struct Picks;  // what an output's terms share
Picks pick(const Args& a, Index output);
State fold_row(const Args& a, Index output, Index lane_in_warp, const Picks& picks);  // the same in all the lanes
void finish(const Args& a, Index output, const State& total);
#endif

INLINE void gathered_rows(const Args& a) {
  const Index output = Index(blockIdx.x) * threads + threadIdx.x, last = a.outputs - 1;
  const int own = threadIdx.x % lanes;
  const Picks picks = pick(a, prim_min(output, last));
  State total = identity(a);
  NO_UNROLL for (int first = 0; first < lanes; first += unroll) {
    UNROLL for (int k = 0; k < unroll; ++k) {
      const int shift = first + k - own;
      const State state =
          fold_row(a, prim_min<Index>(output + shift, last), lane_in_warp(), shuffle(picks, lane_in_warp() + shift));
      if (shift == 0) total = state;
    }
  }
  if (output <= last) finish(a, output, total);
}
