#include "backend/cpu/sort/ranks.hpp"

#include <hwy/contrib/sort/vqsort.h>
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "backend/cpu/native/isa.hpp"
#include "backend/cpu/thresholds.hpp"
#include "base/per_thread.hpp"

namespace ricci::backend::cpu {
namespace {

template <std::size_t count>
struct WideEntry {
  std::array<std::uint64_t, count> words;

  friend bool operator<(const WideEntry& a, const WideEntry& b) {
    return std::lexicographical_compare(a.words.rbegin(), a.words.rend(), b.words.rbegin(), b.words.rend());
  }
};

template <class Use>
void with_entry_type(EntrySpan entries, Use use) {
  const auto as = [&]<class Entry>(const Entry&) {
    use(std::span(reinterpret_cast<Entry*>(entries.data), static_cast<std::size_t>(entries.size)));
  };
  switch (entries.entry_bytes) {
    case 4: return as(std::uint32_t{});
    case 8: return as(std::uint64_t{});
    case 16: return as(hwy::uint128_t{});
    case 24: return as(WideEntry<3>{});
    default: return as(WideEntry<4>{});
  }
}

template <class Entry>
void sort_entries(std::span<Entry> entries) {
  if constexpr (sizeof(Entry) <= sizeof(hwy::uint128_t)) {
    if (const hwy::Sorter* const sorter = per_thread<hwy::Sorter>())
      return (*sorter)(entries.data(), entries.size(), hwy::SortAscending());
  }
  std::sort(entries.begin(), entries.end());
}

// One entry from each of `count` equal stretches, at offsets that no period in the data follows.
template <class Entry>
std::vector<Entry> sorted_sample(std::span<const Entry> entries, std::size_t count) {
  const std::size_t stretch = entries.size() / count;
  std::vector<Entry> sample(count);
  for (std::size_t k = 0; k < count; ++k) {
    const std::size_t fraction = k * 40503 % 65536;  // steps by the golden ratio
    sample[k] = entries[k * entries.size() / count + fraction * stretch / 65536];
  }
  sort_entries(std::span(sample));
  return sample;
}

// Floyd and Rivest's selection: a sample brackets the ranks, and only what lies between is sorted. False if the
// bracket misses.
template <class Entry>
bool select_by_sample(std::span<Entry> entries, Ranks ranks) {
  const auto size = static_cast<double>(entries.size());
  const auto count = static_cast<std::size_t>(std::cbrt(size * size) / 2);
  const std::vector<Entry> sample = sorted_sample<Entry>(entries, count);
  const auto bound = [&](std::int64_t rank, double side) {
    const double share = static_cast<double>(rank) / size, expected = share * static_cast<double>(count);
    return expected + side * (3 * std::sqrt(expected * (1 - share)) + 2);
  };
  const double low = bound(ranks.first, -1), high = bound(ranks.first + ranks.count, 1);
  Entry least{}, greatest{};
  std::fill_n(reinterpret_cast<std::byte*>(&greatest), sizeof greatest, std::byte{0xff});
  if (low >= 0) least = sample[static_cast<std::size_t>(low)];
  if (high < static_cast<double>(count)) greatest = sample[static_cast<std::size_t>(high)];

  const Scratch room(entries.size_bytes());
  auto* const between = reinterpret_cast<Entry*>(room.data());
  std::int64_t below = 0, found = 0;
  const auto sift = [&](std::span<const Entry> some) {
    for (const Entry entry : some) {
      const int is_below = entry < least, is_above = greatest < entry;
      between[found] = entry;
      found += 1 - is_below - is_above;
      below += is_below;
    }
  };
  // If the bracket is narrow, most groups have no entry in it, which vector instructions can tell.
  constexpr std::size_t group = 16;
  std::size_t first = 0;
  for (; (high - low) * group < static_cast<double>(count) && first + group <= entries.size(); first += group) {
    int are_below = 0, are_above = 0;
    for (std::size_t k = 0; k < group; ++k) {
      are_below += entries[first + k] < least ? 1 : 0;
      are_above += greatest < entries[first + k] ? 1 : 0;
    }
    if (are_below + are_above == int{group}) {
      below += are_below;
    } else {
      sift(entries.subspan(first, group));
    }
  }
  sift(entries.subspan(first));
  if (below > ranks.first || below + found < ranks.first + ranks.count) return false;
  sort_entries(std::span(between, static_cast<std::size_t>(found)));
  std::copy_n(between + (ranks.first - below), ranks.count, entries.begin() + ranks.first);
  return true;
}

template <class Entry>
void place_in_run(std::span<Entry> entries, Ranks ranks) {
  const bool selects =
      std::ssize(entries) >= shortest_selection && ranks.count <= std::ssize(entries) / selection_share;
  if (!selects || !select_by_sample(entries, ranks)) sort_entries(entries);
}

// For each set of a vector's words that are marked, the order that brings those first and the others last.
constexpr auto splitting_orders = [] {
  std::array<std::array<std::uint8_t, 8>, 256> orders{};
  for (unsigned marks = 0; marks < orders.size(); ++marks) {
    std::size_t next = 0;
    for (const unsigned wanted : {1U, 0U}) {
      for (std::uint8_t word = 0; word < 8; ++word) {
        if ((marks >> word & 1U) == wanted) orders[marks][next++] = word;
      }
    }
  }
  return orders;
}();

/// A run that is being split. Those below the pivot so far lie at its front, and the others at the end of `spare`.
template <class Entry>
struct Split {
  std::span<Entry> entries, spare;
  std::size_t below = 0, others = 0;

