// The general schedule with lanes along an output axis. Without reuse along rows, a strip of accumulators takes in a
// few rows of terms at a time.
#include <algorithm>

#include "backend/cpu/schedules/primitives.hpp"
#include "backend/cpu/schedules/schedules.hpp"
#include "ir/segments.hpp"

namespace ricci::backend::cpu {

void tune_strip(Draft& draft) {
  if (draft.is_plain()) return;
  const CostModel& model = draft.model;
  Schedule& schedule = draft.schedule;
  const std::size_t column = *draft.column;
  const bool has_loops = !draft.folded.empty() || !model.inner_folds.empty();
  int wanted = schedule.fuses_rows || !has_loops ? draft.copies(4) : std::min(accumulator_room(draft), draft.copies(8));
  // The scores of a ragged row are most of its code, and the vectors of a strip share them.
  const auto has_shared_scores = [&](const InnerFold& fold) {
    return ir::is_ragged(fold.node) && fold.node->traits.stabilised && (fold.ragged_axes >> column & 1U) == 0 &&
           (fold.node->operands[0]->operands[0]->axes >> column & 1U) == 0;
  };
  if (!model.has_effects() && std::ranges::any_of(model.inner_folds, has_shared_scores))
    wanted = std::max(wanted, scored_strip_vectors);
  schedule.vectors = power_of_two(draft.extent(column) / schedule.lanes, wanted);
  schedule.interleave = schedule.sink_style.interleave = schedule.inner_style.interleave =
      std::min(schedule.vectors, 4);
  if (draft.folded.empty()) {
    if (has_loops) schedule.interleave = schedule.vectors;
    schedule.streams = schedule.vectors > 1 && draft.outgrows_cache(column, schedule.lanes);
    return;
  }

  schedule.least[column] = least_strip_columns;
  if (tune_pairs_across_a_fold(draft)) return;
  if (draft.groups_terms()) {
    schedule.vectors = 1;
    schedule.sink_style.unroll = terms_in_a_group;
    schedule.sink_style.interleave = 4;
  } else if (schedule.vectors < 4 && !model.keeps_order()) {
    schedule.sink_style.unroll = schedule.sink_style.accumulators = std::max(1, draft.copies(4) / schedule.vectors);
  }

  double streams = 0;
  for (const Use& use : model.uses) {
    const auto far = [&](std::size_t axis) { return std::abs(use.strides[axis]) * use.bytes() > 4 * cache_line; };
    if (!use.in_term || !use.is_regular(column) || std::ranges::none_of(draft.folded, far)) continue;
    // The parts of a complex number share one.
    if (const std::int64_t stride = std::abs(use.strides[column]); stride != 0 && stride <= widest_shuffled_stride)
      streams += 1.0 / stride;
  }
  if (streams == 0 || draft.extent(column) <= 2 * schedule.lanes * schedule.vectors) return;
  block_folds(draft, static_cast<int>(std::max(4.0, most_streams / streams)));
  const ir::Monoid& monoid = *sink_monoid(model.kernel);
  schedule.resumes = draft.blocked && schedule.sink_style.accumulators == 1 && primitives_of(monoid).empty() &&
                     (monoid.traits.exact || model.terms <= most_resumed_terms);
  schedule.least[column] = schedule.most[column] = blocked_strip_columns;
  schedule.wide_state = model.terms > most_narrow_strip_terms;
}

}  // namespace ricci::backend::cpu
