// The generated side of kernels/streams.cuh: loads lifted out of a body, to be made in packs and batches.
#pragma once

#include "backend/cuda/schedules/problem.hpp"

namespace ricci::backend::cuda {

class Streams {
 public:
  struct Work {
    Axes packed_axes, row_axes;
    ir::Exprs values{};
    std::vector<ir::Assignment> assignments{};
    int widest = 16;
    /// Whether the skeleton visits the points after the last whole pack.
    bool has_tail = true;
    /// The operations at each point besides those of `values` and `assignments`.
    double extra_operations = 0;
    /// Whether rows may start anywhere. Each pack's address is then tested, so that all lengths of row share one
    /// kernel.
    bool any_alignment = false;
  };

  /// The width depends on types and strides alone. Alignment decides only how a pack is moved, never how terms group.
  Streams(const Problem& problem, Work work);

  /// A batch with about this many bytes to load, of fewer packs if the body is long.
  int unroll_for(std::int64_t bytes, int most) const;

  /// Defines the constants `width`, `unroll` and `sure`, the numbers `packs` and `tail`, and how `Inputs` are read.
  void define(Generator& generator, int unroll, std::int64_t sure = 0);
  /// Defines a function of a point, its inputs and `more`.
  void define_function(Generator& generator, const Returns& returns, std::string_view name, Generator::Body body,
                       const Variables& more = {}) const;
  /// Defines `assign`, which makes the work's assignments but gives those that can be packed to `store_packs`.
  void define_assign(Generator& generator, const Variables& more = {}, ir::Expr effects = nullptr) const;
  /// Defines `prefetch_packs`, which asks for a point's inputs to be brought into the L2 cache.
  void define_prefetch(Generator& generator) const;
  /// How many loads move along the packs, but take their elements one by one.
  std::int64_t loose_loads() const;
  /// Of the widest input.
  std::int64_t pack_bytes() const;
  double operations() const { return operations_; }
  std::string describe(int unroll) const;

  int width = 1;
  std::int64_t packs = 0;
  /// Packs run on from one row into the next, and each lane finds its own coordinates.
  bool flat = false;

 private:
  bool is_packable(const schedule::Access& access) const;
  /// Whether packs of these run down through memory, as those of a scan from the right do.
  bool runs_backward(const std::vector<schedule::Access>& accesses) const;
  bool has_whole_packs(const schedule::Access& access, int lanes) const;
  bool is_dense(const schedule::Access& access) const;
  bool has_any_length() const { return work_.has_tail && (flat || work_.packed_axes.size() == 1); }
  int choose_width() const;

  const Problem& problem_;
  Work work_;
  double operations_;
  std::vector<schedule::Access> loads_, stores_;
  Variables point_;
  Staged inputs_;
};

}  // namespace ricci::backend::cuda
