// The inside of `choose_schedule`. It decides in terms of the nest's own axes, which are put in the schedule's order
// last.
#pragma once

#include <optional>

#include "backend/cpu/schedules/boxes.hpp"
#include "backend/cpu/schedules/cost_model.hpp"

namespace ricci::backend::cpu {

using Axis = std::optional<std::size_t>;

struct Draft {
  Draft(const CostModel& model, const Request& request);

  const CostModel& model;
  const Request& request;
  /// Its `least` and `most` follow the nest's axes for now.
  Schedule schedule;
  Axis row, column;
  /// The folded axes, in the order of their loops.
  std::vector<std::size_t> folded;
  Axis blocked;
  /// Panels are shared by the steps of the folded axes, rather than by rows.
  bool packs_for_folds = false, packs_for_rows = false;
  /// Tasks share the folded axes if there would be fewer than this without.
  double enough_tasks = enough_unsplit_tasks;
  bool may_split = true;
  /// Every box packs its own panels, so fewer and taller ones do less.
  bool prefers_tall_boxes = false;

  std::int64_t extent(Axis axis) const { return axis ? model.domain[*axis] : 1; }
  /// Unrolling and tiling would not repay the time that it takes to compile them.
  bool is_plain() const;
  /// Records that as the reason for a schedule to decline, unless the schedule is forced.
  bool is_too_small() const;
  /// The axis that carries the lanes, if some axis does, and their number.
  std::size_t lanes_axis() const { return column ? *column : folded.back(); }
  int lanes() const { return column ? schedule.lanes : schedule.sink_style.lanes; }
  /// The last tile evaluates some rows again, which must be harmless.
  bool rows_may_repeat() const;
  /// The sink's fold takes its terms best in groups, into one accumulator.
  bool groups_terms() const;
  /// Sets the lookahead, if the data is large enough.
  void prefetch(const Prefetch& rule);
  /// How many copies of a point's code are reasonable, as a power of two up to `most`.
  int copies(int most) const;
  /// Whether whole vectors along `axis` fill outputs that would not stay in the cache anyway. Storing around it then
  /// saves reading each line first.
  bool outgrows_cache(std::size_t axis, int lanes) const;
  /// The memory that is touched only once, as a share of the last cache. Only choices that leave every bit of the
  /// result alone may depend on this.
  double share_of_cache() const;
  /// Makes a folded axis the last, or the one `from_end` before it.
  void move_folded(std::size_t axis, std::size_t from_end = 0);
};

/// The greatest power of two that is no more than either, and at least 1.
int power_of_two(std::int64_t wanted, int most);
/// The fewest rows, up to `most`, that cover the row axis in as few tiles.
int even_rows(const Draft& draft, int most);
/// Cuts the folded axes into blocks of about `steps`, and gives the number in one.
std::int64_t block_folds(Draft& draft, std::int64_t steps);
/// How many vectors of accumulators fit in the registers, beside operands and temporaries.
int accumulator_room(const Draft& draft);

void tune_scatter(Draft& draft);

}  // namespace ricci::backend::cpu
