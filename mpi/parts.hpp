// Ways to cut an array up. Positions count from 0, whatever its origin.
#pragma once

#include <algorithm>
#include <optional>

#include <ricci/mpi.hpp>

#include "base/digest.hpp"

namespace ricci::mpi {

/// The positions from `first` up to `end`.
struct Share {
  std::int64_t first = 0, end = 0;

  std::int64_t size() const { return std::max<std::int64_t>(end - first, 0); }
  bool holds(Share other) const { return first <= other.first && other.end <= end; }
};

/// Where to cut `extent` positions into parts that differ by at most 1.
Shape even_cuts(std::int64_t extent, std::size_t parts);
inline Share share_of(const Shape& cuts, std::size_t part) { return {cuts[part], cuts[part + 1]}; }

struct Partition {
  std::size_t axis;
  Shape cuts;
  friend bool operator==(const Partition&, const Partition&) = default;
};

/// None if every rank holds all of it.
inline std::optional<Partition> partition_of(const Sharded& array) {
  return array.axis() ? std::optional(Partition{*array.axis(), array.cuts()}) : std::nullopt;
}

/// A `shape` error unless `shape` has this axis.
std::size_t checked_axis(Axis along, const Shape& shape);

struct Box {
  Shape first, extent;

  static Box of(const Shape& shape) { return {std::vector<std::int64_t>(shape.size()), shape}; }
  Share along(std::size_t axis) const { return {first[axis], first[axis] + extent[axis]}; }
  Box with(std::size_t axis, Share share) const;
};

/// A view, with origins 0.
Array part_of(const Array& array, const Box& box);
/// A view that keeps its place in the whole.
Array part_of(const Array& array, std::size_t axis, Share share);

/// Boxes of at most `most_bytes`, or one element, that follow one another in row-major order and fill `shape`.
std::vector<Box> chunks_of(const Shape& shape, std::size_t item_size, std::size_t most_bytes);

/// The arrays of numbers in records, depth first. Any other array is its own only leaf.
std::vector<Array> leaves_of(const Array& array);

/// It has the whole's layout, in row-major order, and no elements.
Array stand_in_for(const Sharded& array);

/// Of an array's type, shape, origins and names, its fields' too, but for the span of `free_axis`.
Digest layout_digest(const Array& array, std::optional<std::size_t> free_axis = {});

}  // namespace ricci::mpi
