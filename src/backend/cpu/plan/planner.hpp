// The inside of `make_plan`. It decides in terms of the nest's own axes, which are put in the plan's order last.
#pragma once

#include <optional>

#include "backend/cpu/plan/boxes.hpp"
#include "backend/cpu/plan/survey.hpp"

namespace ricci::backend::cpu {

using Axis = std::optional<std::size_t>;

struct Draft {
  Draft(const Survey& survey, const Request& request);

  const Survey& survey;
  const Request& request;
  /// Its `least` and `most` follow the nest's axes for now.
  Plan plan;
  Axis row, column;
  /// The folded axes, in the order of their loops.
  std::vector<std::size_t> folded;
  Axis blocked;
  /// Panels are shared by the steps of the folded axes, rather than by rows.
  bool packs_for_folds = false, packs_for_rows = false;
  /// Tasks share the folded axes if there would be fewer than this without.
  double enough_tasks = 32;
  /// Every box packs its own panels, so fewer and taller ones do less.
  bool prefers_tall_boxes = false;

  std::int64_t extent(Axis axis) const { return axis ? survey.domain[*axis] : 1; }
  /// Unrolling and tiling would not repay the time that it takes to compile them.
  bool is_plain() const;
  /// How many copies of a point's code are reasonable, as a power of two up to `most`.
  int copies(int most) const;
  /// Whether whole vectors along `axis` fill outputs that would not stay in the cache anyway. Storing around it then
  /// saves reading each line first.
  bool outgrows_cache(std::size_t axis, int lanes) const;
  /// Makes a folded axis the last, or the one `from_end` before it.
  void move_folded(std::size_t axis, std::size_t from_end = 0);
};

/// For a Write or Reduce with lanes along `draft.column`.
void plan_across(Draft& draft);
/// For a Reduce with lanes along its last folded axis.
void plan_along(Draft& draft);
void plan_scatter(Draft& draft);

}  // namespace ricci::backend::cpu
