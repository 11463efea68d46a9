// A loop as one kernel sees it: a batch of independent recurrences, each a sequence of stages with its state on chip.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "ir/loop_tree.hpp"

namespace ricci::schedule {

/// Each stage is a Write with no effects or row results. Its domain is the batch, then an axis for the count of each
/// loop here, then its own axes; only loops further out remain as Op::step. Every buffer is a vector. A stage sees
/// what earlier ones wrote, so whoever shares a point of the batch among threads puts a barrier between them.
struct Recurrence {
  std::shared_ptr<ir::Graph> graph;
  /// The axis along which memory is closest comes last.
  std::vector<std::int64_t> batch;
  /// How deep its loops nest.
  std::size_t depth = 0;
  /// Stages that fill the arrays on chip, the loop, and stages that empty them. The loop may be run in parts.
  ir::Items items;
  /// Each point of the batch has its own. Their slots are numbered from `first_on_chip`, past the program's.
  std::vector<const ir::Buffer*> on_chip;
  std::uint32_t first_on_chip = 0;
  /// The slots whose elements already have, steps ahead, the values that will be read.
  std::set<std::uint32_t> readable_ahead;

  std::size_t first_own_axis() const { return batch.size() + depth; }
  /// For one point of the batch.
  std::int64_t points_of(const ir::Kernel& stage) const;
  std::int64_t bytes_on_chip() const;
  /// Calls `visit` with each stage and how often it runs.
  void each_stage(FunctionRef<void(const ir::Kernel& stage, double runs)> visit) const;
};

/// What the back end has room and use for.
struct RecurrenceNeeds {
  /// For one point of the batch. State that does not fit stays where it is.
  std::int64_t most_bytes_on_chip = 0;
  /// In a smaller batch, a long fold with few results gets a stage of partial totals, which threads can share.
  std::int64_t batch_for_whole_folds = 0;
  /// What a point reads at every step alike is copied on chip.
  bool copies_invariants = false;
};

std::optional<Recurrence> find_recurrence(const ir::Program& program, const ir::Loop& loop,
                                          const RecurrenceNeeds& needs);

}  // namespace ricci::schedule
