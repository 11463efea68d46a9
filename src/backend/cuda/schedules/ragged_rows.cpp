// Ragged folds, with up to a warp to each row. Some lanes lie along the row, and the others along the features beside
// it: a dense axis of the result, and the dense sums inside a term.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "backend/cuda/schedules/lane_folds.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

// The folds in arms that some lanes may take and others not, as told by their conditions.
std::unordered_set<Expr> divergent_folds(ExprSpan roots, FunctionRef<bool(Expr)> diverges) {
  Exprs arms;
  for (const Expr node : postorder(roots, holds_fold)) {
    const bool branches = node->op == Op::if_ && diverges(node->operands[0]);
    if (branches || node->op == Op::while_) arms.insert(arms.end(), node->operands.begin() + 1, node->operands.end());
    if (node->op == Op::fold && std::ranges::any_of(node->extents(), diverges)) arms.push_back(node->operands[0]);
  }
  const Exprs inside = postorder(arms, holds_fold);
  return {inside.begin(), inside.end()};
}

// The most bytes in an element that a load in `roots` steps to from the last, along this index; 0 if none does.
std::int64_t unit_step_bytes(ExprSpan roots, unsigned level, std::size_t position) {
  std::int64_t bytes = 0;
  for (const Expr node : postorder(roots, [&](Expr part) { return part->uses_level(level); })) {
    if (node->op == Op::load && linear_form(node->subscripts()[0]).coefficient(level, position) == 1)
      bytes = std::max(bytes, size_of(node->type));
  }
  return bytes;
}

struct RaggedRows {
  Exprs folds, dense_folds;
  /// Dense folds that only some of a row's terms reach.
  std::unordered_set<Expr> conditional;
  std::optional<std::size_t> features;
};

std::optional<RaggedRows> match_ragged_rows(const Problem& problem) {
  const Exprs all = roots(std::as_const(problem.kernel)), nodes = postorder(all, holds_fold);
  if (std::ranges::none_of(nodes, is_ragged)) return decline("it has no ragged fold");
  if (effects_of(problem.kernel) != nullptr) return decline("it stores or updates atomically as it goes");
  RaggedRows found{{}, {}, divergent_folds(all, [](Expr value) { return value->free_levels > 1; }), {}};
  for (const Expr node : nodes) {
    if (is_ragged(node) && stands_alone(node) && !found.conditional.contains(node)) found.folds.push_back(node);
  }
  if (found.folds.empty()) return decline("its ragged folds lie inside other loops");

  std::uint64_t rows = 0;
  for (const Expr node : nodes) rows |= is_ragged(node) ? node->extents()[0]->axes : 0;
  for (const std::size_t axis : axes_in(problem.kept, ~rows)) {
    const auto uses_axis = [&](Expr value) { return (value->axes >> axis & 1U) != 0; };
    if (unit_step_bytes(found.folds, 0, axis) != 0 && divergent_folds(all, uses_axis).empty()) found.features = axis;
  }
  const std::uint64_t features = found.features ? std::uint64_t{1} << *found.features : 0;
  for (const Expr node : postorder(found.folds, holds_fold)) {
    if (node->op == Op::fold && node->extents().size() == 1 && has_fixed_extents(node) && node->traits.commutative &&
        (node->axes & features) == 0 && !holds_fold(node->operands[0]) &&
        unit_step_bytes(node->operands.first(1), node->level, 0) != 0)
      found.dense_folds.push_back(node);
  }
  return found;
}

int width_for(Expr dense_fold) {
  return pack_width(dense_fold->extents()[0]->integer(),
                    unit_step_bytes(dense_fold->operands.first(1), dense_fold->level, 0));
}

struct RaggedTuning {
  int lanes_along, lanes_across, unroll;
  /// A lane takes `packs` of `width` features, and a row's features are cut into `chunks` for as many groups.
  int width = 1;
  std::int64_t packs = 1, chunks = 1;
  /// Zero leaves the registers to the compiler.
  int resident_blocks = 0;
};

RaggedTuning tune_ragged_rows(const Problem& problem, const RaggedRows& found) {
  const int warp = problem.chip.warp_size;
  RaggedTuning tuning{1, 1, 1};
  if (found.features) {
    const std::int64_t extent = problem.kernel.domain[*found.features];
    tuning.width = pack_width(extent, unit_step_bytes(found.folds, 0, *found.features));
    tuning.lanes_across = power_of_2(extent / tuning.width, warp);
    tuning.packs = std::min(ceil_div(extent / tuning.width, tuning.lanes_across), ragged_most_packs);
    tuning.chunks = ceil_div(extent / tuning.width, tuning.lanes_across * tuning.packs);
  } else {
    for (const Expr fold : found.dense_folds)
      tuning.lanes_across =
          std::max(tuning.lanes_across, power_of_2(fold->extents()[0]->integer() / width_for(fold), warp));
  }
  double trips = 1, operations = 1;
  for (const Expr fold : found.folds) {
    trips = std::max(trips, typical_trips(fold, problem.kernel.domain));
    operations = std::max(operations, static_cast<double>(postorder(fold->operands).size()));
  }
  const int most_unroll =
      power_of_2(ragged_unroll / tuning.packs, static_cast<std::int64_t>(ragged_most_nodes / operations));
  const auto terms = static_cast<std::int64_t>(trips);
  // Rows that are too few to fill the GPU take whole warps, however short they seem.
  const bool is_idle = problem.points(problem.kept) * warp <= problem.resident_threads();
  const bool is_short = !is_idle && trips < ragged_long_row;
  // A warp waits for the longest of its rows, but each further group in a row is one more total to join.
  const int most_along =
      std::min(warp / tuning.lanes_across, is_short ? std::max(ragged_short_lanes / tuning.lanes_across, 2) : warp);
  tuning.lanes_along = power_of_2(is_idle ? warp : terms / 2, most_along);
  tuning.unroll = power_of_2(terms / tuning.lanes_along, most_unroll);
  // A second fold joins the pieces of a long row.
  if (!is_short || tuning.packs > 1 || found.folds.size() > 2) return tuning;
  const bool is_light =
      operations <= ragged_light_nodes && found.dense_folds.empty() && !found.folds.back()->traits.stabilised;
  if (is_light) tuning.unroll = std::min(tuning.unroll, ragged_light_unroll);
  tuning.resident_blocks = (is_light ? problem.chip.threads_per_multiprocessor : ragged_heavy_threads) / ragged_threads;
  return tuning;
}

