// Reductions along short rows that subscripts from memory pick, as in the scores of a graph's edges. Were each output
// left to its own few threads, they would all wait for its subscripts, and all but one would idle while it is finished.
#include "backend/cuda/schedules/lane_folds.hpp"
#include "backend/cuda/schedules/reduction.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

struct GatheredRows {
  Exprs picks;
  std::int64_t element_bytes;
};

std::optional<GatheredRows> match_gathered_rows(const Problem& problem) {
  const auto& sink = std::get<Reduce>(problem.kernel.sink);
  if (problem.folded.size() != 1 || problem.kept.empty()) return decline("it folds no single axis for many outputs");
  if (!sink.monoid.traits.commutative || (sink.monoid.combine->axes | sink.monoid.identity->axes) != 0)
    return decline("its terms must stay in order, or its reducer differs between outputs");
  const std::size_t axis = problem.folded[0];
  std::int64_t bytes = 0;
  for (const schedule::Access& access : problem.accesses) {
    if (!access.in_term || !access.uses(axis)) continue;
    if (access.strides[axis] != 1 || (access.irregular >> axis & 1U) != 0) return decline("a row is not contiguous");
    if (access.node->subscripts()[0]->contains(Op::load)) bytes = std::max(bytes, size_of(access.buffer->type));
  }
  if (bytes == 0) return decline("no subscript from memory picks a row");
  const Exprs picks = separable_parts(sink.term, [&](Expr node) {
    return node->contains(Op::load) && !is_linear(node) && node->axes != 0 && (node->axes >> axis & 1U) == 0;
  });
  if (picks.empty() || picks.size() > gathered_most_picks || std::ranges::any_of(sink.term, holds_fold))
    return decline("an output's terms share too much, or have folds of their own");
  return GatheredRows{picks, bytes};
}

struct GatheredTuning {
  int lanes, width, unroll;
};

std::optional<GatheredTuning> tune_gathered_rows(const Problem& problem, const GatheredRows& found) {
  const std::int64_t length = problem.points(problem.folded);
  if (unprofitable(length < gathered_shortest_row || length > gathered_longest_row,
                   "its rows are not of {} to {} terms", gathered_shortest_row, gathered_longest_row) ||
      unprofitable(2 * problem.points(problem.kept) < problem.resident_threads(), "its outputs would not fill the GPU"))
    return std::nullopt;
  const int width = pack_width(length, found.element_bytes), lanes = power_of_2(length / width, gathered_lanes);
  const std::int64_t rounds = ceil_div(length / width, lanes);
  return GatheredTuning{lanes, width, power_of_2(gathered_packs_in_flight / rounds, lanes)};
}

LaunchPlan emit_gathered_rows(const Problem& problem, const GatheredRows& found, const GatheredTuning& tuning) {
  Graph& graph = problem.graph;
  const Reduction reduction(problem);
  Generator generator = problem.generator();
  reduction.define(generator, problem.kept);
  const Variable output = generator.walking("output", problem.kept),
                 lane = generator.coordinate("lane_in_warp", problem.chip.warp_size);

  // A subscript travels in one word where it can.
  Exprs words;
  for (const Expr pick : found.picks)
    words.push_back(
        pick->type == Type::int64 && pick->range.within(INT32_MIN, INT32_MAX) ? graph.cast(pick, Type::int32) : pick);
  const Variable picks = generator.record("Picks", "picks", types_of(words));
  generator.function(Returns::record("Picks"), "pick", {output}, {words});
  Staged staged{found.picks, picks};
  for (std::size_t k = 0; k < words.size(); ++k)
    staged.record.parts[k] = graph.cast(picks.parts[k], found.picks[k]->type);

  const Expr length = graph.size(problem.points(problem.folded));
  Exprs images(problem.kernel.domain.size());
  images.back() = graph.index(1, 0, length->integer());
  const Exprs term = substitute(graph, with_staged(graph, reduction.sink.term, {&staged, 1}), {0, images});
  const Expr fold = graph.fold(at_level(graph, reduction.sink.monoid, 1), {&length, 1}, term);
  const LaneGroup lanes{tuning.lanes, 1, lane.value(), problem.chip.warp_size};
  const Expr total = fold->op == Op::fold ? share_fixed_fold(graph, fold, lanes, tuning.width) : fold;
  generator.function(Returns::record("State"), "fold_row", {output, lane, picks},
                     {with_aligned_offsets(graph, graph.parts(total))});

  generator.constant("threads", block_threads);
  generator.constant("lanes", tuning.lanes);
  generator.constant("unroll", tuning.unroll);
  generator.declare_alignment();
  generator.include("gathered_rows");
  generator.launch({"gathered_rows", block_threads}, ceil_div(reduction.outputs, block_threads));
  return generator.finish(
      fmt::format("gathered rows, with {} threads along each, {} rows at a time", tuning.lanes, tuning.unroll));
}

}  // namespace

const Schedule gathered_rows_schedule =
    make_schedule<match_gathered_rows, tune_gathered_rows, emit_gathered_rows>("gathered_rows");

}  // namespace ricci::backend::cuda
