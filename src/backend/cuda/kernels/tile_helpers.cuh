// What the generated functions of a tensor-core kernel call. It comes before them.

// Tells overloads apart.
template <int number>
struct Number {
  static constexpr int value = number;
};

struct alignas(64) TensorMap {
  char opaque[128];
};

// Within a few units of float32's last place, but that results under 2^-126 are 0.
INLINE f32 rough_exp(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}

// Its absolute error is about 2^-22, also near 0.
INLINE f32 rough_tanh(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 2.88539008f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x + 1));
  return fmaf(x, -2, 1);
}

// Within 2 units of the last place, with no branch.
INLINE f32 rough_divide(f32 x, f32 y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// A lane has two neighbouring columns from each of four groups of eight. The four lanes of a row trade 16-bit results
// until each has one whole group, so that they write whole sectors. All lanes trade, but only rows that are `wanted`
// are stored.
template <int count, class T, class Record, class Base>
INLINE void spread_pack(T* to, const Record* records, T Base::* field) {
  const int lane = threadIdx.x % 4;
  if constexpr (sizeof(T) == 2) {
    Words<16> mine;
    UNROLL for (int k = 0; k < 4; ++k) {
      mine.words[k] = bit_cast<u32>(Pack<T, 2>{records[2 * k].*field, records[2 * k + 1].*field});
    }
    UNROLL for (int bit = 1; bit < 4; bit *= 2) {
      UNROLL for (int k = 0; k < 4; ++k) {
        if (k & bit) continue;
        const u32 theirs = __shfl_xor_sync(~0U, lane & bit ? mine.words[k] : mine.words[k | bit], bit);
        mine.words[k] = lane & bit ? theirs : mine.words[k];
        mine.words[k | bit] = lane & bit ? mine.words[k | bit] : theirs;
      }
    }
    if (records->wanted) *reinterpret_cast<Words<16>*>(to + 8 * lane) = mine;
  } else if (records->wanted) {
    UNROLL for (int k = 0; k < 4; ++k) store_pack<2, T, Record>(to + 8 * k + 2 * lane, records + 2 * k, field);
  }
}
