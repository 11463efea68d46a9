#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace ricci {

/// Adds an array's bytes to a tally, which stops at the greatest int64: arrays are counted before they are known to
/// fit.
inline void count_bytes(std::int64_t& total, std::int64_t elements, std::size_t item_size) {
  total += std::min(elements * static_cast<std::int64_t>(item_size), INT64_MAX - total);
}

}  // namespace ricci
