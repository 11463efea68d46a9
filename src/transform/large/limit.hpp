// How large a temporary may be before it is recomputed or made in blocks instead.
#pragma once

#include <algorithm>

#include "ir/program.hpp"

namespace ricci::transform {

inline double bytes_of(const ir::Slot& slot) {
  return static_cast<double>(slot.layout->size) * static_cast<double>(slot.layout->item_size);
}

/// The greater of 64 MiB and four times the arguments and results.
inline double most_bytes_to_hold(const ir::Program& program) {
  double given = 0;
  for (const ir::Slot& slot : program.slots) given += slot.role != ir::Slot::Role::temporary ? bytes_of(slot) : 0;
  return std::max(0x1p26, 4 * given);
}

}  // namespace ricci::transform
