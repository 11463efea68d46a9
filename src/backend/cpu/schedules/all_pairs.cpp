// Register tiles and packed panels, for work whose operands each lack an index.
#include <algorithm>
#include <cmath>

#include "backend/cpu/schedules/panels.hpp"
#include "backend/cpu/schedules/schedules.hpp"
#include "schedule/choice.hpp"
#include "schedule/generic.hpp"
#include "schedule/patterns/contraction.hpp"

namespace ricci::backend::cpu {
namespace {

std::uint64_t bit(std::size_t axis) { return std::uint64_t{1} << axis; }

// For one accumulator in the innermost loop. Work that rows or columns share is done apart.
double operations_in_a_step(const Draft& draft) {
  const CostModel& model = draft.model;
  if (model.inner_folds.empty()) {
    return model.operations - (draft.row ? model.operations_lacking(bit(*draft.row) | bit(*draft.column)) : 0);
  }
  double most = 0;
  for (const InnerFold& fold : model.inner_folds)
    most = std::max(most, fold.operations / static_cast<double>(fold.terms));
  return most;
}

// Whether each step of the fold reads along the lanes just past where the last one did.
bool steps_are_adjacent(const Draft& draft) {
  return draft.folded.empty() || std::ranges::all_of(draft.model.uses, [&](const Use& use) {
           return !use.in_term || !use.uses(*draft.column) ||
                  std::abs(use.strides[draft.folded.back()]) <= 2 * draft.extent(draft.column);
         });
}

// The tile that takes the least time over all rows and columns, counting what is left at the end of each row.
void shape_tile(Draft& draft, int room) {
  Schedule& schedule = draft.schedule;
  const std::int64_t columns = draft.extent(draft.column);
  // Where the extent is compiled in, the rest is one narrower tile; otherwise it is single vectors.
  const bool is_known = columns <= schedule::worthwhile_constant(draft.model.kernel);
  const std::int64_t widest =
      std::max<std::int64_t>(1, is_known ? divide_up(columns, schedule.lanes) : columns / schedule.lanes);
  double lowest = HUGE_VAL;
  for (int vectors = 1; vectors <= std::min(room, 6) && vectors <= widest; ++vectors) {
    const int rows = even_rows(draft, std::min(room, draft.request.isa.vector_registers() - vectors - 1) / vectors);
    // A step is bound by arithmetic, by loads or by latency. Of equals, the one with fewer loads wins.
    const auto step = [&](int width) { return std::max({rows * width, rows + width, 8}) + 0.4 * (width + rows); };
    const std::int64_t whole = columns / (vectors * schedule.lanes);
    const auto rest = static_cast<int>(divide_up(columns % (vectors * schedule.lanes), schedule.lanes));
    const double cost =
        static_cast<double>(divide_up(draft.extent(draft.row), rows)) *
        (static_cast<double>(whole) * step(vectors) + (is_known && rest > 0 ? step(rest) : rest * step(1)));
    if (cost < lowest) std::tie(lowest, schedule.rows, schedule.vectors) = std::tuple(cost, rows, vectors);
  }
}

// The bytes that one column takes in panels: for each step of the folded axes, and apart from those.
struct Footprint {
  std::int64_t each_step = 0, fixed = 0;
  bool needed = false;  // reading in place would not be a plain vector load
};

std::optional<Footprint> footprint(const Draft& draft, std::size_t along, std::uint64_t reuse) {
  const CostModel& model = draft.model;
  const std::vector<Panel> panels = find_panels(model.kernel, along, reuse);
  if (panels.empty()) return std::nullopt;
  Footprint total;
  for (const Panel& panel : panels) {
    Extents extents = {size_of(panel.value->type)};
    for (const ir::Expr extent : panel.fold != nullptr ? panel.fold->extents() : ir::ExprSpan()) {
      if (!extent->is_constant()) return std::nullopt;
      extents.push_back(extent->integer());
    }
    (panel.value->axes >> model.outputs != 0 ? total.each_step : total.fixed) +=
        std::min(ir::volume(extents), INT64_MAX / 64);
    const bool of_rows = along != draft.column;
    const auto use = std::ranges::find(model.uses, panel.value, &Use::node);
    const bool in_order =
        use != model.uses.end() &&
        (!of_rows                ? use->is_contiguous(along)
         : panel.fold != nullptr ? std::abs(use->inner_stride) <= 1
                                 : draft.folded.empty() || std::abs(use->strides[draft.folded.back()]) < 8);
    total.needed = total.needed || !in_order;
  }
  return total;
}

bool fit_panels(Draft& draft, const Footprint& bytes) {
  const std::int64_t width = std::int64_t{draft.schedule.lanes} * draft.schedule.vectors,
                     for_a_column = panel_budget / width;
  if (bytes.fixed + bytes.each_step > 4 * for_a_column) return false;
  std::int64_t steps = 1;
  if (bytes.each_step != 0) {
    steps = block_folds(draft, std::clamp<std::int64_t>(for_a_column / 2 / bytes.each_step, 1, deepest_block));
  }
  const std::int64_t columns = panel_budget / (bytes.fixed + steps * bytes.each_step + 1);
  draft.schedule.most[*draft.column] = std::clamp<std::int64_t>(columns / width * width, width, most_tile_box_columns);
  return true;
}

// Whether a tile's step is so short that its loop's own instructions count, and there is work enough to tell.
bool repays_unrolling(const Draft& draft) {
  return operations_in_a_step(draft) <= most_unrolled_step_operations && draft.model.inner_folds.size() <= 1 &&
         draft.schedule.cycles * draft.model.points > least_unrolled_cycles;
}

}  // namespace

int accumulator_room(const Draft& draft) {
  const CostModel& model = draft.model;
  const ir::Monoid* monoid = sink_monoid(model.kernel);
  auto parts = static_cast<int>(monoid != nullptr && model.inner_folds.empty() ? monoid->size() : 0);
  for (const InnerFold& fold : model.inner_folds) parts = std::max(parts, static_cast<int>(fold.node->parts.size()));
  const double operations = operations_in_a_step(draft);
  const bool is_light = operations <= 2 && model.inner_folds.empty();

  const int registers = draft.request.isa.vector_registers();
  const bool fuses = draft.request.isa.level != Isa::Level::sse2 && model.multiplies_floats;
  const int room = operations <= 2 && fuses ? registers * 3 / 4 : registers / 2;
  return std::max(1, std::min(room / std::max(parts, 1), is_light ? room : draft.copies(32) * 2));
}

Axis match_all_pairs(const Draft& draft) {
  const CostModel& model = draft.model;
  if (!draft.rows_may_repeat()) return schedule::decline("a row cannot be evaluated twice");
  // The loads that a tile of rows along each axis would share.
  std::vector<double> shared(model.outputs);
  for (const Use& use : model.uses) {
    if (!use.is_hot_read() || !(use.in_term || use.inner_stride != 0) || !use.uses(draft.lanes_axis())) continue;
    for (const std::size_t row : schedule::contraction_of(model.kernel, schedule::every_axis, use.axes()).rows)
      shared[row] += use.weight;
  }
  Axis best;
  double most = 0;
  for (std::size_t row = 0; row < model.outputs; ++row) {
    const double saved = shared[row] * (1 - 1 / static_cast<double>(model.domain[row]));
    if (saved > 0 && saved >= most) std::tie(best, most) = std::pair(row, saved);
  }
  if (!best) return schedule::decline("no rows share what a fold reads along the lanes");
  return draft.is_too_small() ? std::nullopt : best;
}

void tune_all_pairs(Draft& draft, std::size_t row) {
  const CostModel& model = draft.model;
  Schedule& schedule = draft.schedule;
  draft.row = row;
  if (!draft.column) {
    schedule.rows = static_cast<int>(std::min<std::int64_t>(std::min(room_along(draft), 4), draft.extent(row)));
    return unroll_along(draft);
  }
  const std::size_t column = *draft.column;
  shape_tile(draft, accumulator_room(draft));
  const auto repays_watch = [&](double terms) {
    return terms * schedule.rows * schedule.vectors >= least_watched_steps;
  };
  schedule.sink_style.assumes_no_nan = repays_watch(model.terms);
  schedule.inner_style.assumes_no_nan = std::ranges::all_of(
      model.inner_folds, [&](const InnerFold& fold) { return repays_watch(static_cast<double>(fold.terms)); });
  schedule.sink_style.interleave = schedule.inner_style.interleave =
      model.code_size > most_uninterleaved_statements ? 2 : 1;
  schedule.sink_style.chains_products = true;
  schedule.sink_style.adds_by_fma = schedule.inner_style.adds_by_fma = !model.multiplies_floats &&
                                                                       draft.request.isa.has_separate_adders() &&
                                                                       draft.request.isa.level != Isa::Level::sse2;
  if (!draft.folded.empty() && draft.extent(draft.folded.back()) <= 3 && draft.copies(32) >= 16) {
    schedule.sink_style.unroll = std::max(1, static_cast<int>(draft.extent(draft.folded.back())));
  } else if (!draft.folded.empty() && model.inner_folds.empty() &&
             draft.extent(draft.folded.back()) >= least_unrolled_depth && repays_unrolling(draft)) {
    schedule.sink_style.unroll = 2;
  }

  draft.enough_tasks = enough_tile_tasks;

  const std::optional<Footprint> columns = footprint(draft, column, bit(row));
  const std::int64_t row_tiles = divide_up(draft.extent(row), schedule.rows);
  const double column_bytes =
      columns ? model.terms * static_cast<double>(columns->each_step) + static_cast<double>(columns->fixed) : 0;
  const bool is_large = column_bytes * static_cast<double>(draft.extent(column)) > first_cache_budget;
  // Each box packs for itself, and an operand that is one tile wide streams well as it lies, unless it has gaps.
  const bool is_narrow =
      draft.extent(column) <= std::int64_t{schedule.lanes} * schedule.vectors && steps_are_adjacent(draft);
  draft.packs_for_rows =
      columns &&
      (columns->needed ? row_tiles >= least_tiles_to_reorder
                       : is_large && row_tiles >= (is_narrow ? least_tiles_to_pack_narrow : least_tiles_to_pack)) &&
      fit_panels(draft, *columns);
  if (!draft.packs_for_rows) {
    block_folds(draft, is_large && draft.extent(column) > 4 * schedule.lanes * schedule.vectors ? unpacked_block
                                                                                                : deepest_block);
    schedule.most[column] = most_tile_box_columns;
  }
  schedule.least[column] = schedule.most[column];
  const std::optional<Footprint> rows = footprint(draft, row, bit(column));
  schedule.packs_rows = rows && rows->needed &&
                        draft.extent(column) >= least_tiles_to_pack * schedule.lanes * schedule.vectors &&
                        rows->fixed + rows->each_step * deepest_block < panel_budget;
  schedule.wide_state = model.terms > most_narrow_tile_terms;

  schedule.least[row] = std::clamp<std::int64_t>(draft.extent(row) / 4, fewest_tile_box_rows, enough_tile_box_rows);
  schedule.most[row] = most_tile_box_rows;
  draft.prefers_tall_boxes = true;
}

bool tune_pairs_across_a_fold(Draft& draft) {
  const CostModel& model = draft.model;
  Schedule& schedule = draft.schedule;
  std::uint64_t folded_axes = 0;
  for (const std::size_t axis : draft.folded) folded_axes |= bit(axis);
  const std::optional<Footprint> columns = footprint(draft, *draft.column, folded_axes);
  if (model.inner_folds.empty() || model.terms < least_terms_across_a_fold || !columns) return false;
  draft.packs_for_folds = columns->needed && fit_panels(draft, *columns);
  schedule.vectors = std::min(schedule.vectors, 2);
  schedule.sink_style.unroll = power_of_two(accumulator_room(draft) / schedule.vectors, 8);
  if (model.inner_folds[0].length >= least_unrolled_depth && repays_unrolling(draft)) schedule.inner_style.unroll = 4;
  return true;
}

}  // namespace ricci::backend::cpu
