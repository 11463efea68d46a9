// Ragged folds: `lanes` neighbouring threads share each row, and exchange their totals inside `run_row`.

#ifdef NEEDS
constexpr int threads = 128;
constexpr int lanes = 8;
Index Args::groups;
void run_row(const Args& a, Index group, Index lane_in_warp);
#endif

INLINE void ragged_rows(const Args& a) {
  const Index group = Index(blockIdx.x) * (threads / lanes) + threadIdx.x / lanes;
  if (group < a.groups) run_row(a, group, threadIdx.x % 32);
}
