// Random programs in index notation, with random types, sizes and layouts.
#pragma once

#include <ricci/kernel.hpp>

namespace property {

/// An argument, as a recipe that gives the same elements and strides on any device.
struct Operand {
  struct Axis {
    std::int64_t extent, origin;
    /// In storage: unused elements before the first, and the step between those that are used.
    std::int64_t skipped = 0, step = 1;
  };
  std::string name;
  std::vector<Axis> axes;
  /// The axes from slowest to fastest in storage.
  ricci::Shape order;
  /// Unused elements at the start of the storage, which misalign the rest.
  std::int64_t offset = 0;
  ricci::Array storage;

  ricci::Array view_of(const ricci::Array& its_storage) const;
};

struct RandomProgram {
  std::string text;
  std::vector<Operand> operands;
  /// The most terms that are summed into one element.
  std::int64_t terms = 1;
  /// Every order of operations gives the same bits.
  bool exact = true;

  std::string describe() const;
};

/// No statement has more than about `most_points` points.
RandomProgram random_program(std::uint64_t seed, std::int64_t most_points);

}  // namespace property
