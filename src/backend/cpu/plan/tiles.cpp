// Picks the access pattern of a Write or Reduce, and plans windows, transposes and streams.
#include <algorithm>

#include "backend/cpu/plan/planner.hpp"
#include "backend/cpu/plan/primitives.hpp"

namespace ricci::backend::cpu {
namespace {

// The hardware prefetches about this many runs of memory at once.
constexpr double most_streams = 8;
// Less than this comes from a near cache, where one stream is as fast as several.
constexpr int least_spread_points = 1 << 17;
constexpr std::int64_t widest_window = 11;

bool is_hot_read(const Use& use) { return !use.writes && use.weight >= 1; }

// Such a fold takes its terms best in groups, into one accumulator.
bool sums_logs(const Draft& draft) {
  return sink_monoid(draft.survey.kernel)->traits.reducer == ir::Reducer::logsumexp && draft.copies(2) == 2;
}

// The last tile evaluates some rows again, which must be harmless.
bool rows_may_repeat(const Draft& draft) {
  const Survey& survey = draft.survey;
  const bool can_fail = survey.contains(ir::Op::check) || survey.contains(ir::Op::while_);
  return !survey.has_effects() && !(draft.request.in_place && can_fail);
}

// The axis among `first..end`, other than `lanes`, with the highest score above 0.
Axis best_axis(std::size_t first, std::size_t end, std::size_t lanes, FunctionRef<double(std::size_t)> score) {
  Axis best;
  double highest = 0;
  for (std::size_t axis = first; axis < end; ++axis) {
    const double value = axis == lanes ? 0 : score(axis);
    if (value > 0 && value >= highest) std::tie(best, highest) = std::pair(axis, value);
  }
  return best;
}

// An output axis along which vectors can be used again, because what they were read from does not depend on it.
Axis sharing_axis(const Draft& draft, std::size_t lanes) {
  const Survey& survey = draft.survey;
  return best_axis(0, survey.outputs, lanes, [&](std::size_t axis) {
    double saved = 0;
    for (const Use& use : survey.uses) {
      const bool in_a_fold = use.in_term || use.inner_stride != 0;
      if (is_hot_read(use) && in_a_fold && use.uses(lanes) && !use.uses(axis)) saved += use.weight;
    }
    return saved * (1 - 1 / static_cast<double>(survey.domain[axis]));
  });
}

// An axis along which memory is contiguous for a read that is strided along the lanes.
struct Crossing {
  std::size_t axis;
  int side, line;  // elements in 16 bytes, and in a cache line
};

std::optional<Crossing> find_crossing(const Draft& draft, std::size_t lanes_axis, int lanes) {
  const Survey& survey = draft.survey;
  for (const Use& use : survey.uses) {
    if (!is_hot_read(use) || !use.is_regular(lanes_axis) || std::abs(use.strides[lanes_axis]) < 4) continue;
    const auto side = static_cast<int>(std::min<std::int64_t>(lanes, 16 / use.bytes()));
    for (std::size_t axis = 0; axis < survey.domain.size(); ++axis) {
      const bool movable =
          axis < survey.outputs ? rows_may_repeat(draft) : !survey.keeps_order() || axis == draft.folded.back();
      if (use.strides[axis] == 1 && use.is_regular(axis) && survey.domain[axis] >= side && movable) {
        return Crossing{axis, side, static_cast<int>(cache_line / use.bytes())};
      }
    }
  }
  return std::nullopt;
}

// As much of a cache line as the code's size allows.
int crossing_rows(const Draft& draft, const Crossing& crossing) {
  return std::max(crossing.side, power_of_two(draft.extent(crossing.axis), std::min(crossing.line, draft.copies(16))));
}

// A tile reads a line from each of too many streams for the processor to follow.
int crossing_lookahead(const Draft& draft) { return draft.share_of_cache() > 0.05 ? 2 * cache_line : 0; }

// A read that shifts as far for a step of an output axis as for one of a short folded axis is a window that slides
// down the rows. With that axis unrolled, each of its vectors is loaded once for the whole tile.
bool plan_window(Draft& draft) {
  const Survey& survey = draft.survey;
  if (survey.keeps_order() || survey.code_size > 40) return false;
  for (const Use& use : survey.uses) {
    if (!use.in_term || use.irregular != 0 || !use.uses(*draft.column)) continue;
    for (const std::size_t axis : draft.folded) {
      if (use.strides[axis] == 0 || survey.domain[axis] > widest_window) continue;
      draft.row = best_axis(0, survey.outputs, *draft.column,
                            [&](std::size_t row) { return std::abs(use.strides[row]) == std::abs(use.strides[axis]); });
      if (!draft.row) continue;
      draft.plan.sink_style.unroll = static_cast<int>(survey.domain[axis]);
      draft.move_folded(std::size_t{axis});
      // Rows that are a multiple of a page apart share one set of the first-level cache, which holds eight.
      const bool rows_collide = use.strides[axis] * use.bytes() % 4096 == 0;
      draft.plan.vectors = static_cast<int>(
          std::clamp<std::int64_t>(draft.extent(draft.column) / draft.plan.lanes, 1, rows_collide ? 4 : 2));
      draft.plan.rows =
          even_rows(draft, (rows_collide ? 8 : draft.request.isa.vector_registers() / 2) / draft.plan.vectors);
      // Stores across the lanes leave lines half written, which must stay in the cache for the next row of tiles.
      const auto is_crossed = [&](const Use& other) { return other.writes && other.is_strided(*draft.column); };
      if (std::ranges::any_of(survey.uses, is_crossed)) draft.plan.most[*draft.column] = 128;
      return true;
    }
  }
  return false;
}

void plan_transpose(Draft& draft, const Crossing& crossing) {
  Plan& plan = draft.plan;
  plan.sink_style.interleave = crossing.side;
  plan.lookahead = crossing_lookahead(draft);
  if (crossing.axis >= draft.survey.outputs) {
    draft.move_folded(crossing.axis);
    plan.sink_style.unroll = sums_logs(draft) ? std::max(crossing.side, terms_in_a_group) : crossing.side;
    plan.sink_style.accumulators = sums_logs(draft) ? 1 : 2;
    return;
  }
  draft.row = crossing.axis;
  plan.rows = draft.folded.empty() ? crossing_rows(draft, crossing) : crossing.side;
  plan.interleave = crossing.side;
  plan.transposes = true;
  // The lines that one row of tiles leaves half used are still in the cache for the next.
  plan.most[*draft.column] = 256;
  if (!draft.folded.empty() && draft.extent(*draft.column) > 4 * plan.lanes) block_folds(draft, 16);
}

// Without reuse along rows, a strip of accumulators takes in a few rows of terms at a time.
void plan_strip(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  const std::size_t column = *draft.column;
  const bool has_loops = !draft.folded.empty() || !survey.inner_folds.empty();
  const int wanted =
      plan.fuses_rows || !has_loops ? draft.copies(4) : std::min(accumulator_room(draft), draft.copies(8));
  plan.vectors = power_of_two(draft.extent(column) / plan.lanes, wanted);
  plan.interleave = plan.sink_style.interleave = plan.inner_style.interleave = std::min(plan.vectors, 4);
  if (draft.folded.empty()) {
    if (has_loops) plan.interleave = plan.vectors;
    plan.streams = plan.vectors > 1 && draft.outgrows_cache(column, plan.lanes);
    return;
  }

  plan.least[column] = 256;
  if (plan_pairs_across_a_fold(draft)) return;
  if (sums_logs(draft)) {
    plan.vectors = 1;
    plan.sink_style.unroll = terms_in_a_group;
    plan.sink_style.interleave = 4;
  } else if (plan.vectors < 4 && !survey.keeps_order()) {
    plan.sink_style.unroll = plan.sink_style.accumulators = std::max(1, draft.copies(4) / plan.vectors);
  }

  double streams = 0;
  for (const Use& use : survey.uses) {
    const auto far = [&](std::size_t axis) { return std::abs(use.strides[axis]) * use.bytes() > 4 * cache_line; };
    if (!use.in_term || !use.is_regular(column) || std::ranges::none_of(draft.folded, far)) continue;
    // The parts of a complex number share one.
    if (const std::int64_t stride = std::abs(use.strides[column]); stride != 0 && stride <= 4) streams += 1.0 / stride;
  }
  if (streams == 0 || draft.extent(column) <= 2 * plan.lanes * plan.vectors) return;
  block_folds(draft, static_cast<int>(std::max(4.0, most_streams / streams)));
  const ir::Monoid& monoid = *sink_monoid(survey.kernel);
  plan.resumes = draft.blocked && plan.sink_style.accumulators == 1 && primitives_of(monoid).empty() &&
                 (monoid.traits.exact || survey.terms <= 4096);
  plan.least[column] = plan.most[column] = 2048;
  plan.wide_state = survey.terms > 128;
}

}  // namespace

void plan_across(Draft& draft) {
  if (draft.request.edges && rows_may_repeat(draft) && plan_window(draft)) {
    draft.plan.is_thin = true;
    draft.plan.vectors = 1;
    draft.plan.rows = even_rows(draft, 4);
  }
  if (draft.is_plain()) return;
  const std::size_t column = *draft.column;
  if (rows_may_repeat(draft) && !draft.plan.fuses_rows) {
    if ((draft.row = sharing_axis(draft, column))) return plan_all_pairs(draft);
    if (plan_window(draft)) return;
  }
  const std::optional<Crossing> crossing = find_crossing(draft, column, draft.plan.lanes);
  if (crossing && draft.survey.inner_folds.empty()) return plan_transpose(draft, *crossing);
  plan_strip(draft);
}

void plan_along(Draft& draft) {
  if (draft.is_plain()) return;
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  FoldStyle& style = plan.sink_style;
  const std::size_t axis = draft.folded.back();
  const int parts = static_cast<int>(sink_monoid(survey.kernel)->size());
  int room = std::min(draft.copies(8), parts == 1 ? 8 : parts <= 3 ? 4 : 2);

  const std::optional<Crossing> crossing = find_crossing(draft, axis, style.lanes);
  if (crossing) plan.lookahead = crossing_lookahead(draft);
  if (crossing && crossing->axis >= survey.outputs) {
    draft.move_folded(crossing->axis, 1);
    style.rows = crossing_rows(draft, *crossing);
    style.interleave = crossing->side;
    style.accumulators = std::min(room, crossing->side);
    plan.most[axis] = 256;
    return;
  }
  const bool is_long = survey.points >= least_spread_points;
  draft.row = crossing ? crossing->axis : rows_may_repeat(draft) ? sharing_axis(draft, axis) : Axis();
  if (draft.row) {
    plan.rows = crossing ? crossing->side
                         : static_cast<int>(std::min<std::int64_t>(std::min(room, 4), draft.extent(draft.row)));
  } else if (is_long && survey.outputs > 0 && draft.extent(survey.outputs - 1) >= 256 && rows_may_repeat(draft) &&
             !sums_logs(draft)) {
    draft.row = survey.outputs - 1;
    plan.rows = std::min(room, 4);
    plan.spreads_rows = true;
    if (draft.share_of_cache() > 2) plan.lookahead = 1024;
  }
  room = std::max(1, room / plan.rows);
  const std::int64_t vectors = draft.extent(axis) / style.lanes;
  style.unroll = style.accumulators = power_of_two(vectors / 2, std::min(room, 4));
  style.interleave = crossing ? crossing->side : style.unroll;
  style.hasty = survey.terms >= least_hasty_steps * style.lanes;
  if (sums_logs(draft) && !draft.row && vectors >= terms_in_a_group) {
    style.unroll = terms_in_a_group;
    style.accumulators = 1;
  } else if (!draft.row && !survey.keeps_order() && draft.extent(axis) >= least_spread_points &&
             draft.folded.size() == 1) {
    style.spread = true;
  }
}

}  // namespace ricci::backend::cpu
