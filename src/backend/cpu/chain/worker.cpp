#include "backend/cpu/chain/worker.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backend/cpu/thresholds.hpp"
#include "schedule/guards.hpp"

namespace ricci::backend::cpu {
namespace {

bool has_guard(const Formulas& formulas) {
  return schedule::is_guarded(*sink_monoid(formulas.blueprint.generic.kernel));
}

}  // namespace

ChainWorker::ChainWorker(const TiledChain& chain, const Task& model, std::byte* scratch, const Poll& poll,
                         std::int64_t batch)
    : chain_(chain),
      formulas_(chain.formulas),
      tiling_(chain.tiling),
      layout_(chain.layout),
      functions_(chain.steps->functions()),
      scratch_(reinterpret_cast<float*>(scratch)),
      rows_(tiling_.registers.rows()),
      box_{batch, batch + 1, 0, 0, 0, 0, 0, std::max<std::int64_t>(tiling_.features, 1)},
      call_{.task = model,
            .row_places = layout_.row_places.data(),
            .column_places = layout_.column_places.data(),
            .column_panels = scratch_,
            .feature_lines = layout_.feature_lines} {
  call_.task.box = box_;
  call_.task.poll = &poll;
}

void ChainWorker::fold(Span strips, Span segments) {
  strips_ = strips;
  call_.tiles = scratch_ + layout_.tiles;
  call_.scales = scratch_ + layout_.scales;
  for (std::int64_t strip = strips_.first; strip < strips_.end; ++strip) {
    select(strip, 0);
    call(Step::pack_rows);
  }
  if (!fold_segments(segments, 0)) clear(0);
}

float* ChainWorker::state(std::int64_t strip, std::int64_t level) const {
  return panels(strip) + layout_.strip_panels + level * layout_.state;
}

void ChainWorker::merge(std::int64_t strip, float* state, const float* later) {
  select_state(strip, state);
  call_.task.other_state = reinterpret_cast<const std::byte*>(later);
  call(Step::merge);
}

void ChainWorker::finish(std::int64_t strip, float* state) {
  select_state(strip, state);
  box_[2 * row_axis] = strip * rows_;
  if (!has_stopped()) call(Step::finish);
}

bool ChainWorker::has_stopped() {
  stopped_ = stopped_ || has_failed(call_.task.status) || (*call_.task.poll)();
  return stopped_;
}

Cover ChainWorker::cover(Span rows, Span columns) {
  if (functions_[static_cast<std::size_t>(Step::cover)] == nullptr) return Cover::partial;
  set_box(row_axis, rows);
  set_box(column_axis, columns);
  return static_cast<Cover>(call(Step::cover));
}

std::uint64_t ChainWorker::call(Step step) {
  reinterpret_cast<void (*)(TileTask*)>(functions_[static_cast<std::size_t>(step)])(&call_);
  return call_.answer;
}

void ChainWorker::multiply(Summand summand, const Multiplication& job) const {
  (*chain_.multipliers[static_cast<std::size_t>(summand)])(job);
}

void ChainWorker::set_box(ChainAxis axis, Span span) {
  box_[2 * axis] = span.first;
  box_[2 * axis + 1] = span.end;
}

Span ChainWorker::rows_of(Span strips) const {
  return {tiling_.first_row(strips.first), tiling_.first_row(strips.end - 1) + rows_};
}

float* ChainWorker::panels(std::int64_t strip) const {
  return scratch_ + layout_.strips + (strip - strips_.first) * (layout_.strip_panels + layout_.levels * layout_.state);
}

void ChainWorker::select_state(std::int64_t strip, float* state) {
  call_.first_row = tiling_.first_row(strip);
  set_box(row_axis, {call_.first_row, call_.first_row + rows_});
  call_.task.state = reinterpret_cast<std::byte*>(state);
}

void ChainWorker::select(std::int64_t strip, std::int64_t level) {
  select_state(strip, state(strip, level));
  call_.row_panels = panels(strip);
}

float* ChainWorker::totals() const { return reinterpret_cast<float*>(call_.task.state) + layout_.row_parts; }

void ChainWorker::clear(std::int64_t level) {
  for (std::int64_t strip = strips_.first; strip < strips_.end; ++strip) {
    select(strip, level);
    call(Step::clear);
    std::memset(totals(), 0, static_cast<std::size_t>(4 * (layout_.state - layout_.row_parts)));
  }
}

// False if the mask rules them all out. The tree is the same whatever it rules out, and so for any set of strips.
bool ChainWorker::fold_segments(Span segments, std::int64_t level) {
  const Span columns{segments.first * segment_columns, std::min(segments.end * segment_columns, tiling_.columns)};
  if (stopped_ || cover(rows_of(strips_), columns) == Cover::none) return false;
  if (segments.end - segments.first == 1 || has_guard(formulas_)) {
    fold_segment(columns, level);
    return true;
  }
  const std::int64_t middle = segments.first + (segments.end - segments.first + 1) / 2;
  const bool has_first = fold_segments({segments.first, middle}, level);
  const bool has_second = fold_segments({middle, segments.end}, has_first ? level + 1 : level);
  for (std::int64_t strip = strips_.first; has_first && has_second && strip < strips_.end; ++strip)
    merge(strip, state(strip, level), state(strip, level + 1));
  return has_first || has_second;
}

void ChainWorker::fold_segment(Span segment, std::int64_t level) {
  clear(level);
  const std::int64_t tiles = (segment.end - segment.first + tile_columns - 1) / tile_columns;
  const std::int64_t step = has_guard(formulas_) ? schedule::scattering_step(tiles) : 1;
  for (std::int64_t visit = 0, place = 0; visit < tiles && !has_stopped(); ++visit, place = (place + step) % tiles) {
    const std::int64_t first = segment.first + place * tile_columns;
    const Span columns{first, std::min(first + tile_columns, segment.end)};
    set_box(column_axis, columns);
    bool is_packed = false;
    for (std::int64_t strip = strips_.first; strip < strips_.end; ++strip) {
      const Cover found = cover(rows_of({strip, strip + 1}), columns);
      if (found == Cover::none) continue;
      select(strip, level);
      if (!is_packed) call(Step::pack_columns);
      is_packed = true;
      if (!formulas_.crossed.empty()) call(Step::pack_crossed);
      find_scores(columns.end - columns.first);
      call(found == Cover::whole && !formulas_.whole_point.empty() ? Step::weigh_whole : Step::weigh);
      add_weighted(columns.end - columns.first);
    }
  }
  if (formulas_.written.empty()) return;
  for (std::int64_t strip = strips_.first; strip < strips_.end && !stopped_; ++strip) {
    select(strip, level);
    for (std::uint64_t rows = call(Step::find_doubts); rows != 0; rows &= rows - 1)
      fold_as_written(std::countr_zero(rows), segment);
  }
}

float* ChainWorker::tile(std::size_t number) const {
  return call_.tiles + static_cast<std::int64_t>(number) * tile_columns * rows_;
}

void ChainWorker::find_scores(std::int64_t columns) {
  const std::int64_t block = resident_strip_bytes / 4 / rows_;
  const Formulas::Product* last = nullptr;
  for (const Formulas::Product& product : formulas_.products) {
    const PanelPlace &left = call_.row_places[product.left], &right = call_.column_places[product.right];
    const bool along_columns = formulas_.of_columns[product.right].along_columns;
    const std::int64_t stride = along_columns ? right.pitch : 1;
    for (std::int64_t step = 0; step < left.depth; step += block) {
      multiply(product.summand, {.totals = tile(product.score),
                                 .strip = call_.row_panels + left.offset + step * rows_,
                                 .scalars = scratch_ + right.offset + step * stride,
                                 .origins = nullptr,
                                 .scales = nullptr,
                                 .resumes = last != nullptr && last->score == product.score,
                                 .lines = columns,
                                 .depth = std::min(block, left.depth - step),
                                 .line_stride = along_columns ? 1 : right.pitch,
                                 .depth_stride = stride});
      last = &product;
    }
  }
}

void ChainWorker::add_weighted(std::int64_t columns) {
  static constexpr auto ones = [] {
    std::array<float, most_strip_rows> all{};
    all.fill(1);
    return all;
  }();
  for (std::size_t k = 0; k < formulas_.weighted.size(); ++k) {
    const auto [total, value, origin] = formulas_.weighted[k];
    const PanelPlace& place = call_.column_places[value];
    const bool along_columns = formulas_.of_columns[value].along_columns;
    const bool rescales = formulas_.stabilised && (k == 0 || formulas_.weighted[k - 1].total != total);
    multiply(formulas_.weighted[k].summand(),
             {.totals = totals() + static_cast<std::int64_t>(total) * layout_.feature_lines * rows_,
              .strip = tile(k),
              .scalars = scratch_ + place.offset,
              .origins = origin ? call_.row_panels + call_.row_places[*origin].offset : nullptr,
              .scales = rescales ? call_.scales : ones.data(),
              .resumes = 0,
              .lines = tiling_.features,
              .depth = columns,
              .line_stride = along_columns ? place.pitch : 1,
              .depth_stride = along_columns ? 1 : place.pitch});
  }
}

// Tiles multiply masked terms by 0, which can make a NaN that the terms as they are written would not.
void ChainWorker::fold_as_written(std::int64_t row, Span segment) {
  set_box(row_axis, {call_.first_row + row, call_.first_row + row + 1});
  call(Step::clear_row);
  for (std::int64_t first = segment.first; first < segment.end && !has_stopped(); first += tile_columns) {
    set_box(column_axis, {first, std::min(first + tile_columns, segment.end)});
    if (call(Step::append_terms) != 0) return;
  }
}

}  // namespace ricci::backend::cpu
