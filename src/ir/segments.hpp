// Rows whose lengths are known only at run time.
//
// A ragged fold has one extent, which is not a constant. A kernel's domain stays a box, so a ragged axis of it has the
// extent `most_trips(length)`, and the sink has the mask `index < length`.
#pragma once

#include "ir/program.hpp"

namespace ricci::ir {

inline constexpr std::int64_t longest_ragged_range = std::int64_t{1} << 40;

inline bool is_ragged(Expr node) {
  return node->op == Op::fold && node->extents().size() == 1 && !node->extents()[0]->is_constant();
}

/// At least 1.
std::int64_t most_trips(Expr length);

/// What an integer is likely to be: its value in the middle of its indices' ranges. None if it depends on data.
std::optional<double> typical_value(Expr value);

/// How many points the rows along these axes hold between them if no two share an element, judged by the arrays in
/// `roots` that the index at `level` and `position` walks along. 0 if it walks along none.
std::int64_t disjoint_points(ExprSpan roots, unsigned level, std::size_t position, std::uint64_t row_axes);

/// A guess at the mean length of a ragged fold in a kernel with this domain.
double typical_trips(Expr fold, std::span<const std::int64_t> domain);

/// The points of all rows, numbered one row after another.
class Segments {
 public:
  /// Adds the kernel that finds where each row starts. `length` is in the index of a kernel over `rows`, and counts as
  /// 0 where it is less.
  Segments(Program& program, std::vector<Kernel>& out, std::int64_t rows, Expr length);

  /// Of any row, or of one past the last.
  Expr start(Expr row) const;
  Expr total() const;
  /// The row of a point below `total()`, by bisection in a loop at `level`.
  Expr search(Expr point, unsigned level) const;
  /// Adds the kernels that tabulate the row of each of the first `count` points.
  const Buffer* tabulate(std::vector<Kernel>& out, std::int64_t count) const;
  Expr row_in(const Buffer* table, Expr point) const;

 private:
  Program* program_;
  std::int64_t rows_;
  const Buffer* starts_;
};

}  // namespace ricci::ir
