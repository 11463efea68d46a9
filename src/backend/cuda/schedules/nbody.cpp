// Each output against every member of one set, as in N-body sums and nearest neighbours.
#include "backend/cuda/schedules/reduction.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/unroll.hpp"
#include "schedule/patterns/contraction.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

struct NBody {
  Axes batch_axes, row_axes;
  Exprs term;         // with its inner folds written out
  Exprs own, shared;  // what it reads of an output, and of a member of the set
  Expr guard;         // null, or what must hold for a term to change the state, as in a search for the least few
};

std::optional<NBody> match_nbody(const Problem& problem) {
  const std::uint64_t folded = mask_of(problem.folded);
  std::uint64_t shared_axes = 0;
  for (const schedule::Access& access : problem.accesses) {
    if (access.in_term && (access.axes() & folded) != 0) shared_axes |= access.axes();
  }
  const schedule::Contraction groups = schedule::contraction_of(problem.kernel, schedule::every_axis, shared_axes);
  NBody found{groups.batch, groups.rows, {}, {}, {}, nullptr};
  if (shared_axes == 0) return decline("it reads nothing along the folded axes");
  if (unprofitable(problem.points(found.row_axes) < nbody_threads / 2, "too few outputs share their reads"))
    return std::nullopt;

  found.term = unroll_folds(problem.graph, std::get<Reduce>(problem.kernel.sink).term, longest_inner_fold);
  if (std::ranges::any_of(found.term, [](Expr part) { return part->contains(Op::fold); }))
    return decline("its term has a fold that is too long to write out");
  for (const Expr value : separable_parts(found.term, [&](Expr node) {
         return node->contains(Op::load) && ((node->axes & folded) == 0 || (node->axes & mask_of(found.row_axes)) == 0);
       })) {
    ((value->axes & folded) == 0 ? found.own : found.shared).push_back(value);
  }
  if (found.shared.empty()) return decline("no shared operand can be read ahead of time");
  found.guard = guard_of(problem.graph, std::get<Reduce>(problem.kernel.sink).monoid);
  return found;
}

struct NBodyTuning {
  std::int64_t each, tile, step_unroll, blocks, run, splits;
};

std::optional<NBodyTuning> tune_nbody(const Problem& problem, const NBody& found) {
  const std::int64_t member_bytes = round_up(record_bytes(found.shared), 16), own_bytes = record_bytes(found.own);
  if (member_bytes > most_member_bytes || own_bytes > most_own_bytes)
    return decline("operands of {} and {} bytes are too large to hold", own_bytes, member_bytes);
  const Reduction reduction(problem);
  const std::int64_t batches = problem.points(found.batch_axes), rows = problem.points(found.row_axes);
  const std::int64_t steps = problem.points(problem.folded);
  if (steps == 0) return decline("it has no terms");
  const double term_operations = operations_after_staging(problem.graph, found.term, {found.own, found.shared});
  const double append_operations = found.guard != nullptr ? operation_count({&found.guard, 1}) : reduction.operations;
  const auto operations = static_cast<std::int64_t>(term_operations + append_operations) + 1;
  const std::int64_t tile = power_of_2(steps, std::min<std::int64_t>(nbody_threads, shared_bytes / 2 / member_bytes));
  const std::int64_t tiles = ceil_div(steps, tile);
  // Each part of a split starts with an empty state, which many terms pass a guard for. So it is split only if need be.
  const std::int64_t wanted_threads = found.guard != nullptr ? problem.resident_threads() / nbody_guarded_fill
                                                             : nbody_waves * problem.resident_threads();
  const std::int64_t spare_rows = found.guard != nullptr ? batches * rows / wanted_threads
                                                         : batches * rows * tiles / (problem.resident_threads() / 2);
  const int each = power_of_2(nbody_rows, std::min({nbody_register_bytes / (own_bytes + reduction.state_bytes),
                                                    nbody_operations / operations, spare_rows, rows / nbody_threads}));
  const std::int64_t blocks = batches * ceil_div(rows, std::int64_t{nbody_threads} * each);
  const std::int64_t wanted = std::min(wanted_threads / nbody_threads / blocks, tiles);
  const bool is_small = rows * steps * batches < nbody_least_split_points;
  const std::int64_t run = ceil_div(tiles, reduction.affordable_splits(is_small ? 1 : wanted));
  const int step_unroll = power_of_2(nbody_step_unroll, 2 * nbody_operations / (operations * each));
  return NBodyTuning{each, tile, step_unroll, blocks, run * tile, ceil_div(tiles, run)};
}

LaunchPlan emit_nbody(const Problem& problem, const NBody& found, const NBodyTuning& tuning) {
  const Reduction reduction(problem);
  Generator generator = problem.generator();
  reduction.define(generator, joined({found.batch_axes, found.row_axes}));
  const Staged staged[] = {stage(generator, "Own", "own", found.own),
                           stage(generator, "Shared", "shared", found.shared)};
  const Exprs term = with_staged(problem.graph, found.term, staged);
  const Variable batch = generator.walking("batch", found.batch_axes), row = generator.walking("row", found.row_axes);
  const Variable step = generator.walking("step", problem.folded);
  generator.function(Returns::record("Own"), "read_own", {batch, row}, {found.own});
  generator.function(Returns::record("Shared"), "read_shared", {batch, step}, {found.shared});
  generator.function(Returns::record("State"), "term", {batch, row, step, staged[0].record, staged[1].record}, {term});
  define_guard(generator, problem.graph, reduction.sink);
  generator.constant("threads", nbody_threads);
  generator.constant("each", tuning.each);
  generator.constant("tile", tuning.tile);
  generator.constant("step_unroll", tuning.step_unroll);
  generator.number("rows", problem.points(found.row_axes));
  generator.number("steps", problem.points(problem.folded));
  generator.number("run", tuning.run);
  generator.include("nbody");
  return reduction.launch(generator, {"nbody", nbody_threads}, tuning.blocks, tuning.splits,
                          fmt::format("all pairs, {} outputs in a thread's registers against shared tiles of {}",
                                      tuning.each, tuning.tile));
}

}  // namespace

const Schedule nbody_schedule = make_schedule<match_nbody, tune_nbody, emit_nbody>("nbody");

}  // namespace ricci::backend::cuda
