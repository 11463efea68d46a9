// Register tiles, panels and blocks for a Write or Reduce, from the ways in which its accesses repeat.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/plan/panels.hpp"
#include "backend/cpu/plan/planner.hpp"
#include "backend/cpu/plan/primitives.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::int64_t cache_line = 64;
// Panels stay in the second-level cache, beside the rows that stream past them.
constexpr std::int64_t panel_budget = 128 << 10;
// An operand smaller than this stays in the first-level cache however it is laid out.
constexpr double first_cache_budget = 24e3;
constexpr std::int64_t deepest_block = 256;
// The hardware prefetches about this many runs of memory at once.
constexpr double most_streams = 8;
constexpr std::int64_t widest_window = 11;

std::uint64_t bit(std::size_t axis) { return std::uint64_t{1} << axis; }
bool is_hot_read(const Use& use) { return !use.writes && use.weight >= 1; }

// The greatest power of two that is no more than either, and at least 1.
int power_of_two(std::int64_t wanted, int most) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(wanted, 1, most))));
}

bool may_have_rows(const Draft& draft) {
  // The last tile evaluates some rows again, which must be harmless.
  const Survey& survey = draft.survey;
  const bool can_fail = survey.contains(ir::Op::check) || survey.contains(ir::Op::while_);
  return !draft.is_plain() && !survey.has_effects() && !(draft.request.in_place && can_fail);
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
          axis < survey.outputs ? may_have_rows(draft) : !survey.keeps_order() || axis == draft.folded.back();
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

// How many vectors of accumulators fit in the registers, beside operands and temporaries.
int accumulator_room(const Draft& draft) {
  const Survey& survey = draft.survey;
  const ir::Monoid* monoid = sink_monoid(survey.kernel);
  double operations = survey.operations;
  auto parts = static_cast<int>(monoid != nullptr ? monoid->size() : 0);
  if (!survey.inner_folds.empty()) {
    parts = 0;
    operations = 0;
    for (const InnerFold& fold : survey.inner_folds) {
      parts = std::max(parts, static_cast<int>(fold.node->parts.size()));
      operations = std::max(operations, fold.operations / static_cast<double>(fold.terms));
    }
  }

  const int registers = draft.request.isa.vector_registers();
  const bool fuses = draft.request.isa.level != Isa::Level::sse2 && survey.multiplies_floats;
  const int room = operations <= 2 && fuses ? registers * 3 / 4 : registers / 2;
  return std::max(1, std::min(room / std::max(parts, 1), draft.copies(32) * 2));
}

// The fewest rows, up to `most`, that cover the row axis in as few tiles.
int even_rows(const Draft& draft, int most) {
  return static_cast<int>(
      divide_up(draft.extent(draft.row), divide_up(draft.extent(draft.row), std::clamp(most, 1, 8))));
}

// The tile that takes the least time over all rows and columns, counting the single vectors at the end of each row.
void shape_tile(Draft& draft, int room) {
  Plan& plan = draft.plan;
  const std::int64_t columns = draft.extent(draft.column);
  double lowest = HUGE_VAL;
  for (int vectors = 1; vectors <= std::min(room, 6) && (vectors == 1 || vectors * plan.lanes <= columns); ++vectors) {
    const int rows = even_rows(draft, std::min(room, draft.request.isa.vector_registers() - vectors - 1) / vectors);
    // A step is bound by arithmetic, by loads or by latency. Of equals, the one that loads fewer vectors wins.
    const auto step = [&](int width) { return std::max({rows * width, rows + width, 8}) + 0.6 * width + 0.15 * rows; };
    const std::int64_t whole = columns / (vectors * plan.lanes),
                       rest = divide_up(columns % (vectors * plan.lanes), plan.lanes);
    const double cost = static_cast<double>(divide_up(draft.extent(draft.row), rows)) *
                        (static_cast<double>(whole) * step(vectors) + static_cast<double>(rest) * step(1));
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
  const std::vector<Panel> panels = find_panels(hot_roots(survey.kernel), along, reuse);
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
    const auto use =
        std::find_if(survey.uses.begin(), survey.uses.end(), [&](const Use& u) { return u.node == panel.value; });
    const bool of_rows = along != draft.column;
    const bool in_order =
        use != survey.uses.end() &&
        (!of_rows                ? use->is_contiguous(along)
         : panel.fold != nullptr ? std::abs(use->inner_stride) <= 1
                                 : draft.folded.empty() || std::abs(use->strides[draft.folded.back()]) < 8);
    total.needed = total.needed || !in_order;
  }
  return total;
}

// Cuts the folded axes into blocks of about `steps`, and gives the number in one.
std::int64_t block_folds(Draft& draft, std::int64_t steps) {
  std::int64_t inside = 1;
  for (auto axis = draft.folded.rbegin(); axis != draft.folded.rend(); ++axis) {
    const std::int64_t extent = std::max<std::int64_t>(1, draft.extent(*axis));
    if (extent > steps * 3 / 2 / inside) {
      draft.blocked = *axis;
      draft.plan.block = divide_up(extent, divide_up(extent, std::max<std::int64_t>(1, steps / inside)));
      draft.plan.keeps_state = true;
      return inside * draft.plan.block;
    }
    inside *= extent;
  }
  return inside;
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

void plan_all_pairs(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  const std::size_t row = *draft.row, column = *draft.column;
  shape_tile(draft, accumulator_room(draft));
  plan.sink_style.hasty = plan.inner_style.hasty = plan.rows * plan.vectors >= 4;
  plan.sink_style.interleave = plan.inner_style.interleave = survey.code_size > 30 ? 2 : 1;
  plan.sink_style.adds_by_fma = plan.inner_style.adds_by_fma =
      !survey.multiplies_floats && draft.request.isa.level != Isa::Level::sse2;
  if (!draft.folded.empty() && draft.extent(draft.folded.back()) <= 3 && draft.copies(32) >= 16) {
    plan.sink_style.unroll = std::max(1, static_cast<int>(draft.extent(draft.folded.back())));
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

  plan.least[row] = 48;
  plan.most[row] = 512;
  draft.prefers_tall_boxes = true;
}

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
      return true;
    }
  }
  return false;
}

