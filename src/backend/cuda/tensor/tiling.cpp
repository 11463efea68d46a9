#include "backend/cuda/tensor/tiling.hpp"

#include "ir/cost.hpp"
#include "schedule/choice.hpp"

namespace ricci::backend::cuda {
namespace {

using Family = MatrixInstruction::Family;
using schedule::decline;

constexpr int chunk_depth = 64, barrier_bytes = 1024;

std::size_t add_panel(Tiling& tiling, Tiling::Panel wanted) {
  for (std::size_t k = 0; k < tiling.panels.size(); ++k) {
    const Tiling::Panel& known = tiling.panels[k];
    if (known.factor == wanted.factor && known.piece == wanted.piece && known.other_axes == wanted.other_axes &&
        known.other_size == wanted.other_size)
      return k;
  }
  int& bytes = tiling.rings[wanted.ring].bytes;
  wanted.offset = bytes;
  bytes += 2 * wanted.side_size * wanted.other_size;
  tiling.panels.push_back(std::move(wanted));
  return tiling.panels.size() - 1;
}

/// The pairs of pieces whose products count. The tensor cores' sums truncate, so the least come first, while the total
/// is small.
std::vector<std::pair<int, int>> pairs_of_pieces(int pieces) {
  std::vector<std::pair<int, int>> pairs;
  for (int smallness = pieces; smallness-- > 0;) {
    for (int left = 0; left <= smallness; ++left) pairs.emplace_back(left, smallness - left);
  }
  return pairs;
}

void place_panels(Tiling& tiling, const Chain& chain) {
  const Tiling::RingNumber of_rows = tiling.chunked ? Tiling::score_ring : Tiling::row_ring;
  std::size_t held_steps = 0;
  for (std::size_t k = 0; k < chain.scores.size(); ++k) {
    const Axes& depth = chain.scores[k].depth;
    const auto terms = static_cast<int>(tiling.chunked ? chunk_depth : chain.points(depth));
    const auto size = static_cast<int>(round_up(terms, 64)), steps = static_cast<int>(ceil_div(terms, 16));
    for (const auto& [of_left, of_right] : pairs_of_pieces(tiling.pieces)) {
      for (const auto& [left, right] : chain.scores[k].products) {
        tiling.products.push_back({k,
                                   tiling.row_registers != 0
                                       ? held_steps + static_cast<std::size_t>(of_left * steps)
                                       : add_panel(tiling, {left, of_left, Dimension::rows, Dimension::depth, depth,
                                                            tiling.rows(), size, of_rows, 0}),
                                   add_panel(tiling, {right, of_right, Dimension::columns, Dimension::depth, depth,
                                                      tiling.columns, size, Tiling::score_ring, 0}),
                                   steps, tiling.chunked && tiling.pieces > 1 && of_left + of_right == 0 ? 1U : 0U});
      }
    }
    held_steps += static_cast<std::size_t>(tiling.pieces * steps);
  }
  for (std::size_t part = 0; part < chain.formula.size(); ++part) {
    if (std::ranges::count(chain.weighted, part, &Chain::Weighted::part) == 0) continue;
    for (const auto& [of_weight, of_value] : pairs_of_pieces(tiling.pieces)) {
      for (std::size_t k = 0; k < chain.weighted.size(); ++k) {
        if (chain.weighted[k].part != part) continue;
        const std::size_t panel = add_panel(
            tiling, {chain.weighted[k].value, of_value, Dimension::columns, Dimension::features, chain.features,
                     tiling.columns, static_cast<int>(round_up(tiling.features, 64)), Tiling::value_ring, 0});
        tiling.weighted.push_back(
            {tiling.total_count, k * tiling.pieces + of_weight, panel, tiling.columns / 16, part});
      }
    }
    ++tiling.total_count;
  }
}

// With pieces, a phase is a score.
void divide_into_phases(Tiling& tiling, const Chain& chain) {
  std::size_t products = 0;
  for (const Chain::Score& score : chain.scores) products += score.products.size();
  if (!tiling.chunked || tiling.panels.size() != 2 * products * tiling.pieces ||
      (tiling.pieces > 1 && products != chain.scores.size()))
    return;
  tiling.phases = static_cast<int>(products);
  const int bytes = tiling.rings[Tiling::score_ring].bytes /= tiling.phases;
  for (Tiling::Panel& panel : tiling.panels) {
    panel.phase = panel.offset / bytes;
    panel.offset %= bytes;
  }
}

bool fit_rings(Tiling& tiling, const Chain& chain, const Chip& chip) {
  const int room = chip.most_shared_bytes - barrier_bytes - staged_bytes(chain) - tiling.rings[Tiling::row_ring].bytes;
  const int slots = room / (tiling.rings[Tiling::score_ring].bytes + tiling.rings[Tiling::value_ring].bytes);
  tiling.rings[Tiling::row_ring].slots = 1;
  tiling.rings[Tiling::score_ring].slots = tiling.rings[Tiling::value_ring].slots =
      std::min(slots, tiling.chunked ? most_chunk_slots : most_tile_slots);
  // Chained products that would otherwise store their weights had better wait for their operands.
  return slots >= (!tiling.weighted.empty() && tiling.columns == 64 ? 1 : 2);
}

/// In clocks of one multiprocessor. It also chooses the splits.
double estimate(Tiling& tiling, const Chain& chain, const Chip& chip, std::int64_t state_bytes) {
  const std::int64_t across = chain.points(chain.folds_columns ? chain.features : chain.columns);
  const std::int64_t across_size = chain.folds_columns ? std::max(tiling.features, 1) : tiling.columns;
  const std::int64_t chunks = tiling.chunked ? ceil_div(chain.points(chain.scores[0].depth), chunk_depth) : 1;
  const std::int64_t steps = chain.folds_columns ? ceil_div(chain.points(chain.columns), tiling.columns) : chunks;
  const std::int64_t tiles =
      chain.points(chain.batch) * ceil_div(chain.points(chain.rows), tiling.rows()) * ceil_div(across, across_size);

  double products = 0;
  for (const Tiling::Product& product : tiling.products) products += 16.0 * product.steps * tiling.columns;
  products += static_cast<double>(tiling.weighted.size()) * tiling.columns * tiling.features;
  const double bytes = tiling.phases * tiling.rings[Tiling::score_ring].bytes + tiling.rings[Tiling::value_ring].bytes;
  double step = std::max(products * tiling.rows() / tensor_products_per_clock, bytes / cache_bytes_per_clock);
  if (tiling.rings[Tiling::score_ring].slots == 1) step += bytes / cache_bytes_per_clock;
  if (chain.folds_columns) step = step * static_cast<double>(chunks) + clocks_per_tile;
  const double ending = clocks_per_work + static_cast<double>(tiling.rows() * across_size * state_bytes) / 64;

  const auto output_bytes =
      static_cast<double>(chain.points(chain.batch) * chain.points(chain.rows) * across * state_bytes);
  double best = 0;
  for (std::int64_t wanted = 1; wanted <= std::min<std::int64_t>(steps, chip.multiprocessors); ++wanted) {
    const std::int64_t share = ceil_div(steps, wanted), splits = ceil_div(steps, share);
    const double scratch = splits > 1 ? static_cast<double>(splits) * output_bytes : 0;
    if (scratch > static_cast<double>(most_scratch_bytes)) break;
    const double merging =
        splits > 1 ? clocks_per_launch + 4 * scratch / (cache_bytes_per_clock * chip.multiprocessors) : 0;
    const double time = static_cast<double>(ceil_div(tiles * splits, chip.multiprocessors)) *
                            (static_cast<double>(share) * step + ending) +
                        merging;
    if (wanted > 1 && time > 0.95 * best) continue;
    best = time;
    tiling.splits = splits;
    tiling.works = tiles * splits;
  }
  return best;
}

std::optional<Tiling> fit(Tiling tiling, const Chain& chain, const Chip& chip, std::int64_t state_bytes) {
  place_panels(tiling, chain);
  divide_into_phases(tiling, chain);
  const bool is_wgmma = tiling.instruction->family == Family::wgmma;
  const auto scores = static_cast<int>(chain.scores.size()), weights = static_cast<int>(chain.weighted.size());
  const int totals = static_cast<int>(tiling.total_count) * tiling.features / 2;
  // Weights take the place of scores.
  int held = tiling.strips * std::max(scores, weights) * tiling.columns / 2 + totals;
  // Pieces go to fresh totals, which are then added with proper rounding.
  if (tiling.pieces > 1)
    held += tiling.chunked ? 2 * held / tiling.phases : totals + (tiling.pieces - 2) * weights * tiling.columns / 4;
  // A thread has the states of two rows, and the limits allow for short ones.
  if (chain.weighted.empty()) held += static_cast<int>(std::max<std::int64_t>(state_bytes - short_state_bytes, 0) / 2);
  const int most = !is_wgmma                                      ? most_warp_totals
                   : chain.weighted.empty() && tiling.pieces == 1 ? most_plain_totals
                                                                  : most_chained_totals;
  if (is_wgmma && tiling.row_registers != 0 && held + tiling.row_registers > most_totals_with_rows) return std::nullopt;
  if (held > most || !fit_rings(tiling, chain, chip)) return std::nullopt;
  tiling.overlaps = is_wgmma && weights != 0 && tiling.pieces == 1 &&
                    held + weights * tiling.columns / 4 <= most_overlapped_totals &&
                    tiling.rings[Tiling::score_ring].slots > (tiling.shares_panels() ? 2 : 1);
  return tiling;
}

}  // namespace

int staged_bytes(const Chain& chain) {
  return (chain.folds_columns ? column_values_bytes : 0) + (chain.has_differences() ? near_columns_bytes : 0);
}

bool Tiling::shares_panels() const {
  return std::ranges::any_of(weighted,
                             [&](const Product& product) { return panels[product.right].ring == score_ring; });
}

std::optional<Tiling> choose_tiling(const Chain& chain, const Chip& chip, Family family, int pieces,
                                    std::int64_t state_bytes, bool tiled) {
  Tiling start;
  start.pieces = pieces;
  start.row_registers = row_registers(chain, pieces);
  start.instruction = chip.matrix_instruction(family, MatrixInstruction::Operand::bfloat16);
  if (start.instruction == nullptr) return decline("this GPU lacks the instruction");
  const std::int64_t rows = chain.points(chain.rows), columns = chain.points(chain.columns);
  std::int64_t depth = 0;
  for (const Chain::Score& score : chain.scores) depth = std::max(depth, chain.points(score.depth));
  const std::int64_t features = chain.weighted.empty() ? 0 : chain.points(chain.features);
  const auto is_other_difference = [&](const Chain::Weighted& one) {
    return one.origin != nullptr && !score_of_origin(chain, one);
  };
  if (std::ranges::any_of(chain.weighted, is_other_difference) || (chain.has_differences() && !chain.folds_columns))
    return decline("tensor cores cannot subtract first, and only a fold over distances shows where they need not");
  // Shallow distances are subtracted, which is worth it for the sake of the product that follows.
  const std::int64_t useful_depth = chain.has_differences() ? std::max(depth, features) : depth;
  if (std::max({rows, columns, depth, chain.points(chain.batch)}) > std::int64_t{1} << 30 || useful_depth < 8)
    return decline("its sides are too long, or its depth is under 8");
  ir::Exprs formulas = chain.formula;
  for (const Chain::Weighted& one : chain.weighted) formulas.push_back(one.weight);
  if (ir::operation_count(formulas) > most_tile_operations)
    return decline("its formula is too long to write out for a tile");
  const double work = static_cast<double>(chain.points(chain.batch)) * static_cast<double>(rows) *
                      static_cast<double>(columns) * static_cast<double>(depth + features);
  // Even mostly empty tiles of 16-bit factors keep up with memory, and a fold over them reads its operands only once.
  const std::int64_t least_rows = chain.folds_columns && pieces == 1 ? 2 : least_tensor_side;
  if (schedule::unprofitable(rows < least_rows || columns < least_tensor_side || work < least_tensor_products ||
                                 (features != 0 && features < least_tensor_features && depth < 16),
                             "{}×{} pairs of depth {} are too few for tensor cores", rows, columns, depth)) {
    return std::nullopt;
  }
  const std::int64_t least_side = chain.folds_columns || tiled ? least_chained_side_in_pieces : least_side_in_pieces;
  // Shallower distances, with no product after them, are subtracted in less time than a tile takes to look for near
  // pairs.
  const std::int64_t least_chained_depth = chain.has_differences() && features == 0 ? 20 : 16;
  if (schedule::unprofitable(pieces > 1 && (std::min(rows, columns) < least_side || work < least_products_in_pieces ||
                                            useful_depth < (chain.folds_columns ? least_chained_depth : chunk_depth) ||
                                            family != Family::wgmma),
                             "splitting float32 factors into pieces would cost more than it saves")) {
    return std::nullopt;
  }
  if (features > most_tile_features * most_feature_tiles)
    return decline("{} features would repeat each product too often", features);

  const bool same_depths = std::ranges::all_of(
      chain.scores, [&](const Chain::Score& score) { return score.depth == chain.scores[0].depth; });
  std::optional<Tiling> best;
  double least = 0;
  for (const bool chunked : {false, true}) {
    if (chunked ? features != 0 || !same_depths || start.row_registers != 0
                : !chain.folds_columns || depth > most_resident_depth)
      continue;
    for (std::int64_t parts = 1; parts <= (features != 0 ? most_feature_tiles : 1); ++parts) {
      for (const auto& [strips, width] : {std::pair(1, 256), std::pair(2, 128), std::pair(1, 128), std::pair(1, 64)}) {
        if (chain.folds_columns && (strips != 1 || (width == 256 && !chunked))) continue;
        start.chunked = chunked;
        start.strips = strips;
        start.columns = width;
        start.features = static_cast<int>(round_up(ceil_div(features, parts), 32));
        // A panel that scores and values share must hold all the features.
        if (start.features > most_tile_features || (parts > 1 && round_up(start.features, 64) >= features)) continue;
        std::optional<Tiling> tiling = fit(start, chain, chip, state_bytes);
        const double time = tiling ? estimate(*tiling, chain, chip, state_bytes) : 0;
        if (!tiling || (best && time >= least)) continue;
        best = std::move(tiling);
        least = time;
      }
    }
  }
  if (!best) return decline("its totals or operands do not fit on chip");
  if (best->works >> 31 != 0) return decline("it has too many tiles");
  return best;
}

bool tiles_chain(const Chain& chain, const Chip& chip) {
  const auto takes = [&](std::string_view schedule_name, Family family) {
    return schedule::would_take(schedule_name, [&] {
      const int pieces = format_for(chain, Precision::full).pieces;
      return choose_tiling(chain, chip, family, pieces, record_bytes(chain.formula), false).has_value();
    });
  };
  return takes("wgmma", Family::wgmma) || takes("mma_sync", Family::mma_sync);
}

}  // namespace ricci::backend::cuda
