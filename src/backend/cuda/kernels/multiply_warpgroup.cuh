// The multiplier for Hopper: `wgmma`, which a warpgroup starts on 64 rows, and waits for later.
//
// Element 4c + 2r + x of a thread's totals is row 16·warp + lane/4 + 8r, column 8c + 2(lane%4) + x. Packed in pairs,
// such totals are the left operand of another product as they stand.
#include "panels.cuh"

#ifdef NEEDS
constexpr int producer_registers = 24;
template <bool left_transposed, bool transposed>
void wgmma(f32 (&totals)[32], u64 left, u64 right, int adds) {}
template <bool transposed>
void wgmma(f32 (&totals)[32], const u32* left, u64 right, int adds) {}
#endif

struct WarpgroupMultiplier {
  // Keeps the compiler from moving uses of registers across a fence or a wait.
  template <int count>
  static INLINE void pin(f32 (&totals)[count]) {
    UNROLL for (int k = 0; k < count; ++k) asm volatile("" : "+f"(totals[k])::"memory");
  }
  template <int count>
  static INLINE void pin(u32 (&words)[count]) {
    UNROLL for (int k = 0; k < count; ++k) asm volatile("" : "+r"(words[k])::"memory");
  }
  template <class T, int count, int inner>
  static INLINE void pin(T (&arrays)[count][inner]) {
    UNROLL for (int k = 0; k < count; ++k) pin(arrays[k]);
  }

  static INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  template <int pending>
  static INLINE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
  }

  // Groups of 8 lines lie 1,024 bytes apart. The distance between boxes matters only to a transposed operand.
  template <int lines, bool transposed>
  static INLINE u64 describe(u32 panel, int side, int step) {
    constexpr int box_bytes = lines * line_bytes;
    const u32 offset = transposed ? side / 64 * box_bytes + step * 16 * line_bytes
                                  : side * line_bytes + step / 4 * box_bytes + step % 4 * 32;
    const u32 low = ((panel & 0x3ffff) >> 4 | box_bytes >> 4 << 16) + (offset >> 4);
    return low | u64(1024 >> 4 | 1 << 30) << 32;
  }

  // Terms 16·step and the next 15, for the 64 rows from `row` on.
  template <int left_lines, bool left_transposed, int lines, bool transposed, int count>
  static INLINE void multiply(f32 (&totals)[count], u32 left, int row, u32 right, int step, bool adds) {
    wgmma<left_transposed, transposed>(totals, describe<left_lines, left_transposed>(left, row, step),
                                       describe<lines, transposed>(right, 0, step), adds);
  }

  template <int lines, bool transposed, int count>
  static INLINE void multiply(f32 (&totals)[count], const u32* left, u32 right, int step, bool adds) {
    wgmma<transposed>(totals, left, describe<lines, transposed>(right, 0, step), adds);
  }

  // The warpgroup that copies gives most of its registers to those that multiply.
  static INLINE void become_producer() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
  }
  static INLINE void become_consumer() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((504 - producer_registers) / 16 * 8));
  }
};
