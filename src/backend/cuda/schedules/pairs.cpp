// All pairs of rows and columns, with any monoid and term: shared tiles and a register tile.
#include <array>

#include "backend/cuda/schedules/reduction.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/contraction.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::Access;

struct Side {
  const Access* access = nullptr;  // the read that decides in which order a tile is loaded
  Axes axes{};
  Exprs values{};
  int each = 4;  // lines in a thread's registers
  int threads = 1;
  int lines() const { return each * threads; }
};

struct Pairs {
  Side rows, columns;
  Axes batch{};
  int batches = 1, steps = 1;  // in a block's tile
  int step_unroll = 1;
  int threads() const { return batches * rows.threads * columns.threads; }
};

// How far an access moves for a step through a group of axes.
std::int64_t stride_in(const Access& access, const Axes& axes) {
  const std::int64_t stride = axes.empty() ? 0 : std::abs(access.strides[axes.back()]);
  return stride != 0 ? stride : std::numeric_limits<std::int64_t>::max();
}

bool is_contiguous_in_batch(const Problem& problem, const Pairs& pairs, const Side& side) {
  const std::int64_t stride = stride_in(*side.access, pairs.batch);
  return stride < stride_in(*side.access, side.axes) && stride < stride_in(*side.access, problem.folded);
}

void choose_threads(const Problem& problem, Pairs& pairs) {
  const std::int64_t batches = problem.points(pairs.batch);
  const bool interleaved =
      is_contiguous_in_batch(problem, pairs, pairs.rows) || is_contiguous_in_batch(problem, pairs, pairs.columns);
  const std::int64_t most = interleaved ? 2 * block_threads / pairs_batch : block_threads;
  const std::int64_t tall = ceil_div(problem.points(pairs.rows.axes), pairs.rows.each);
  const std::int64_t wide = ceil_div(problem.points(pairs.columns.axes), pairs.columns.each);
  const std::int64_t side = interleaved ? pair_side_threads / 2 : pair_side_threads;
  const std::int64_t down = std::min({tall, most / std::min(wide, side), 8 * side});
  pairs.rows.threads = static_cast<int>(down);
  pairs.columns.threads = static_cast<int>(std::min({wide, most / down, 8 * side}));
  const std::int64_t wanted = interleaved ? pairs_batch : 1;
  const std::int64_t room = block_threads / (pairs.rows.threads * pairs.columns.threads);
  pairs.batches = static_cast<int>(std::min(batches, std::max(wanted, room)));
}

std::int64_t count_blocks(const Problem& problem, const Pairs& pairs) {
  return ceil_div(problem.points(pairs.batch), pairs.batches) *
         ceil_div(problem.points(pairs.rows.axes), pairs.rows.lines()) *
         ceil_div(problem.points(pairs.columns.axes), pairs.columns.lines());
}

// The largest register tile that the state, the term's length and the number of blocks allow.
std::optional<Pairs> choose_tile(const Problem& problem, Pairs pairs) {
  const auto& reduce = std::get<Reduce>(problem.kernel.sink);
  const std::int64_t state_bytes = record_bytes(reduce.term);
  const std::int64_t value_bytes = std::max(record_bytes(pairs.rows.values), record_bytes(pairs.columns.values));
  const double operations =
      operations_after_staging(problem.graph, reduce.term, {pairs.rows.values, pairs.columns.values}) +
      schedule::operation_count({&reduce.monoid.append, 1});
  if (state_bytes > most_pair_state_bytes || value_bytes > most_pair_value_bytes)
    return decline("states of {} bytes and operands of {} are too large for a register tile", state_bytes, value_bytes);
  if (operations > most_pair_operations) return decline("its term has more than {} operations", most_pair_operations);
  const std::int64_t widest = std::max(state_bytes, value_bytes);
  const bool roomy = widest <= roomy_pair_bytes && operations <= roomy_pair_operations;
  if (roomy && problem.points(pairs.rows.axes) > short_pair_side) pairs.rows.each = 8;
  if (roomy && problem.points(pairs.columns.axes) > short_pair_side && widest <= roomy_pair_bytes / 2)
    pairs.columns.each = 8;
  choose_threads(problem, pairs);
  const bool thin = pairs.rows.threads < pair_side_threads || pairs.columns.threads < pair_side_threads;
  if (thin || count_blocks(problem, pairs) < problem.chip.multiprocessors) {
    pairs.rows.each = pairs.columns.each = 4;
    choose_threads(problem, pairs);
  }
  if (pairs.threads() < problem.chip.warp_size) return decline("its outputs are too few to fill a warp");

  const auto plane = [&](const Side& side) { return (pairs.batches * side.lines() + 4) * record_bytes(side.values); };
  const std::int64_t step_bytes = plane(pairs.rows) + plane(pairs.columns), depth = problem.points(problem.folded);
  const std::int64_t loads = pairs.rows.each == 8 ? pairs_loads : pairs_batched_loads;
  const std::int64_t steps =
      std::min({std::max<std::int64_t>(ceil_div(4 * loads * pairs.threads(), step_bytes), least_pair_steps),
                shared_bytes / 2 / step_bytes, depth});
  if (steps == 0 || pairs.threads() * (pairs.columns.each + 1) * state_bytes > shared_bytes)
    return decline("its tiles do not fit in shared memory");
  pairs.steps =
      static_cast<int>(depth > short_pair_fold ? power_of_2(steps, steps) : ceil_div(depth, ceil_div(depth, steps)));
  const double step_operations = operations * pairs.rows.each * pairs.columns.each;
  pairs.step_unroll = power_of_2(pairs.steps, pairs_unrolled_operations / std::max(step_operations, 1.0));
  return pairs;
}

