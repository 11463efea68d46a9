// A few ranks at either end of long rows.
#include "least_list.cuh"

#ifdef NEEDS
constexpr int reversed = 0;  // entries descend as ranks ascend
#endif

struct AssignLeast {
  const Args& a;

  INLINE void operator()(Index row, const LeastList& list) const {
    NO_UNROLL for (int k = threadIdx.x; k < a.least; k += threads)
        assign_if_wanted(a, row, reversed ? a.length - 1 - k : k, list.entries[k]);
  }
};

INLINE void select_ranks(const Args& a) {
  find_least_in_part(a, [&](Index row, Index at) { return entry_at(a, row, at); }, AssignLeast{a});
}

INLINE void select_among_parts(const Args& a) { find_least_of_parts(a, AssignLeast{a}); }
