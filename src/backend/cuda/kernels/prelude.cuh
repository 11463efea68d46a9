// Types, and the IR's operations that are more than an operator.
#define INLINE __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;
template <class T>
constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_signed = T(-1) < T(0);

// The low bytes, or all of them followed by zeros.
template <class To, class From>
INLINE To bit_cast(const From& from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// OPAQUE marks every integer that the optimiser might turn into a negation. In a kernel that ptxas would otherwise get
// wrong (see compile.hpp), each passes in full 32-bit words through an instruction that neither compiler sees into.
#ifdef OPAQUE_NEGATIONS
template <class T>
INLINE T opaque(T x) {
  if constexpr (sizeof(T) == 8) {
    return u64(opaque(u32(u64(x) >> 32))) << 32 | opaque(u32(x));
  } else {
    T same;
    asm("prmt.b32 %0, %1, 0, 0x3210;" : "=r"(same) : "r"(x));
    return same;
  }
}
#define OPAQUE(x) opaque(+(x))
#else
#define OPAQUE(x) (x)
#endif

template <class T>
INLINE T prim_min(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, f32>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a < b || a != a ? a : b;
}

template <class T>
INLINE T prim_max(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, f32>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a > b || a != a ? a : b;
}

template <class T>
INLINE T prim_abs(T a) {
  if constexpr (is_float<T>) {
    return fabs(a);
  } else {
    return a < 0 ? T(OPAQUE(0 - u64(a))) : a;
  }
}

template <class T>
INLINE T prim_div(T a, T b) {
  return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? T(OPAQUE(0 - u64(a))) : T(a / (b < 0 ? OPAQUE(b) : b));
}

template <class T>
INLINE T prim_rem(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
INLINE T prim_shl(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T(0);
}

template <class T>
INLINE T prim_shr(T a, T b) {
  return u64(b) < 8 * sizeof(T) ? T(a >> b) : a < 0 ? T(-1) : T(0);
}

template <class T>
INLINE T prim_popcount(T a) {
  return sizeof(T) == 8 ? __popcll(a) : __popc(bit_cast<u32>(a));
}

template <class T>
INLINE T prim_leading_zeros(T a) {
  return sizeof(T) == 8 ? __clzll(a) : __clz(bit_cast<u32>(a)) - (32 - 8 * int(sizeof(T)));
}

template <class T>
INLINE T prim_trailing_zeros(T a) {
  return a == 0 ? 8 * int(sizeof(T)) : (sizeof(T) == 8 ? __ffsll(a) : __ffs(a)) - 1;
}

INLINE u32 prim_mul_high(u32 a, u32 b) { return __umulhi(a, b); }
INLINE u64 prim_mul_high(u64 a, u64 b) { return __umul64hi(a, b); }
INLINE f32 prim_add_rounded(f32 a, f32 b) { return __fadd_rn(a, b); }
INLINE f64 prim_add_rounded(f64 a, f64 b) { return __dadd_rn(a, b); }
INLINE f32 prim_sub_rounded(f32 a, f32 b) { return __fsub_rn(a, b); }
INLINE f64 prim_sub_rounded(f64 a, f64 b) { return __dsub_rn(a, b); }
INLINE f32 prim_mul_rounded(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 prim_mul_rounded(f64 a, f64 b) { return __dmul_rn(a, b); }
#define prim_sqrt sqrt
#define prim_fma fma
#define prim_floor floor
#define prim_ceil ceil
#define prim_trunc trunc
#define prim_rint rint
#define prim_copysign copysign

INLINE f32 widen(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
// From libdevice. Unlike inline assembly, equal calls are merged.
extern "C" f32 __nv_half2float(u16);
extern "C" u16 __nv_float2half_rn(f32);
INLINE f32 widen(f16 x) { return __nv_half2float(x.bits); }

// Rounds to odd, so that rounding the result to fewer bits is like rounding once.
template <class T>
INLINE f32 narrow_to_odd(T x) {
  if constexpr (is_same<T, f32> || sizeof(T) <= 2) return x;
  const f32 chopped = __double2float_rz(x);
  return chopped == f64(x) ? chopped : bit_cast<f32>(bit_cast<u32>(chopped) | 1);
}

template <class To>
INLINE To round_to_half(f32 x) {
  To half;
  if constexpr (is_same<To, f16>) {
    half.bits = __nv_float2half_rn(x);
  } else {
#if __CUDA_ARCH__ >= 800
    u32 pair;  // the conversion of one value alone runs at a quarter of the rate
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    half.bits = pair;
#else
    const u32 bits = bit_cast<u32>(x);
    half.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  }
  return half;
}

// The hardware's conversions saturate, but not all of them give 0 for NaN.
template <class To, class From>
INLINE To saturate_to(From x) {
  constexpr bool single = is_same<From, f32>;
  if (x != x) return 0;
  if constexpr (is_same<To, i64>) return single ? __float2ll_rz(x) : __double2ll_rz(x);
  if constexpr (is_same<To, u64>) return single ? __float2ull_rz(x) : __double2ull_rz(x);
  if constexpr (is_same<To, u32>) return single ? __float2uint_rz(x) : __double2uint_rz(x);
  const i32 whole = single ? __float2int_rz(x) : __double2int_rz(x);
  if constexpr (sizeof(To) < 4) {
    constexpr i32 greatest = (1 << (8 * sizeof(To) - is_signed<To>)) - 1;
    return prim_min(prim_max(whole, is_signed<To> ? -greatest - 1 : 0), greatest);
  }
  return whole;
}

template <class To, class From>
INLINE To convert(From x) {
  if constexpr (is_half<From>) {
    return convert<To>(widen(x));
  } else if constexpr (is_half<To>) {
    return round_to_half<To>(narrow_to_odd(x));
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    return saturate_to<To>(x);
  } else {
    return To(x);
  }
}

// NVRTC's time grows with the square of the loads that it can see into, so long bodies read through this.
template <class T>
INLINE T load_opaquely(const T* from) {
  if constexpr (sizeof(T) == 1) return bit_cast<T>(__ldg(reinterpret_cast<const u8*>(from)));
  if constexpr (sizeof(T) == 2) return bit_cast<T>(__ldg(reinterpret_cast<const u16*>(from)));
  if constexpr (sizeof(T) == 4) return bit_cast<T>(__ldg(reinterpret_cast<const u32*>(from)));
  return bit_cast<T>(__ldg(reinterpret_cast<const u64*>(from)));
}
template <class T>
INLINE T load_opaquely(T* from) {
  return *from;
}

// A branch that is never taken. ptxas's time grows with the square of the code between two.
#define END_OF_BLOCK(number) \
  if (a.phase == -(number)) __trap()

// The first check to fail claims the status, and tells the host.
struct Status {
  u64 check;
  i64 culprit;
  Status* mirror;
};

INLINE bool checked(Status* status, bool ok, u64 position, i64 culprit) {
  if (!ok && *(volatile u64*)&status->check == 0 && atomicCAS(&status->check, 0ULL, position + 1) == 0) {
    status->mirror->culprit = culprit;
    status->mirror->check = position + 1;
  }
  return ok;
}

// Takes the last digit off a tile's number, and gives where that tile starts along an axis.
template <class Number, class Extent>
INLINE Extent next_start(Number& number, Extent extent, int size) {
  const Number tiles = (extent + size - 1) / size, digit = number % tiles;
  number /= tiles;
  return Extent(digit) * size;
}

// Neighbouring elements, which move in the widest words that they fill.
template <int bytes>
struct alignas(bytes < 16 ? bytes : 16) Words {
  u32 words[bytes / 4];
};
template <>
struct Words<2> {
  u16 word;
};
template <class T, int count>
struct Pack {
  T items[count];
};

// Whether the packs that fill such records, or that they fill, may start anywhere.
template <class Record>
constexpr bool may_be_misaligned = false;

template <int count, class T, class Record>
INLINE void load_pack(const T* from, Record* records, T Record::* field) {
  if constexpr (count == 1) {
    records->*field = *from;
  } else if (may_be_misaligned<Record> && u64(from) % alignof(Words<count * sizeof(T)>) != 0) {
    UNROLL for (int k = 0; k < count; ++k) records[k].*field = from[k];
  } else {
    const auto words = *reinterpret_cast<const Words<count * sizeof(T)>*>(from);
    const auto pack = bit_cast<Pack<T, count>>(words);
    UNROLL for (int k = 0; k < count; ++k) records[k].*field = pack.items[k];
  }
}

template <int count, class T, class Record>
INLINE void store_pack(T* to, const Record* records, T Record::* field) {
  if constexpr (count == 1) {
    *to = records->*field;
  } else if (may_be_misaligned<Record> && u64(to) % alignof(Words<count * sizeof(T)>) != 0) {
    UNROLL for (int k = 0; k < count; ++k) to[k] = records[k].*field;
  } else {
    Pack<T, count> pack;
    UNROLL for (int k = 0; k < count; ++k) pack.items[k] = records[k].*field;
    *reinterpret_cast<Words<count * sizeof(T)>*>(to) = bit_cast<Words<count * sizeof(T)>>(pack);
  }
}

// The first record's element is the last of its pack.
template <int count, class T, class Record>
INLINE void load_pack_backward(const T* from, Record* records, T Record::* field) {
  Record turned[count];
  load_pack<count>(from - (count - 1), turned, field);
  UNROLL for (int k = 0; k < count; ++k) records[k].*field = turned[count - 1 - k].*field;
}

template <int count, class T, class Record>
INLINE void store_pack_backward(T* to, const Record* records, T Record::* field) {
  Record turned[count];
  UNROLL for (int k = 0; k < count; ++k) turned[count - 1 - k].*field = records[k].*field;
  store_pack<count>(to - (count - 1), turned, field);
}

template <int count, class T, class Record>
INLINE void prefetch_pack(const T* from, Record*, T Record::*) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}
