// The ranks of a communicator, and all that passes between them.
#pragma once

#include <ricci/mpi.hpp>

#include "base/digest.hpp"
#include "base/function_ref.hpp"

namespace ricci::mpi {

/// Positions in an array, counted from 0 whatever its origin.
struct Box {
  Shape first, extent;
};

/// A view.
Array part_of(const Array& array, const Box& box);
/// The same positions along one axis only. It keeps its place in the whole.
Array part_of(const Array& array, std::size_t axis, std::int64_t first, std::int64_t end);

/// Any step that may fail on only some ranks must go inside `together`, and no collective step may.
class Group {
 public:
  explicit Group(MPI_Comm communicator);

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return size_; }

  /// Runs this rank's `work`. If any rank's throws, all throw the first such error.
  void together(FunctionRef<void()> work) const;
  /// A `shape` error, unless every rank has the same digest of `what`.
  void require_same(const Digest& digest, std::string_view what) const;
  /// Every rank's numbers.
  std::vector<Shape> all_gather(const Shape& numbers) const;
  std::string broadcast(std::string text, std::size_t from) const;

  struct Transfer {
    std::size_t peer;
    Array array;
  };
  /// Transfers between two ranks pair up in order. The arrays may have any strides, device and size.
  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) const;

  struct Want {
    std::size_t source;
    Box box;
  };
  /// A copy of each box, from the ranks that hold it.
  std::vector<Array> fetch(std::span<const Want> wants, FunctionRef<const Sharded&(std::size_t)> source) const;

  /// Parts that differ by at most 1.
  Shape even_cuts(std::int64_t extent) const;
  /// These two are not collective. `origin` is the whole's.
  Sharded sharded(const Array& local, std::size_t axis, Shape cuts, const Shape& origin) const;
  Sharded replicated(const Array& whole) const;
  /// Keeps a view of this rank's equal part of an array that every rank has.
  Sharded share_of(const Array& whole, std::size_t axis) const;

 private:
  MPI_Comm callers_, own_;
  std::size_t rank_, size_;
};

/// The bytes of arrays that this process has sent so far.
std::int64_t bytes_sent();

}  // namespace ricci::mpi
