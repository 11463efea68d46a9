#pragma once

#include <cstdint>
#include <vector>

namespace ricci::schedule {

/// A bit for each axis, as in Node::axes.
inline std::uint64_t mask_of(const std::vector<std::size_t>& axes) {
  std::uint64_t mask = 0;
  for (const std::size_t axis : axes) mask |= std::uint64_t{1} << axis;
  return mask;
}

}  // namespace ricci::schedule
