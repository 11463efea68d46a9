// Short rows are sorted side by side, a row to each lane of a vector, so that a network needs no shuffles.
#pragma once

#include "backend/cpu/native/isa.hpp"
#include "backend/cpu/sort/ranks.hpp"

namespace ricci::backend::cpu {

/// `entries` holds groups of `length` aligned vectors, of entries of 4 or 8 bytes. Each lane of each group is sorted.
void sort_lanes(EntrySpan entries, std::int64_t length, const Isa& isa);

}  // namespace ricci::backend::cpu
