// Kernels that run together for a block of rows at a time, so that the large results between them are never whole.
#pragma once

#include <map>

#include "transform/builder/builder.hpp"

namespace ricci::transform::large {

using namespace builder;

/// A large result that can be computed again wherever it is read.
struct Formula {
  /// In indices over the buffer's shape.
  Expr value;
  std::set<std::uint32_t> statements;
  /// Computing it in another way would change the answer: see `ir/compared_sums.hpp`.
  bool is_compared = false;
  /// Even a reader of a few elements in each row takes them from a block.
  bool is_only_read_in_blocks = false;
};
using Formulas = std::map<const ir::Buffer*, Formula>;

class Strip {
 public:
  /// No block of a result has more than `block_bytes`.
  Strip(ir::Program& program, const Formulas& formulas, double block_bytes)
      : program_(&program), formulas_(&formulas), block_bytes_(block_bytes) {}

  bool is_empty() const { return steps_.empty(); }
  /// Whether a kernel gives the same if it runs before the strip.
  bool is_independent(const ir::Kernel& kernel) const;

  /// Adds a Write, a Scatter, a Scan or a Sort along one of its own axes, with the formulas that it needs. Gives
  /// whether it could.
  bool add_by_rows(const ir::Kernel& kernel);
  /// The same along an axis of `fold`, whose parts are all that the kernel assigns.
  bool add_by_terms(const ir::Kernel& kernel, Expr fold);

  /// Adds its kernels to `runs`, and the buffers whose every element it computes to `computed`. It is then empty.
  /// Of the results in `passing`, which no later kernel reads, it stores only a block at a time.
  void finish(std::vector<Run>& runs, std::multiset<const ir::Buffer*>& computed, std::set<const ir::Buffer*> passing);

 private:
  struct Step {
    ir::Kernel kernel;
    std::size_t axis;
    /// If it is set, the kernel's last `folded` axes are those of a fold. It assigns terms, which are to be combined
    /// into their targets.
    std::optional<ir::Monoid> monoid{};
    std::size_t folded = 0;
  };

  bool try_step(Step step);
  bool add_step(Step step);
  bool add_formula(const ir::Buffer* buffer, std::size_t axis);
  void add_block(Run& run, Expr first, std::int64_t rows, const std::set<const ir::Buffer*>& passing) const;

  ir::Program* program_;
  const Formulas* formulas_;
  double block_bytes_;
  std::int64_t rows_ = 0;
  double row_bytes_ = 1;
  std::vector<Step> steps_;
  std::vector<ir::Kernel> before_, after_;
  /// For each buffer that a block's steps complete a block of, the axis of its rows.
  std::map<const ir::Buffer*, std::size_t> row_axes_;
  std::set<std::uint32_t> read_, written_;
};

}  // namespace ricci::transform::large
