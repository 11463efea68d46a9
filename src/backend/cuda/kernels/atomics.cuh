// Atomic updates of every width, in global or shared memory. Each gives the old value.

// A narrow element is swapped as part of the aligned word that holds it.
template <class Word, class T, class Change>
INLINE T swap_until_changed(T* target, Change change) {
  const int skipped = reinterpret_cast<u64>(target) % sizeof(Word);
  Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(target) - skipped);
  const Word mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << 8 * skipped;
  // In shared memory a plain read would count as a race.
  for (Word seen = __isGlobal(word) ? *static_cast<volatile Word*>(word) : atomicOr(word, Word(0));;) {
    const T old = bit_cast<T>(seen >> 8 * skipped);
    const Word wanted = (seen & ~mask) | bit_cast<Word>(change(old)) << 8 * skipped;
    if (wanted == seen) return old;
    const Word found = atomicCAS(word, seen, wanted);
    if (found == seen) return old;
    seen = found;
  }
}

template <class T, class Operation>
INLINE T atomic_apply(T* target, T value, Operation operation) {
  const auto change = [&](T old) {
    if constexpr (is_half<T>) {
      return convert<T>(operation(widen(old), widen(value)));
    } else {
      return T(operation(old, value));
    }
  };
  if constexpr (sizeof(T) == 8) {
    return swap_until_changed<u64>(target, change);
  } else {
    return swap_until_changed<u32>(target, change);
  }
}

template <class T>
constexpr bool is_word = sizeof(T) >= 4 && !is_float<T>;

INLINE u32* as_unsigned(i32* target) { return reinterpret_cast<u32*>(target); }
INLINE u64* as_unsigned(i64* target) { return reinterpret_cast<u64*>(target); }
template <class T>
INLINE T* as_unsigned(T* target) {
  return target;
}

template <class T>
INLINE T atomic_add(T* target, T value) {
  if constexpr (is_same<T, f32>) {
    // The hardware's addition flushes subnormals, which matters only beside a tiny value.
    if (!(fabsf(value) < 0x1p-100f)) return atomicAdd(target, value);
  } else if constexpr (sizeof(T) >= 4) {
    return atomicAdd(as_unsigned(target), value);
  }
  return atomic_apply(target, value, [](auto a, auto b) { return a + b; });
}

template <class T>
INLINE T atomic_mul(T* target, T value) {
  return atomic_apply(target, value, [](auto a, auto b) {
    if constexpr (is_float<decltype(a)>) {
      return a * b;
    } else {
      return u64(a) * u64(b);
    }
  });
}

// Floats order as signed integers do above zero, and against unsigned ones below it. A NaN is given the sign that wins.
template <bool greatest, class T, class Signed, class Unsigned>
INLINE T atomic_extreme(T* target, T value, Signed* as_signed, Unsigned* bits) {
  // In shared memory a plain read would count as a race.
  const T seen = __isGlobal(target) ? *static_cast<volatile T*>(target) : bit_cast<T>(atomicOr(bits, Unsigned(0)));
  if (seen != seen || (greatest ? value <= seen : value >= seen)) return seen;
  const Unsigned word = value == value ? bit_cast<Unsigned>(value) : ~Unsigned(0) >> greatest;
  if (Signed(word) < 0) return bit_cast<T>(greatest ? atomicMin(bits, word) : atomicMax(bits, word));
  return bit_cast<T>(greatest ? atomicMax(as_signed, Signed(word)) : atomicMin(as_signed, Signed(word)));
}

template <bool greatest, class T>
INLINE T atomic_extreme(T* target, T value) {
  if constexpr (is_word<T>) {
    return greatest ? atomicMax(target, value) : atomicMin(target, value);
  } else if constexpr (is_same<T, f32>) {
    return atomic_extreme<greatest>(target, value, reinterpret_cast<i32*>(target), reinterpret_cast<u32*>(target));
  } else if constexpr (is_same<T, f64>) {
    return atomic_extreme<greatest>(target, value, reinterpret_cast<i64*>(target), reinterpret_cast<u64*>(target));
  } else {
    return atomic_apply(target, value, [](auto a, auto b) { return greatest ? prim_max(a, b) : prim_min(a, b); });
  }
}

template <class T>
INLINE T atomic_min(T* target, T value) {
  return atomic_extreme<false>(target, value);
}

template <class T>
INLINE T atomic_max(T* target, T value) {
  return atomic_extreme<true>(target, value);
}

template <class T>
INLINE T atomic_and(T* target, T value) {
  if constexpr (is_word<T>) return atomicAnd(as_unsigned(target), value);
  return atomic_apply(target, value, [](auto a, auto b) { return a & b; });
}

template <class T>
INLINE T atomic_or(T* target, T value) {
  if constexpr (is_word<T>) return atomicOr(as_unsigned(target), value);
  return atomic_apply(target, value, [](auto a, auto b) { return a | b; });
}

template <class T>
INLINE T atomic_xor(T* target, T value) {
  if constexpr (is_word<T>) return atomicXor(as_unsigned(target), value);
  return atomic_apply(target, value, [](auto a, auto b) { return a ^ b; });
}