// Declares a Box whose points are numbered with the dimension of the least stride fastest.
void declare_box(Generator& generator, std::string_view name, std::array<int, 3> extents,
                 std::array<std::int64_t, 3> strides) {
  std::array<int, 3> periods = {1, 1, 1};
  for (std::size_t k = 0; k < 3; ++k) {
    for (std::size_t other = 0; other < 3; ++other) {
      if (std::pair(strides[other], k) < std::pair(strides[k], other)) periods[k] *= extents[other];
    }
  }
  generator.declare(fmt::format("using {} = Box<{}, {}, {}, {}, {}, {}>;\n", name, extents[0], extents[1], extents[2],
                                periods[0], periods[1], periods[2]));
}

void declare_boxes(Generator& generator, const Problem& problem, const Pairs& pairs) {
  generator.declare("template <int, int, int, int, int, int>\nstruct Box;\n");
  for (const auto& [name, side] : {std::pair("RowBox", &pairs.rows), std::pair("ColumnBox", &pairs.columns)}) {
    const Access& access = *side->access;
    declare_box(generator, name, {pairs.batches, side->lines(), pairs.steps},
                {stride_in(access, pairs.batch), stride_in(access, side->axes), stride_in(access, problem.folded)});
  }
  const bool batch_last = !pairs.batch.empty() && pairs.batch.back() == problem.kept.back();
  declare_box(generator, "OutputBox", {pairs.batches, pairs.rows.threads, pairs.columns.lines()},
              {batch_last ? 0 : 3, 2, 1});
}

// An operand may be a formula of arrays that each lack one of its axes, as exp(-|x[i] - y[j]|) is beside b[j,e].
std::optional<schedule::ContractedReads> find_formula_and_read(const Problem& problem) {
  const std::uint64_t kept = mask_of(problem.kept), folded = mask_of(problem.folded);
  for (const Access& read : problem.accesses) {
    if (!read.in_term || (read.axes() & folded) == 0) continue;
    for (const std::size_t feature : axes_in(problem.kept, read.axes())) {
      if (problem.kernel.domain[feature] < least_uses_of_formula) continue;
      const Exprs formulas = separable_parts(std::get<Reduce>(problem.kernel.sink).term, [&](Expr node) {
        return (node->axes >> feature & 1U) == 0 && (node->axes & folded) != 0 &&
               (node->axes & kept & ~read.axes()) != 0;
      });
      if (formulas.empty()) continue;
      const schedule::Contraction groups = schedule::contraction_of(problem.kernel, formulas[0]->axes, read.axes());
      const auto of_rows = std::ranges::find_if(problem.accesses, [&](const Access& access) {
        return access.in_term && (access.axes() & mask_of(groups.rows)) != 0;
      });
      if (of_rows == problem.accesses.end()) continue;
      if (groups.rows.back() < groups.columns.back()) return {{groups, &*of_rows, &read}};
      return {{schedule::contraction_of(problem.kernel, read.axes(), formulas[0]->axes), &read, &*of_rows}};
    }
  }
  return std::nullopt;
}

