// The order in which a guarded fold visits its tiles. In their own order, each term of a falling row would pass the
// guard. Here each tile halves a gap between earlier ones, so only log2(count) of them come nearer to either end.

// Gives each of `count` tiles in turn. `visit` starts at 0.
INLINE u32 next_scattered(u32& visit, u32 count) {
  const int unused_bits = __clz((count - 1) | 1);
  if (__brev(visit) >> unused_bits >= count) ++visit;  // only odd visits reach the upper half
  return __brev(visit++) >> unused_bits;
}
