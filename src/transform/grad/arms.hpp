// An element that is read only in arms which were not taken passes on no NaN, though its adjoint of 0 would. So the
// backward pass counts the readers of each element of such results, just as it sums their adjoints.
#pragma once

#include "transform/grad/transpose.hpp"

namespace ricci::transform::grad {

class ReaderCounts {
 public:
  ReaderCounts(ir::Program& program, const std::vector<Run>& runs);

  /// For a slot that has a cotangent.
  void read_everywhere(std::uint32_t slot);
  /// Notes what a kernel owes. `lies_in_arms` says that its own results are read only in arms.
  void note(const ir::Kernel& kernel, std::span<const Contribution> contributions, bool lies_in_arms, bool in_loop);
  /// Each step of a loop finds what later steps read, so that is noted before any.
  void note_loop(const Run& loop);

  /// What brings a slot's count up to date with these contributions, if it has one.
  std::optional<Accumulation> count(const Builder& out, std::uint32_t slot,
                                    std::span<const Contribution> contributions);
  /// Whether anything read what is written at one place; null if that is taken for granted.
  Expr is_read(const ir::Assignment& written) const;
  /// Starts afresh, for the values that an assignment overwrites.
  void clear(const Builder& out, const Extents& domain, const ir::Assignment& written) const;

 private:
  struct Count {
    bool in_arms = false;
    /// A loop writes it, so a read of all its last value says nothing of the earlier ones.
    bool recurs = false;
    bool is_read_at_end = false;
    std::optional<std::uint32_t> storage{};
  };
  bool lies_in_arms(std::uint32_t slot) const { return slots_.contains(slot) && slots_.at(slot).in_arms; }

  ir::Program& program_;
  /// The results that may turn out to be read only in arms.
  std::map<std::uint32_t, Count> slots_;
};

}  // namespace ricci::transform::grad