// Finds the two sides, and the values that each stages.
std::optional<Pairs> match_pairs(const Problem& problem) {
  std::optional<schedule::ContractedReads> reads = schedule::find_contraction(problem.kernel, problem.accesses);
  if (!reads) reads = find_formula_and_read(problem);
  if (!reads) return decline("no two operands each lack an axis that the other has");
  Pairs pairs{{reads->row_operand, reads->rows}, {reads->column_operand, reads->columns}, reads->batch};
  const std::uint64_t row_axes = mask_of(pairs.rows.axes), column_axes = mask_of(pairs.columns.axes);
  const auto on_one_side = [&](Expr node) {
    const bool lacks_a_side = (node->axes & row_axes) == 0 || (node->axes & column_axes) == 0;
    return lacks_a_side && node->contains(Op::load) && (node->axes & mask_of(problem.folded)) != 0;
  };
  for (const Expr value : separable_parts(std::get<Reduce>(problem.kernel.sink).term, on_one_side)) {
    ((value->axes & column_axes) == 0 ? pairs.rows : pairs.columns).values.push_back(value);
  }
  if (pairs.rows.values.empty() || pairs.columns.values.empty())
    return decline("an operand cannot be read ahead of time");
  return pairs;
}

// Defines what kernels/pair_tiles.cuh needs, and gives the coordinates of a pair.
Variables define_pair_tiles(Generator& generator, const Problem& problem, const Pairs& pairs, std::string_view state) {
  const auto& reduce = std::get<Reduce>(problem.kernel.sink);
  const Staged staged[] = {stage(generator, "RowValues", "of_row", pairs.rows.values),
                           stage(generator, "ColumnValues", "of_column", pairs.columns.values)};
  const Exprs term = with_staged(problem.graph, reduce.term, staged);

  const Variable batch = generator.walking("batch", pairs.batch), row = generator.walking("row", pairs.rows.axes);
  const Variable column = generator.walking("column", pairs.columns.axes);
  const Variable step = generator.walking("step", problem.folded);
  generator.function(Returns::record("RowValues"), "read_row", {batch, row, step}, {pairs.rows.values});
  generator.function(Returns::record("ColumnValues"), "read_column", {batch, column, step}, {pairs.columns.values});
  generator.function(Returns::record(state), "term", {batch, row, column, step, staged[0].record, staged[1].record},
                     {term});
  generator.function(Returns::record(state), "no_terms", {}, {problem.graph.parts(reduce.monoid.identity)});
  generator.declare(fmt::format("using PairState = {};\n", state));
  declare_boxes(generator, problem, pairs);
  generator.constant("threads", pairs.threads());
  generator.constant("row_threads", pairs.rows.threads);
  generator.constant("column_threads", pairs.columns.threads);
  generator.constant("step_unroll", pairs.step_unroll);

  generator.number("batches", problem.points(pairs.batch));
  generator.number("rows", problem.points(pairs.rows.axes));
  generator.number("columns", problem.points(pairs.columns.axes));
  generator.number("steps", problem.points(problem.folded));
  return Variables{batch, row, column};
}

std::string describe(const Pairs& pairs) {
  return fmt::format("all pairs in shared tiles of {}×{}×{}, {} deep, and register tiles of {}×{}", pairs.batches,
                     pairs.rows.lines(), pairs.columns.lines(), pairs.steps, pairs.rows.each, pairs.columns.each);
}

struct PairsTuning {
  Pairs pairs;
  std::int64_t blocks, run, splits;
  int residents = 0;
};

std::optional<PairsTuning> tune_pairs(const Problem& problem, const Pairs& found) {
  std::optional<Pairs> pairs = choose_tile(problem, found);
  if (!pairs) return std::nullopt;
  const Reduction reduction(problem);
  const std::int64_t blocks = count_blocks(problem, *pairs);
  const std::int64_t chunks = ceil_div(problem.points(problem.folded), pairs->steps);
  const std::int64_t wanted =
      std::min(pairs_residents * std::int64_t{problem.chip.multiprocessors} / blocks, chunks / least_tiles_for_split);
  const std::int64_t run = ceil_div(chunks, reduction.affordable_splits(wanted));
  const bool is_light = reduction.state_bytes * pairs->threads() <= resident_pair_state_bytes * block_threads;
  return PairsTuning{*pairs, blocks, run * pairs->steps, ceil_div(chunks, run), is_light ? pairs_residents : 0};
}

