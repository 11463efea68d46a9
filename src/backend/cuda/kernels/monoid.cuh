// The kernel's monoid, as function objects.

struct Combine {
  const Args& a;
  INLINE State operator()(const State& left, const State& right) const { return combine(a, left, right); }
};

struct Append {
  const Args& a;
  INLINE State operator()(const State& left, const State& right) const { return append(a, left, right); }
};

// Folds `item(first)`, `item(first + step)`, … before `end`. A monoid that rounds gathers a few at a time, so that its
// error grows far more slowly than the count.
template <class Item>
INLINE State fold_range(const Args& a, Index first, Index end, Index step, Item item) {
  constexpr int block = exact ? 1 : 8;
  State total = identity(a);
  NO_UNROLL while (first < end) {
    State part = identity(a);
    NO_UNROLL for (int k = 0; k < block && first < end; ++k, first += step) {
      part = exact ? item(first) : append(a, part, item(first));
    }
    total = append(a, total, part);
  }
  return total;
}