void plan_transpose(Draft& draft, const Crossing& crossing) {
  Plan& plan = draft.plan;
  plan.sink_style.interleave = crossing.side;
  if (crossing.axis >= draft.survey.outputs) {
    draft.move_folded(crossing.axis);
    plan.sink_style.unroll = crossing.side;
    plan.sink_style.accumulators = 2;
    return;
  }
  draft.row = crossing.axis;
  plan.rows = draft.folded.empty() ? crossing_rows(draft, crossing) : crossing.side;
  plan.interleave = crossing.side;
  plan.transposes = true;
  // The lines that one row of tiles leaves half used are still in the cache for the next.
  plan.most[*draft.column] = 256;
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
  std::uint64_t folded_axes = 0;
  for (const std::size_t axis : draft.folded) folded_axes |= bit(axis);
  const std::optional<Footprint> columns = footprint(draft, column, folded_axes);
  if (!survey.inner_folds.empty() && survey.terms >= 8 && columns) {
    // All pairs again, with a folded axis for the rows.
    draft.packs_for_folds = columns->needed && fit_panels(draft, *columns);
    plan.vectors = std::min(plan.vectors, 2);
    plan.sink_style.unroll = power_of_two(accumulator_room(draft) / plan.vectors, 8);
    return;
  }
  if (plan.vectors < 4 && !survey.keeps_order()) {
    plan.sink_style.unroll = plan.sink_style.accumulators = std::max(1, draft.copies(4) / plan.vectors);
  }

  double streams = 0;
  for (const Use& use : survey.uses) {
    const auto far = [&](std::size_t axis) { return std::abs(use.strides[axis]) * use.bytes() > 4 * cache_line; };
    if (use.in_term && use.is_contiguous(column) && std::ranges::any_of(draft.folded, far)) ++streams;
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
  if (draft.is_plain()) return;
  const std::size_t column = *draft.column;
  if (may_have_rows(draft) && !draft.plan.fuses_rows) {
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
  if (crossing && crossing->axis >= survey.outputs) {
    draft.move_folded(crossing->axis, 1);
    style.rows = crossing_rows(draft, *crossing);
    style.interleave = crossing->side;
    style.accumulators = std::min(room, crossing->side);
    plan.most[axis] = 256;
    return;
  }
  draft.row = crossing ? crossing->axis : may_have_rows(draft) ? sharing_axis(draft, axis) : Axis();
  if (draft.row) {
    plan.rows = crossing ? crossing->side
                         : static_cast<int>(std::min<std::int64_t>(std::min(room, 4), draft.extent(draft.row)));
    room = std::max(1, room / plan.rows);
  }
  const std::int64_t vectors = draft.extent(axis) / style.lanes;
  style.unroll = style.accumulators = power_of_two(vectors / 2, std::min(room, 4));
  style.interleave = crossing ? crossing->side : style.unroll;
}

}  // namespace ricci::backend::cpu