LaunchPlan emit_ragged_rows(const Problem& problem, const RaggedRows& found, const RaggedTuning& tuning) {
  Graph& graph = problem.graph;
  const int lanes = tuning.lanes_along * tuning.lanes_across;
  const Axes rows = axes_in(problem.kept, found.features ? ~(std::uint64_t{1} << *found.features) : ~std::uint64_t{0});
  const std::int64_t groups = problem.points(rows) * tuning.chunks;
  Generator generator = problem.generator();
  const Variable group = generator.coordinate("group", groups),
                 lane = generator.coordinate("lane_in_warp", problem.chip.warp_size);
  generator.walk(rows, graph.prim(Prim::div, {group.value(), graph.size(tuning.chunks)}));
  const LaneGroup along{tuning.lanes_along, tuning.lanes_across, lane.value(), lanes};
  const LaneGroup across{tuning.lanes_across, 1, lane.value(), lanes};

  // The features' axis comes to count a lane's own.
  const std::int64_t copies = tuning.packs * tuning.width;
  const Expr copy = found.features ? graph.index(0, *found.features, copies) : nullptr;
  Expr feature = nullptr, is_stored = graph.eq(along.lane(graph), graph.integer(0));
  if (found.features) {
    const Expr width = graph.integer(tuning.width),
               chunk = graph.prim(Prim::rem, {group.value(), graph.size(tuning.chunks)});
    const Expr round = graph.add(graph.mul(chunk, graph.integer(tuning.packs)), graph.prim(Prim::div, {copy, width}));
    const Expr pack = graph.add(graph.mul(round, graph.integer(tuning.lanes_across)), across.lane(graph));
    const Expr last = graph.size(problem.kernel.domain[*found.features] / tuning.width - 1);
    feature = graph.add(graph.mul(graph.prim(Prim::min, {pack, last}), width), graph.prim(Prim::rem, {copy, width}));
    is_stored = graph.both(is_stored, graph.le(pack, last));
  }

  Kernel kernel = problem.kernel;
  rewrite(graph, kernel, [&](Expr node, ExprSpan operands) -> Expr {
    if (node->op == Op::index && node->level == 0 && node->position == found.features) return feature;
    if (tuning.lanes_across > 1 && std::ranges::count(found.dense_folds, node) != 0) {
      LaneGroup own = across;
      own.converged = found.conditional.contains(node) ? across.count : lanes;
      return share_fixed_fold(graph, graph.rebuild(node, operands), own, width_for(node));
    }
    if (node->op == Op::if_ && found.features) return branch_side_by_side(graph, graph.rebuild(node, operands), copy);
    if (std::ranges::count(found.folds, node) == 0) return nullptr;
    const auto share = [&](Expr fold) {
      if (fold->op != Op::fold) return fold;
      const int unroll = power_of_2(tuning.unroll, ragged_most_words / std::ssize(fold->parts));
      return share_ragged_fold(graph, fold, fold->traits.commutative ? along : LaneGroup{1, 1, lane.value(), lanes},
                               unroll);
    };
    const Expr fold = graph.rebuild(node, operands);
    return found.features && fold->op == Op::fold ? fold_side_by_side(graph, fold, copy, share) : share(fold);
  });
  for (Assignment& one : *assignments(kernel))
    one.mask = one.mask != nullptr ? graph.both(is_stored, one.mask) : is_stored;

  Kernel whole{{}, Write()};
  for (std::int64_t k = 0; k < copies; ++k) {
    Kernel own = kernel;
    Exprs indices(problem.kernel.domain.size());
    if (found.features) indices[*found.features] = graph.integer(k);
    substitute_indices(graph, own, indices);
    std::ranges::copy(*assignments(own), std::back_inserter(*assignments(whole)));
  }
  // Only stores that follow one another are joined into packs.
  std::ranges::stable_sort(*assignments(whole), {}, [](const Assignment& one) { return one.buffer->slot; });
  replace_roots(whole, [&](ExprSpan old) { return with_aligned_offsets(graph, old); });

  generator.constant("threads", ragged_threads);
  generator.constant("lanes", lanes);
  generator.run_time_number("groups", groups);
  generator.function(Returns::nothing(), "run_row", {group, lane}, {.assignments = *assignments(whole)});
  if (tuning.lanes_across > 1 || copies > 1) generator.declare_alignment();
  generator.include("ragged_rows");
  generator.launch({"ragged_rows", ragged_threads, tuning.resident_blocks}, ceil_div(groups, ragged_threads / lanes));
  return generator.finish(
      fmt::format("ragged rows, with {} threads along each and {} across its features, {} terms at a time",
                  tuning.lanes_along, tuning.lanes_across, tuning.unroll));
}

}  // namespace

const Schedule ragged_rows_schedule =
    make_schedule<match_ragged_rows, tune_ragged_rows, emit_ragged_rows>("ragged_rows");

}  // namespace ricci::backend::cuda
