// Arrays and programs that are split among MPI ranks: see docs/mpi.md. Link `ricci::mpi`.
//
// Free functions and `gather` are collective: all ranks call it, and an error on one is thrown on all.
#pragma once

#include <mpi.h>

#include <optional>

#include <ricci/ricci.hpp>

namespace ricci::detail {

struct ShardedAccess;

}  // namespace ricci::detail

namespace ricci::mpi {

/// An array whose parts along one axis belong to the ranks, in order. Copies of the handle see the same data.
class Sharded {
 public:
  Sharded() = default;

  /// The same as `mpi::from_local`.
  static Sharded from_local(const Array& part, Axis along = {}, MPI_Comm communicator = MPI_COMM_WORLD);

  /// This rank's part, perhaps empty. Its origin says where in the whole it lies.
  const Array& local() const { return local_; }
  /// All of it, on every rank.
  Array gather() const;

  DType dtype() const { return local_.dtype(); }
  Device device() const { return local_.device(); }
  /// These two are of the whole.
  const Shape& shape() const { return shape_; }
  const Shape& origin() const { return origin_; }
  /// None if every rank holds all of it, as for a 0-d array.
  std::optional<std::size_t> axis() const { return axis_; }
  /// Rank r holds the positions from `cuts()[r]` up to `cuts()[r + 1]` of the axis, counted from 0.
  const Shape& cuts() const { return cuts_; }
  MPI_Comm communicator() const { return communicator_; }

  /// The same data with other first indices, or with names for the axes.
  Sharded with_origin(const Shape& origin) const;
  Sharded with_axes(std::vector<std::string> names) const;
  Sharded with_axes(std::initializer_list<const char*> names) const;
  /// One field of records, split as they are.
  Sharded field(std::string_view name) const;

 private:
  friend struct detail::ShardedAccess;

  Array local_;
  Shape shape_{0}, origin_{0}, cuts_;
  std::optional<std::size_t> axis_;
  MPI_Comm communicator_ = MPI_COMM_WORLD;
};

/// Joins the ranks' parts, with no copy. Their origins along the axis must either follow on from one another or all be
/// the same, which is then the whole's.
Sharded from_local(const Array& part, Axis along = {}, MPI_Comm communicator = MPI_COMM_WORLD);

/// Each rank reads an equal part of a .npy file.
Sharded load(const std::string& path, Axis along = {}, MPI_Comm communicator = MPI_COMM_WORLD, Device device = cpu());
/// Each rank writes its part of one .npy file, which appears only when it is complete.
void save(const std::string& path, const Sharded& array);

/// The GPU that goes with this rank's number on its machine, or else `best_device()`.
Device local_device(MPI_Comm communicator = MPI_COMM_WORLD);

/// A sharded array, or anything that `ricci::eval` takes, which must then be the same on every rank.
struct NamedArgument {
  NamedArgument(detail::AnyName its_name, Argument its_value) : name(its_name.text), value(std::move(its_value)) {}
  NamedArgument(detail::AnyName its_name, Sharded array)
      : name(its_name.text), value(array.local()), sharded(std::move(array)) {}

  std::string name;
  Argument value;
  std::optional<Sharded> sharded;
};

class Arguments : public std::vector<NamedArgument> {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<NamedArgument> arguments) : std::vector<NamedArgument>(arguments) {}
};

/// Runs a program on the ranks of its sharded arguments, or with none on MPI_COMM_WORLD, and gives its last result.
Sharded eval(std::string_view text, const Arguments& arguments = {}, const Options& options = {});
/// The same for a Kernel, with its functions and options. There is a result for each of its outputs.
std::vector<Sharded> run(const Kernel& kernel, const Arguments& arguments);

struct ValueAndGrad {
  Array value;
  /// In the order of `wrt`. Every rank holds all of the gradient of an argument that is not sharded.
  std::vector<Sharded> gradients;
};

/// The only output, which must be 0-d, and its gradients. For any other, `run` a `vjp_kernel` or a `jvp_kernel`.
ValueAndGrad value_and_grad(const Kernel& kernel, const Arguments& arguments, const Names& wrt);

}  // namespace ricci::mpi

namespace ricci::detail::pipeline {

enum class Across : std::uint8_t { reduce, scan, exclusive_scan };

Array fold_across(Across kind, const Sequence& source, const Reducer& reducer, const Init& init, MPI_Comm communicator,
                  const Options& options);

template <class Start, class S, class Op>
auto fold_across(Across kind, const S& source, Op& op, const Init& init, MPI_Comm communicator,
                 const Options& options) {
  using Traits = Reducing<ItemOf<S>, Start, Op>;
  return split_array<typename Traits::Result>(
      fold_across(kind, sequence_of(source), Traits::erase(op), init, communicator, options));
}

}  // namespace ricci::detail::pipeline

namespace ricci::mpi {

// These fold rank 0's source, then rank 1's, and so on. `op` must be associative, and sees `init` once and first.

/// Every rank gets the result.
template <detail::SourceLike S, class Op>
auto reduce(const S& source, Op op, MPI_Comm communicator, const Options& options = {}) {
  return fold_across<Value>(detail::pipeline::Across::reduce, source, op, {}, communicator, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto reduce(const S& source, Op op, const Init& init, MPI_Comm communicator, const Options& options = {}) {
  return fold_across<Init>(detail::pipeline::Across::reduce, source, op, detail::make_init(init), communicator,
                           options);
}

/// Each rank gets a result for each of its own elements.
template <detail::SourceLike S, class Op>
auto scan(const S& source, Op op, MPI_Comm communicator, const Options& options = {}) {
  return fold_across<Value>(detail::pipeline::Across::scan, source, op, {}, communicator, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto scan(const S& source, Op op, const Init& init, MPI_Comm communicator, const Options& options = {}) {
  return fold_across<Init>(detail::pipeline::Across::scan, source, op, detail::make_init(init), communicator, options);
}
template <detail::SourceLike S, class Op, detail::InitLike Init>
auto exclusive_scan(const S& source, Op op, const Init& init, MPI_Comm communicator, const Options& options = {}) {
  return fold_across<Init>(detail::pipeline::Across::exclusive_scan, source, op, detail::make_init(init), communicator,
                           options);
}

}  // namespace ricci::mpi
