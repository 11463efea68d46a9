// The multiplier from capability 8.0 on: `mma.sync`, by which each warp finishes its 16 rows before it goes on.
// It has the interface of WarpgroupMultiplier, and the same layout of totals.
#include "panels.cuh"

struct WarpMultiplier {
  template <class T>
  static INLINE void pin(T&) {}
  static INLINE void begin_products() {}
  static INLINE void commit_products() {}
  template <int pending>
  static INLINE void await_products() {}
  static INLINE void become_producer() {}
  static INLINE void become_consumer() {}

  // Four matrices of 8×8. Each group of 8 lanes names the corner of one.
  template <int lines, bool transposed>
  static INLINE void load_matrices(u32 (&words)[4], u32 panel, int side, int depth) {
    const int line = threadIdx.x % 8;
    if constexpr (transposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(swizzled(panel, lines, depth + line, side))
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(swizzled(panel, lines, side + line, depth))
                   : "memory");
    }
  }

  static INLINE void multiply_matrices(f32* totals, const u32* left, const u32* right) {
#define MMA(type)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(totals[0]), "+f"(totals[1]), "+f"(totals[2]), "+f"(totals[3])   \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
    if constexpr (is_same<Factor, f16>) {
      MMA("f16");
    } else {
      MMA("bf16");
    }
#undef MMA
  }

  template <int lines, bool transposed, int count>
  static INLINE void multiply(f32 (&totals)[count], const u32* left, u32 right, int step, bool adds) {
    if (!adds) {
      UNROLL for (int k = 0; k < count; ++k) totals[k] = 0;
    }
    const int matrix = threadIdx.x / 8 % 4;
    UNROLL for (int pair = 0; pair < count / 8; ++pair) {
      u32 words[4];
      load_matrices<lines, transposed>(words, right, 16 * pair + matrix / 2 * 8, 16 * step + matrix % 2 * 8);
      multiply_matrices(totals + 8 * pair, left, words);
      multiply_matrices(totals + 8 * pair + 4, left, words + 2);
    }
  }

  template <int left_lines, bool left_transposed, int lines, bool transposed, int count>
  static INLINE void multiply(f32 (&totals)[count], u32 left, int row, u32 right, int step, bool adds) {
    const int matrix = threadIdx.x / 8 % 4, warp = threadIdx.x / 32 % 4;
    u32 words[4];
    load_matrices<left_lines, left_transposed>(words, left, row + 16 * warp + matrix % 2 * 8,
                                               16 * step + matrix / 2 * 8);
    multiply<lines, transposed>(totals, words, right, step, adds);
  }
};
