// Moving elements between ranks. All of these are collective.
#pragma once

#include "group.hpp"

namespace ricci::mpi {

struct Transfer {
  std::size_t peer;
  Array array;
};

/// Transfers between two ranks pair up in order. A rank's arrays hold numbers on one device, with any strides and size.
void exchange(const Group& group, std::span<const Transfer> sends, std::span<const Transfer> receives);

/// `place` is to receive the box of its own shape that starts at `first` in a split array.
struct Want {
  std::size_t source;
  Shape first;
  Array place;
};

/// `source` gives the array for a number, which means the same on every rank.
void fetch(const Group& group, std::span<const Want> wants, FunctionRef<const Sharded&(std::size_t)> source);

/// A copy of one box of a split array, which may hold records. Each rank names its own box, perhaps an empty one.
Array fetch(const Group& group, const Sharded& array, const Box& box);

/// All of it on rank 0, and no more than they hold on the others.
Array gather_on_first(const Group& group, const Sharded& array);

}  // namespace ricci::mpi
