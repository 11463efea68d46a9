// The entries of a Sort, as schedule/sort_entries.hpp lays them out.
#include "warps.cuh"

#ifdef NEEDS
constexpr int threads = 256;
constexpr int each = 8;        // entries in a thread's registers
constexpr int light_keys = 1;  // whether `encode` may be written out for each of them
constexpr int assign_unroll = 4;
Index Args::rows;
Index Args::length;
Index Args::first;  // rank that is wanted
Index Args::count;
struct EntryWords;  // of 32 bits, the most significant first
EntryWords encode(const Args& a, Index row, Index position);
void assign(const Args& a, Index row, Index rank, const EntryWords& entry);  // `rank` counts from `a.first`
#endif

constexpr int entry_words = (sizeof(EntryWords) + 3) / 4;

struct alignas(entry_words % 4 == 0 ? 16 : entry_words % 2 == 0 ? 8 : 4) Entry {
  u32 words[entry_words];
};

INLINE bool operator<(const Entry& x, const Entry& y) {
  bool less = entry_words % 2 == 1 && x.words[entry_words - 1] < y.words[entry_words - 1];
  UNROLL for (int k = entry_words / 2 * 2 - 2; k >= 0; k -= 2) {
    const u64 left = u64(x.words[k]) << 32 | x.words[k + 1], right = u64(y.words[k]) << 32 | y.words[k + 1];
    less = left < right || (left == right && less);
  }
  return less;
}

// Fills the places past the end of a row. A real entry that equals it may be mistaken for it with no harm.
INLINE Entry last_entry() {
  Entry entry;
  UNROLL for (u32& word : entry.words) word = ~0U;
  return entry;
}

INLINE Entry entry_at(const Args& a, Index row, Index position) { return bit_cast<Entry>(encode(a, row, position)); }

INLINE void assign_if_wanted(const Args& a, Index row, Index rank, const Entry& entry) {
  if (rank >= a.first && rank - a.first < a.count) assign(a, row, rank - a.first, bit_cast<EntryWords>(entry));
}

// `entries[k] = make(k)`. A long formula is compiled once, and its results find their registers by way of memory.
template <int count, class Make>
INLINE void make_entries(Entry (&entries)[count], Make make) {
  if constexpr (light_keys) {
    UNROLL for (int k = 0; k < count; ++k) entries[k] = make(k);
  } else {
    Entry made[count];
    NO_UNROLL for (int k = 0; k < count; ++k) made[k] = make(k);
    UNROLL for (int k = 0; k < count; ++k) entries[k] = made[k];
  }
}

// The entries at `first`, `first + step` and so on. A test of the last spares the others theirs.
template <int count, class Read>
INLINE void read_entries(Entry (&entries)[count], Index first, int step, Index end, Read read) {
  if (light_keys && first + (count - 1) * step < end) {
    make_entries(entries, [&](int k) { return read(first + k * step); });
  } else {
    make_entries(entries, [&](int k) { return first + k * step < end ? read(first + k * step) : last_entry(); });
  }
}
