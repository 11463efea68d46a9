// Placeholders stand for arrays while folds are recorded into a Kernel. They have shapes, views and distinct addresses,
// but lie on a device that does not exist, so nothing can read their elements.
#pragma once

#include <limits>

#include "array/access.hpp"

namespace ricci::detail {

inline constexpr Device placeholder_device = cuda(std::numeric_limits<int>::max());

/// What all the views of one placeholder share.
struct PlaceholderStorage final : Storage {
  /// It stands for a host number, which takes the precision of what it meets.
  bool weak = false;
};

inline bool is_placeholder(const Array& array) { return array.device() == placeholder_device; }

inline bool is_weak_placeholder(const Array& array) {
  return is_placeholder(array) && array.dtype() != DType::record &&
         static_cast<const PlaceholderStorage&>(*ArrayAccess::storage(array)).weak;
}

}  // namespace ricci::detail