LaunchPlan emit_pairs(const Problem& problem, const Pairs& /*found*/, const PairsTuning& tuning) {
  const auto& [pairs, blocks, run, splits, residents] = tuning;
  const Reduction reduction(problem);
  Generator generator = problem.generator();
  reduction.define(generator, joined({pairs.batch, pairs.rows.axes, pairs.columns.axes}));
  define_pair_tiles(generator, problem, pairs, "State");
  generator.number("run", run);
  generator.include("pairs");
  return reduction.launch(generator, {"pairs", pairs.threads(), residents}, blocks, splits, describe(pairs));
}

struct FoldedPairs {
  Expr fold;
  /// The fold as a Reduce of its own, whose columns are what the outer one folds.
  std::shared_ptr<const Problem> inner;
  Pairs pairs;
};

std::optional<FoldedPairs> match_folded_pairs(const Problem& problem) {
  Graph& graph = problem.graph;
  const auto& reduce = std::get<Reduce>(problem.kernel.sink);
  const Exprs sums =
      separable_parts(reduce.term, [](Expr node) { return node->op == Op::get && node->operands[0]->op == Op::fold; });
  if (sums.empty()) return decline("its term has no fold");
  if (!reduce.monoid.traits.commutative) return decline("its terms must stay in order");
  const Expr fold = sums[0]->operands[0], extent = fold->extents()[0];
  if (fold->extents().size() != 1 || !extent->is_constant() || extent->integer() < least_tiled_fold)
    return decline("its term's fold is not over one long axis of fixed extent");

  std::vector<std::int64_t> domain = problem.kernel.domain;
  const Expr step = graph.cast(graph.index(0, domain.size(), extent->integer()), extent->type);
  domain.push_back(extent->integer());
  const Exprs inner_term = substitute(graph, fold->operands[0]->operands, {fold->level, {step}});
  auto inner = std::make_shared<const Problem>(problem, Kernel{domain, Reduce{1, monoid_of(fold), inner_term, {}}});
  std::optional<Pairs> pairs = match_pairs(*inner);
  if (!pairs) return std::nullopt;
  if (pairs->columns.axes != problem.folded) return decline("it does not fold one side of the pairs");
  return FoldedPairs{fold, std::move(inner), *pairs};
}

std::optional<PairsTuning> tune_folded_pairs(const Problem& problem, const FoldedPairs& found) {
  std::optional<Pairs> pairs = choose_tile(*found.inner, found.pairs);
  if (!pairs) return std::nullopt;
  const Reduction reduction(problem);
  if (pairs->threads() * pairs->rows.each * reduction.state_bytes > shared_bytes)
    return decline("its rows' states do not fit in shared memory");
  const std::int64_t tiles = ceil_div(problem.points(problem.folded), pairs->columns.lines());
  const std::int64_t blocks = count_blocks(*found.inner, *pairs) / tiles;
  const std::int64_t wanted =
      std::min(folded_pairs_blocks * std::int64_t{problem.chip.multiprocessors} / blocks, tiles);
  const std::int64_t run = ceil_div(tiles, reduction.affordable_splits(wanted));
  return PairsTuning{*pairs, blocks, run * pairs->columns.lines(), ceil_div(tiles, run)};
}

LaunchPlan emit_folded_pairs(const Problem& problem, const FoldedPairs& found, const PairsTuning& tuning) {
  const auto& [pairs, blocks, run, splits, residents] = tuning;
  Graph& graph = problem.graph;
  const Reduction reduction(problem);
  Generator generator = found.inner->generator();
  reduction.define(generator, joined({pairs.batch, pairs.rows.axes}));
  define_monoid(generator, graph, monoid_of(found.fold), "Inner", {{"const Inner&", {}}});
  Variables parameters = define_pair_tiles(generator, *found.inner, pairs, "Inner");
  const Staged totals = stage(generator, "Inner", "inner", graph.parts(found.fold));
  parameters.push_back(totals.record);
  generator.function(Returns::record("State"), "outer_term", parameters,
                     {with_staged(graph, reduction.sink.term, {&totals, 1})});
  generator.number("run", run);
  generator.include("folded_pairs");
  return reduction.launch(generator, {"folded_pairs", pairs.threads(), residents}, blocks, splits,
                          describe(pairs) + ", folded along each row");
}

}  // namespace

const Schedule pairs_schedule = make_schedule<match_pairs, tune_pairs, emit_pairs>("pairs");
const Schedule folded_pairs_schedule =
    make_schedule<match_folded_pairs, tune_folded_pairs, emit_folded_pairs>("folded_pairs");

}  // namespace ricci::backend::cuda
