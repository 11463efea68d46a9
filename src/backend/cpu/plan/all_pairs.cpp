// Register tiles and packed panels, for work whose operands each lack an index.
#include <algorithm>
#include <cmath>

#include "backend/cpu/plan/panels.hpp"
#include "backend/cpu/plan/planner.hpp"
#include "schedule/generic.hpp"

namespace ricci::backend::cpu {
namespace {

// Panels stay in the second-level cache, beside the rows that stream past them.
constexpr std::int64_t panel_budget = 128 << 10;
// An operand smaller than this stays in the first-level cache however it is laid out.
constexpr double first_cache_budget = 24e3;
constexpr std::int64_t deepest_block = 256;

std::uint64_t bit(std::size_t axis) { return std::uint64_t{1} << axis; }

// For one accumulator in the innermost loop. Work that rows or columns share is done apart.
double operations_in_a_step(const Draft& draft) {
  const Survey& survey = draft.survey;
  if (survey.inner_folds.empty()) {
    return survey.operations - (draft.row ? survey.operations_lacking(bit(*draft.row) | bit(*draft.column)) : 0);
  }
  double most = 0;
  for (const InnerFold& fold : survey.inner_folds)
    most = std::max(most, fold.operations / static_cast<double>(fold.terms));
  return most;
}

// The tile that takes the least time over all rows and columns, counting what is left at the end of each row.
void shape_tile(Draft& draft, int room) {
  Plan& plan = draft.plan;
  const std::int64_t columns = draft.extent(draft.column);
  // Where the extent is compiled in, the rest is one narrower tile; otherwise it is single vectors.
  const bool is_known = columns <= schedule::worthwhile_constant(draft.survey.kernel);
  const std::int64_t widest =
      std::max<std::int64_t>(1, is_known ? divide_up(columns, plan.lanes) : columns / plan.lanes);
  double lowest = HUGE_VAL;
  for (int vectors = 1; vectors <= std::min(room, 6) && vectors <= widest; ++vectors) {
    const int rows = even_rows(draft, std::min(room, draft.request.isa.vector_registers() - vectors - 1) / vectors);
    // A step is bound by arithmetic, by loads or by latency. Of equals, the one with fewer loads wins.
    const auto step = [&](int width) { return std::max({rows * width, rows + width, 8}) + 0.4 * (width + rows); };
    const std::int64_t whole = columns / (vectors * plan.lanes);
    const auto rest = static_cast<int>(divide_up(columns % (vectors * plan.lanes), plan.lanes));
    const double cost =
        static_cast<double>(divide_up(draft.extent(draft.row), rows)) *
        (static_cast<double>(whole) * step(vectors) + (is_known && rest > 0 ? step(rest) : rest * step(1)));
    if (cost < lowest) std::tie(lowest, plan.rows, plan.vectors) = std::tuple(cost, rows, vectors);
  }
}

// The bytes that one column takes in panels: for each step of the folded axes, and apart from those.
struct Footprint {
  std::int64_t each_step = 0, fixed = 0;
  bool needed = false;  // reading in place would not be a plain vector load
};

std::optional<Footprint> footprint(const Draft& draft, std::size_t along, std::uint64_t reuse) {
  const Survey& survey = draft.survey;
  const std::vector<Panel> panels = find_panels(survey.kernel, along, reuse);
  if (panels.empty()) return std::nullopt;
  Footprint total;
  for (const Panel& panel : panels) {
    Extents extents = {size_of(panel.value->type)};
    for (const ir::Expr extent : panel.fold != nullptr ? panel.fold->extents() : ir::ExprSpan()) {
      if (!extent->is_constant()) return std::nullopt;
      extents.push_back(extent->integer());
    }
    (panel.value->axes >> survey.outputs != 0 ? total.each_step : total.fixed) +=
        std::min(ir::volume(extents), INT64_MAX / 64);
    const bool of_rows = along != draft.column;
    const auto use = std::ranges::find(survey.uses, panel.value, &Use::node);
    const bool in_order =
        use != survey.uses.end() &&
        (!of_rows                ? use->is_contiguous(along)
         : panel.fold != nullptr ? std::abs(use->inner_stride) <= 1
                                 : draft.folded.empty() || std::abs(use->strides[draft.folded.back()]) < 8);
    total.needed = total.needed || !in_order;
  }
  return total;
}

bool fit_panels(Draft& draft, const Footprint& bytes) {
  const std::int64_t width = std::int64_t{draft.plan.lanes} * draft.plan.vectors, for_a_column = panel_budget / width;
  if (bytes.fixed + bytes.each_step > 4 * for_a_column) return false;
  std::int64_t steps = 1;
  if (bytes.each_step != 0) {
    steps = block_folds(draft, std::clamp<std::int64_t>(for_a_column / 2 / bytes.each_step, 1, deepest_block));
  }
  const std::int64_t columns = panel_budget / (bytes.fixed + steps * bytes.each_step + 1);
  draft.plan.most[*draft.column] = std::clamp<std::int64_t>(columns / width * width, width, 1024);
  return true;
}

// Whether a tile's step is so short that its loop's own instructions count, and there is work enough to tell.
bool repays_unrolling(const Draft& draft) {
  return operations_in_a_step(draft) <= 4 && draft.survey.inner_folds.size() <= 1 &&
         draft.plan.cycles * draft.survey.points > 1e6;
}

}  // namespace

int accumulator_room(const Draft& draft) {
  const Survey& survey = draft.survey;
  const ir::Monoid* monoid = sink_monoid(survey.kernel);
  auto parts = static_cast<int>(monoid != nullptr && survey.inner_folds.empty() ? monoid->size() : 0);
  for (const InnerFold& fold : survey.inner_folds) parts = std::max(parts, static_cast<int>(fold.node->parts.size()));
  const double operations = operations_in_a_step(draft);
  const bool is_light = operations <= 2 && survey.inner_folds.empty();

  const int registers = draft.request.isa.vector_registers();
  const bool fuses = draft.request.isa.level != Isa::Level::sse2 && survey.multiplies_floats;
  const int room = operations <= 2 && fuses ? registers * 3 / 4 : registers / 2;
  return std::max(1, std::min(room / std::max(parts, 1), is_light ? room : draft.copies(32) * 2));
}

void plan_all_pairs(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  const std::size_t row = *draft.row, column = *draft.column;
  shape_tile(draft, accumulator_room(draft));
  const auto repays_haste = [&](double terms) { return terms * plan.rows * plan.vectors >= least_hasty_steps; };
  plan.sink_style.hasty = repays_haste(survey.terms);
  plan.inner_style.hasty = std::ranges::all_of(
      survey.inner_folds, [&](const InnerFold& fold) { return repays_haste(static_cast<double>(fold.terms)); });
  plan.sink_style.interleave = plan.inner_style.interleave = survey.code_size > 30 ? 2 : 1;
  plan.sink_style.chains_products = true;
  plan.sink_style.adds_by_fma = plan.inner_style.adds_by_fma = !survey.multiplies_floats &&
                                                               draft.request.isa.has_separate_adders() &&
                                                               draft.request.isa.level != Isa::Level::sse2;
  if (!draft.folded.empty() && draft.extent(draft.folded.back()) <= 3 && draft.copies(32) >= 16) {
    plan.sink_style.unroll = std::max(1, static_cast<int>(draft.extent(draft.folded.back())));
  } else if (!draft.folded.empty() && survey.inner_folds.empty() && draft.extent(draft.folded.back()) >= 32 &&
             repays_unrolling(draft)) {
    plan.sink_style.unroll = 2;
  }

  draft.enough_tasks = 4;

  const std::optional<Footprint> columns = footprint(draft, column, bit(row));
  const std::int64_t row_tiles = divide_up(draft.extent(row), plan.rows);
  const double column_bytes =
      columns ? survey.terms * static_cast<double>(columns->each_step) + static_cast<double>(columns->fixed) : 0;
  const bool is_large = column_bytes * static_cast<double>(draft.extent(column)) > first_cache_budget;
  draft.packs_for_rows =
      columns && (columns->needed ? row_tiles >= 2 : is_large && row_tiles >= 4) && fit_panels(draft, *columns);
  if (!draft.packs_for_rows) {
    block_folds(draft, is_large && draft.extent(column) > 4 * plan.lanes * plan.vectors ? 16 : deepest_block);
    plan.most[column] = 1024;
  }
  plan.least[column] = plan.most[column];
  const std::optional<Footprint> rows = footprint(draft, row, bit(column));
  plan.packs_rows = rows && rows->needed && draft.extent(column) >= 4 * plan.lanes * plan.vectors &&
                    rows->fixed + rows->each_step * deepest_block < panel_budget;
  plan.wide_state = survey.terms > 16 * deepest_block;

  plan.least[row] = std::clamp<std::int64_t>(draft.extent(row) / 4, 16, 48);
  plan.most[row] = 512;
  draft.prefers_tall_boxes = true;
}

bool plan_pairs_across_a_fold(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  std::uint64_t folded_axes = 0;
  for (const std::size_t axis : draft.folded) folded_axes |= bit(axis);
  const std::optional<Footprint> columns = footprint(draft, *draft.column, folded_axes);
  if (survey.inner_folds.empty() || survey.terms < 8 || !columns) return false;
  draft.packs_for_folds = columns->needed && fit_panels(draft, *columns);
  plan.vectors = std::min(plan.vectors, 2);
  plan.sink_style.unroll = power_of_two(accumulator_room(draft) / plan.vectors, 8);
  if (survey.inner_folds[0].length >= 32 && repays_unrolling(draft)) plan.inner_style.unroll = 4;
  return true;
}

}  // namespace ricci::backend::cpu
