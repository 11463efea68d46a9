// Sorting and selection of a Sort's entries in memory, around Highway's vector quicksort.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/native/workers.hpp"

namespace ricci::backend::cpu {

/// Unsigned integers of 4, 8, 16, 24 or 32 bytes each, least significant byte first.
struct EntrySpan {
  std::byte* data;
  std::int64_t size;
  std::size_t entry_bytes;

  std::byte* at(std::int64_t position) const { return data + static_cast<std::size_t>(position) * entry_bytes; }
};

struct Ranks {
  std::int64_t first, count;
};

/// In each run of `length` entries, leaves the ones of these ranks in their places. The other places hold any values.
void place_ranks(EntrySpan entries, std::int64_t length, Ranks ranks);

/// The same for one long run, which the team shares.
void place_ranks(EntrySpan entries, Ranks ranks, const Team& team);

}  // namespace ricci::backend::cpu
