// Shares out a program's kernels, one after another. Every rank makes the same choices, from shapes alone. Any choice
// gives the right answer, since the Store fetches whatever a piece reads; these ones keep great operands where they
// are.
#pragma once

#include "store.hpp"

namespace ricci::mpi {

class Splitter {
 public:
  Splitter(const Group& group, ir::Program& program, Store& store)
      : group_(group), program_(program), graph_(*program.graph), store_(store) {}

  /// The store must hold the inputs. Afterwards it holds the outputs too.
  void run();

 private:
  /// An index of a kernel or a fold, and each rank's share of it.
  struct Split {
    ir::Expr index;
    Shape cuts;
    /// The greatest operand that is split along it, if any.
    ir::Expr load = nullptr;
  };
  /// A subscript of a Write's targets, and the positions of it that each rank holds. Null if every rank holds all.
  struct Placement {
    ir::Expr subscript = nullptr;
    Shape cuts{};
    friend bool operator==(const Placement&, const Placement&) = default;
  };
  using Buffers = std::vector<const ir::Buffer*>;
  using Kernels = std::vector<ir::Kernel>;
  using IndexTest = FunctionRef<bool(ir::Expr)>;

  // splitter.cpp: the program's order, and how a kernel is cut into pieces.
  /// `steps` has the counts of the loops around it.
  void run_loop(const ir::Loop& loop, std::vector<std::int64_t>& steps);
  void run_step(ir::Kernel kernel, std::span<const std::int64_t> steps);
  void run_kernel(ir::Kernel kernel);
  void write_or_scatter(ir::Kernel kernel, bool scatters);
  std::optional<Split> choose(const ir::Exprs& loads, IndexTest allowed) const;
  std::int64_t slight_size(const ir::Kernel& kernel) const;
  bool is_worth_a_ring(const Split& split, const ir::Kernel& kernel) const;
  std::optional<Partition> bands_of(const Shape& states, const ir::Kernel& kernel) const;
  std::optional<Split> ring_of(const ir::Kernel& kernel, std::size_t axis) const;
  void go_round(const Split& ring, FunctionRef<Kernels(Share block, bool before_own)> work);
  void run_share(const ir::Kernel& kernel, std::size_t axis, Share share, const std::optional<Split>& ring);
  std::vector<Share> edges_and_interior(ir::ExprSpan roots, ir::Expr index, Share share) const;
  Kernels pieces(const ir::Kernel& kernel, std::size_t axis, Share share) const;
  ir::Kernel narrowed(ir::Kernel kernel, std::size_t axis, Share share) const;
  Buffers new_buffers(std::span<const ir::Type> types, const Shape& shape);
  ir::Exprs loads_of(const Buffers& buffers) const;
  ir::Kernel assign(const Buffers& buffers, ir::ExprSpan values) const;

  // writes.cpp: each rank computes the elements that it holds.
  bool is_serial(std::size_t slot, std::size_t axis) const;
  Placement placement(const ir::Kernel& kernel) const;
  Placement placement_of_new(const ir::Kernel& kernel) const;
  Kernels by_placement(ir::Kernel kernel);
  void copy_endangered_operands(ir::Kernel& kernel);
  bool adopt_state(const ir::Kernel& kernel, std::size_t first_state);
  void write(ir::Kernel kernel);

  // reductions.cpp: which folds and scatters run along a split axis.
  std::optional<Split> split_of_scatter(const ir::Kernel& kernel) const;
  void scatter(const ir::Kernel& kernel);
  void clear_touched(const ir::Kernel& kernel);
  bool hoist_a_fold(ir::Kernel& kernel);
  ir::Expr hoisted(const ir::Kernel& kernel, ir::Expr fold);
  ir::Expr precomputed(ir::Expr fold);
  ir::Expr nested(ir::Expr fold, std::size_t position) const;

  // scans.cpp
  void scan(const ir::Kernel& kernel);
  ir::Exprs earlier_ranks_total(const ir::Kernel& kernel, Share own);
  /// Every rank fetches all that it reads, and makes all that it writes.
  void run_whole(const ir::Kernel& kernel);

  // sorts.cpp
  void sort(const ir::Kernel& kernel);
  void sort_rows(const ir::Kernel& kernel);
  void select_across(const ir::Kernel& kernel, const Split& split);

  // states.cpp: each rank makes states, which are merged. There is a buffer for each part of a state.
  ir::Expr fold_across(const ir::Kernel& kernel, ir::Expr fold, const Split& outer, const std::optional<Split>& ring);
  void fold_into(const Buffers& states, ir::Expr fold, const Split& outer, const std::optional<Split>& ring);
  ir::Expr narrowed(ir::Expr fold, std::size_t position, Share share) const;
  Buffers make_states(const ir::Monoid& monoid, const Shape& shape, const std::optional<Partition>& partition = {});
  ir::Kernel absorb(const Buffers& states, const ir::Monoid& monoid, ir::ExprSpan later) const;
  void merge(const Buffers& states, const ir::Monoid& monoid);
  void merge_into(const Buffers& totals, const ir::Monoid& monoid, const std::optional<Partition>& bands,
                  FunctionRef<void(const Buffers& states, Share band)> compute);

  const Group& group_;
  ir::Program& program_;
  ir::Graph& graph_;
  Store& store_;
  /// The elements in the greatest split input; 0 if there is none.
  std::int64_t greatest_input_ = 0;
  /// For each of the program's own slots, a bit for each axis that a serial index updates it along.
  std::vector<std::uint64_t> serial_axes_;
};

/// The longest index in a subscript, leaving out those that only pick the values of a gather; or null.
ir::Expr leading_index(ir::Expr subscript);

inline bool uses_axis(ir::Expr value, ir::Expr index) { return (value->axes >> index->position & 1U) != 0; }

/// Blocks and bands are no smaller than this, which is 1 MiB. Tests lower it, on every rank, so that small arrays are
/// cut up as great ones are. Gives the old value.
std::int64_t set_least_block_bytes(std::int64_t bytes);

inline constexpr auto is_kernel_index = [](ir::Expr index) { return index->level == 0; };

}  // namespace ricci::mpi
