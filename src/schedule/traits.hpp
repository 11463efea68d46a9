#pragma once

#include <functional>

namespace ricci::schedule {

struct Chain;

/// All that the passes know of a back end. The defaults describe the interpreter.
struct Traits {
  /// It takes the optimising passes. The interpreter goes without, so that it can check them.
  bool optimises = false;
  /// It can fold a row and then write the row's results while the row is on chip.
  bool fuses_rows = false;
  /// The same for columns, which takes the registers for enough of them to fill a cache line.
  bool fuses_columns = false;
  /// It walks along rows, so a value that belongs to a column is computed again in every row.
  bool repeats_column_work = false;
  /// A bin of a scatter takes its terms one after another, and not as a tree.
  bool scatters_in_turn = true;
  /// A scatter's terms may meet in any order, by atomics.
  bool scatters_atomically = false;
  /// It multiplies and adds with one rounding, in one instruction.
  bool has_fma = false;
  /// How many running totals one point can keep in registers.
  int accumulators = 16;
  /// One thread can take a long row of a scan from end to end, and keeps its products of gains from overflowing.
  bool scans_in_turn = true;
  /// A linear recurrence of up to this many points runs faster as a scan than step by step.
  int most_scanned_points = 0;
  /// How many terms of a ragged row are the most that one worker should take.
  int terms_in_a_piece = 1 << 16;
  /// Whether it would run a fold over products a tile at a time, with no product stored. Empty if it never does.
  std::function<bool(const Chain&)> tiles{};
};

}  // namespace ricci::schedule
