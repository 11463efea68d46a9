// Each output against every member of one set, as in N-body sums and nearest neighbours.
#include "backend/cuda/schedules/reduction.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/unroll.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

constexpr int sweep_threads = 128;
constexpr int sweep_rows = 8;
constexpr int sweep_register_bytes = 320;
constexpr int sweep_operations = 600;
constexpr int sweep_waves = 4;
// An inner fold this short is written out, so that an output's operands can stay in registers.
constexpr int longest_inner_fold = 64;

}  // namespace

std::optional<Plan> plan_sweep(const Problem& problem) {
  const std::uint64_t folded = mask_of(problem.folded);
  std::uint64_t shared_axes = 0;
  for (const schedule::Access& access : problem.accesses) {
    if (access.in_term && (axes_of(access) & folded) != 0) shared_axes |= axes_of(access);
  }
  const Axes batch_axes = axes_in(problem.kept, shared_axes), row_axes = axes_in(problem.kept, ~shared_axes);
  const std::int64_t rows = problem.points(row_axes), steps = problem.points(problem.folded);
  if (shared_axes == 0 || rows < sweep_threads / 2) return std::nullopt;

  Exprs term = unroll_folds(problem.graph, std::get<Reduce>(problem.kernel.sink).term, longest_inner_fold);
  if (std::any_of(term.begin(), term.end(), [](Expr part) { return part->contains(Op::fold); })) return std::nullopt;
  Exprs own, shared;
  for (const Expr value : separable_parts(term, [&](Expr node) {
         return node->contains(Op::load) && ((node->axes & folded) == 0 || (node->axes & mask_of(row_axes)) == 0);
       })) {
    ((value->axes & folded) == 0 ? own : shared).push_back(value);
  }
  const std::int64_t shared_size = round_up(record_bytes(shared), 16);
  if (shared.empty() || shared_size > 1024 || record_bytes(own) > 640) return std::nullopt;

  Reduction reduction(problem, joined({batch_axes, row_axes}));
  Generator& generator = reduction.generator;
  const Staged staged[] = {stage(generator, "Own", "own", own), stage(generator, "Shared", "shared", shared)};
  term = with_staged(problem.graph, term, staged);
  const Variable batch = generator.walking("batch", batch_axes), row = generator.walking("row", row_axes);
  const Variable step = generator.walking("step", problem.folded);
  generator.function("Own", "read_own", {batch, row}, {own});
  generator.function("Shared", "read_shared", {batch, step}, {shared});
  generator.function("State", "term", {batch, row, step, staged[0].record, staged[1].record}, {term});

  const auto operations = static_cast<std::int64_t>(schedule::operation_count(term) + reduction.operations) + 1;
  const std::int64_t tile = power_of_2(steps, std::min<std::int64_t>(sweep_threads, shared_bytes / 2 / shared_size));
  const std::int64_t tiles = ceil_div(steps, tile), batches = problem.points(batch_axes);
  const std::int64_t spare_rows = batches * rows * tiles / (problem.resident_threads() / 2);
  const int each = power_of_2(sweep_rows, std::min({sweep_register_bytes / (record_bytes(own) + reduction.state_bytes),
                                                    sweep_operations / operations, spare_rows, rows / sweep_threads}));
  const std::int64_t blocks = batches * ceil_div(rows, std::int64_t{sweep_threads} * each);
  const std::int64_t wanted = std::min(sweep_waves * problem.resident_threads() / sweep_threads / blocks, tiles);
  const std::int64_t run = ceil_div(tiles, reduction.affordable_splits(rows * steps * batches >> 20 == 0 ? 1 : wanted));
  generator.constant("threads", sweep_threads);
  generator.constant("each", each);
  generator.constant("tile", tile);
  generator.constant("step_unroll", power_of_2(8, 2 * sweep_operations / (operations * each)));
  generator.number("rows", rows);
  generator.number("steps", steps);
  generator.number("run", run * tile);
  return reduction.finish(
      {"sweep", sweep_threads}, blocks, ceil_div(tiles, run),
      fmt::format("all pairs, {} outputs in a thread's registers against shared tiles of {}", each, tile));
}

}  // namespace ricci::backend::cuda
