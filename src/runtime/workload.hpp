// Estimates the bytes and operations that a profile divides by a kernel's time.
#pragma once

#include <map>
#include <optional>

#include "backend/backend.hpp"

namespace ricci::runtime {

/// The element at an offset into a buffer, or nothing if it may not be read.
using ElementReader = FunctionRef<std::optional<ir::Bits>(const ir::Buffer& buffer, std::int64_t offset)>;

/// What some kernels do in all their runs.
class Workload {
 public:
  /// Masks and the lengths of ragged folds are sampled.
  void add(const ir::Kernel& kernel, double runs, const backend::Launch& launch, ElementReader read);

  /// An element counts once in each launch, however often it is used, since caches serve the rest.
  double bytes(double launches) const;
  double operations() const { return operations_; }
  /// The type of the array that is read most.
  DType arithmetic() const;

 private:
  std::map<const ir::Buffer*, double> reads_, writes_;
  double operations_ = 0;
};

}  // namespace ricci::runtime