  // Each vector is stored at both ends, over what has been read or is yet to be written.
  [[gnu::target("avx2")]] void take_vectors(Entry pivot) {
    using Vector [[gnu::vector_size(32)]] = Entry;
    constexpr std::size_t lanes = sizeof(Vector) / sizeof(Entry);
    Entry *low = entries.data(), *high = spare.data() + spare.size();
    for (const Entry *next = low, *const end = next + entries.size() / lanes * lanes; next != end; next += lanes) {
      Vector some;
      std::memcpy(&some, next, sizeof some);
      const auto marks = static_cast<unsigned>(_mm256_movemask_ps(reinterpret_cast<__m256>(some < pivot)));
      const __m256i order = _mm256_cvtepu8_epi32(_mm_loadu_si64(splitting_orders[marks].data()));
      const __m256i split = _mm256_permutevar8x32_epi32(reinterpret_cast<__m256i>(some), order);
      std::memcpy(low, &split, sizeof split);
      std::memcpy(high - lanes, &split, sizeof split);
      const std::size_t count = static_cast<std::size_t>(std::popcount(marks)) * lanes / 8;
      low += count;
      high -= lanes - count;
    }
    below = static_cast<std::size_t>(low - entries.data());
    others = static_cast<std::size_t>(spare.data() + spare.size() - high);
  }
};

// Moves the entries below `pivot` to the front, with no branch, and gives their number. `spare` is at least as long.
template <class Entry>
std::size_t partition_run(std::span<Entry> entries, const Entry pivot, std::span<Entry> spare) {
  Split<Entry> split{entries, spare};
  if constexpr (std::is_integral_v<Entry>) {
    if (host_isa().level != Isa::Level::sse2) split.take_vectors(pivot);
  }
  for (const Entry entry : entries.subspan(split.below + split.others)) {
    entries[split.below] = spare[spare.size() - 1 - split.others] = entry;
    const std::size_t is_below = entry < pivot ? 1 : 0;
    split.below += is_below;
    split.others += 1 - is_below;
  }
  std::copy_n(spare.last(split.others).data(), split.others, entries.data() + split.below);
  return split.below;
}

// The same on several threads. Each partitions pieces, and then they swap what lies on the wrong side of the whole.
template <class Entry>
std::size_t partition_shared(std::span<Entry> entries, const Entry& pivot, const Team& team) {
  constexpr auto piece = static_cast<std::size_t>(sort_piece);
  std::vector<std::size_t> counts((entries.size() + piece - 1) / piece);
  const auto end_of = [&](std::size_t k) { return std::min((k + 1) * piece, entries.size()); };
  const Team with_spares{team.threads, piece * sizeof(Entry), team.progress};
  run_tasks(with_spares, std::ssize(counts), [&](std::int64_t task, std::byte* spare, const Poll&) {
    const auto k = static_cast<std::size_t>(task);
    counts[k] = partition_run(entries.subspan(k * piece, end_of(k) - k * piece), pivot,
                              {reinterpret_cast<Entry*>(spare), piece});
    return true;
  });
  std::size_t below = 0;
  for (const std::size_t count : counts) below += count;

  std::vector<std::span<Entry>> too_early, too_late;
  for (std::size_t k = 0; k < counts.size(); ++k) {
    const std::size_t middle = k * piece + counts[k], last = std::min(end_of(k), below),
                      first = std::max(k * piece, below);
    if (middle < last) too_early.push_back(entries.subspan(middle, last - middle));
    if (first < middle) too_late.push_back(entries.subspan(first, middle - first));
  }
  std::vector<std::pair<std::span<Entry>, Entry*>> swaps;
  for (auto early = too_early.begin(), late = too_late.begin(); early != too_early.end();) {
    const std::size_t count = std::min(early->size(), late->size());
    swaps.emplace_back(early->first(count), late->data());
    *early = early->subspan(count);
    *late = late->subspan(count);
    early += early->empty() ? 1 : 0;
    late += late->empty() ? 1 : 0;
  }
  run_tasks(team, std::ssize(swaps), [&](std::int64_t task, std::byte*, const Poll&) {
    const auto& [early, late] = swaps[static_cast<std::size_t>(task)];
    std::swap_ranges(early.begin(), early.end(), late);
    return true;
  });
  return below;
}

template <class Entry>
struct Partition {
  std::span<Entry> entries;
  Ranks ranks;
};

// Cuts a run into one partition for each of `threads`, and drops those that hold none of the ranks.
template <class Entry>
void cut_for_threads(Partition<Entry> whole, int threads, const Team& team, std::vector<Partition<Entry>>& parts) {
  const auto [entries, ranks] = whole;
  const bool is_long = std::ssize(entries) > (threads > 1 ? 2 * sort_piece : longest_uninterrupted_sort);
  const int left_threads = std::max(threads / 2, 1), right_threads = std::max(threads - left_threads, 1);
  std::size_t below = 0;
  if (is_long) {
    const std::vector<Entry> sample = sorted_sample<Entry>(entries, pivot_sample);
    below = partition_shared(entries, sample[pivot_sample * left_threads / (left_threads + right_threads)], team);
  }
  if (below <= entries.size() / 64) return parts.push_back(whole);  // it is short, or most of its entries are equal
  const auto middle = static_cast<std::int64_t>(below);
  const std::int64_t left = std::clamp<std::int64_t>(middle - ranks.first, 0, ranks.count), right = ranks.count - left;
  if (left > 0)
    cut_for_threads<Entry>({entries.first(below), {ranks.first, left}}, right > 0 ? left_threads : threads, team,
                           parts);
  if (right > 0) {
    cut_for_threads<Entry>({entries.subspan(below), {ranks.first + left - middle, right}},
                           left > 0 ? right_threads : threads, team, parts);
  }
}

}  // namespace

void place_ranks(EntrySpan entries, std::int64_t length, Ranks ranks) {
  with_entry_type(entries, [&](auto all) {
    const auto run = static_cast<std::size_t>(length);
    for (std::size_t first = 0; first < all.size(); first += run) place_in_run(all.subspan(first, run), ranks);
  });
}

void place_ranks(EntrySpan entries, Ranks ranks, const Team& team) {
  with_entry_type(entries, [&]<class Entry>(std::span<Entry> all) {
    std::vector<Partition<Entry>> parts;
    cut_for_threads<Entry>({all, ranks}, team.threads, team, parts);
    run_tasks(team, std::ssize(parts), [&](std::int64_t task, std::byte*, const Poll&) {
      const Partition<Entry>& part = parts[static_cast<std::size_t>(task)];
      place_in_run(part.entries, part.ranks);
      return true;
    });
  });
}

}  // namespace ricci::backend::cpu
