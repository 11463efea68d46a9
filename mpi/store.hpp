// A program's slots, spread over the ranks. Kernels address each as a whole; this turns them into ones that read and
// write what a rank holds or has fetched.
#pragma once

#include "group.hpp"
#include "ir/program.hpp"

namespace ricci::mpi {

/// The positions from `first` up to `end`.
struct Share {
  std::int64_t first = 0, end = 0;
  std::int64_t size() const { return end - first; }
};

inline Share share_of(const Shape& cuts, std::size_t rank) { return {cuts[rank], cuts[rank + 1]}; }

struct Partition {
  std::size_t axis;
  Shape cuts;
};

/// The positions along `axis` that a load may read, while `index`, if it is not null, stays within `share`.
Share reach(ir::Expr load, std::size_t axis, ir::Expr index = nullptr, Share share = {});

class Store {
 public:
  /// `options` name the device.
  Store(const Group& group, ir::Program& program, const Options& options)
      : group_(group), program_(program), options_(options) {}

  bool holds(std::size_t slot) const { return slot < arrays_.size() && arrays_[slot]; }
  bool is_split(std::size_t slot) const { return holds(slot) && at(slot).axis(); }
  const Sharded& at(std::size_t slot) const { return *arrays_[slot]; }
  void put(std::size_t slot, const Sharded& array);
  void release(std::size_t slot);
  /// Collective. With no partition, every rank gets room for all of it.
  void allocate(std::size_t slot, const std::optional<Partition>& partition = {});

  /// The loads of split slots at or under `roots`.
  ir::Exprs split_loads(ir::ExprSpan roots) const;

  /// Collective. Runs this rank's pieces of one kernel, if any, once it has what they read from other ranks. They
  /// write only elements that it holds.
  void run(const std::vector<ir::Kernel>& pieces) const;

 private:
  struct Window;
  bool reads_in_place(ir::Expr load, const std::vector<ir::Kernel>& pieces) const;
  Window held(std::size_t slot) const;
  void run_locally(ir::Kernel piece, FunctionRef<Window(ir::Expr)> window_of) const;

  const Group& group_;
  ir::Program& program_;
  const Options& options_;
  std::vector<std::optional<Sharded>> arrays_;
};

}  // namespace ricci::mpi
