// Scans, and Select, which is a scan of counts.
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "ir/linear_steps.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

// The slots of kernels/look_back.cuh. A lone tile has nothing to look back at.
void define_look_back(Generator& generator, const Streams& streams, std::int64_t rows, std::int64_t tiles, int ahead,
                      std::int64_t state_bytes) {
  generator.number("tiles", tiles);
  generator.constant("ahead", ahead);
  streams.define_prefetch(generator);
  if (tiles > 1) generator.scratch(rows * (tiles + tiles / 16) * 2 * round_up(state_bytes, 4), true);
}

Streams::Work match_scan(const Problem& problem) {
  const auto& scan = std::get<Scan>(problem.kernel.sink);
  return {.packed_axes = problem.folded,
          .row_axes = problem.kept,
          .values = scan.term,
          .assignments = scan.assignments,
          .extra_operations = scan_appends * schedule::operation_count({&scan.monoid.append, 1}),
          .any_alignment = scans_steps(problem.kernel)};
}

struct ScanTuning {
  Streams streams;
  int lanes, unroll;
  /// Each thread takes neighbouring packs.
  bool blocked;
  int residents = 0;
  /// For one pass with look-back: the tiles in a row, or else 0, and how many tiles ahead each prefetches.
  std::int64_t tiles = 0;
  int ahead = 0;
  /// Otherwise each row is `splits` runs of this many packs.
  std::int64_t run = 0, splits = 1;
  /// Whether the runs' carries are found first, as they may be for one run too.
  bool split = false;
};

// The code for a recurrence is chosen as if its rows were long, so that it serves any number of steps.
ScanTuning tune_scan(const Problem& problem, Streams::Work work) {
  const std::int64_t rows = problem.points(problem.kept), resident = problem.resident_threads();
  const std::int64_t state_bytes = record_bytes(std::get<Scan>(problem.kernel.sink).monoid.identity->operands);
  const bool along = runs_along_folded(problem), any_length = scans_steps(problem.kernel);
  if (!along) work.widest = 1;
  const Streams streams(problem, work);
  const int scale = along && !any_length && streams.packs >= long_scan ? 2 : 1, warp = problem.chip.warp_size;
  const int packs = rows > 1 && streams.width == 1 ? scan_single_packs : scan_packs;
  int unroll = streams.unroll_for(std::int64_t{scale} * scan_batch_bytes,
                                  scale * power_of_2(packs, scan_state_bytes / state_bytes));
  const bool blocked = along && state_bytes > most_striped_state_bytes;
  if (blocked)
    unroll = power_of_2(blocked_scan_points / streams.width,
                        static_cast<std::int64_t>(blocked_scan_operations / (streams.operations() * streams.width)));
  int lanes = warp;
  if (rows > 1 && any_length) {
    lanes = along ? std::max(power_of_2(resident / rows, warp), least_lanes_for_steps) : 1;
  } else if (rows > 1) {
    lanes = along ? power_of_2(streams.packs, warp) : 1;
    unroll = power_of_2(ceil_div(streams.packs, lanes), unroll);
  }
  ScanTuning tuning{streams, lanes, unroll, blocked};
  const std::int64_t segments = std::max<std::int64_t>(ceil_div(streams.packs, std::int64_t{lanes} * unroll), 1);
  const bool has_few_long_rows = any_length ? scan_threads * rows < resident
                                            : segments > short_scan_segments && scan_threads_for_row * rows < resident;
  if (rows == 1 || (along && has_few_long_rows)) {
    tuning.tiles = ceil_div(segments, scan_threads / warp);
    tuning.ahead = problem.chip.multiprocessors / scale;
    tuning.residents = scale > 1 && state_bytes == 8 ? 2 : 0;
    return tuning;
  }
  const bool splits = unsplit_scan_fill * rows * lanes < resident && (any_length || segments > unsplit_scan_segments);
  const std::int64_t wanted =
      std::min({resident / rows / lanes, segments / 2, most_scratch_bytes / state_bytes / rows});
  const std::int64_t run = ceil_div(segments, splits ? std::max<std::int64_t>(wanted, 1) : 1);
  tuning.run = run * lanes * unroll;
  tuning.splits = ceil_div(segments, run);
  tuning.split = any_length ? splits : tuning.splits > 1;
  tuning.residents = lanes > 1 ? 0 : 2;
  return tuning;
}

LaunchPlan emit_scan(const Problem& problem, const Streams::Work& /*work*/, ScanTuning tuning) {
  auto& [streams, lanes, unroll, blocked, residents, tiles, ahead, run, splits, split] = tuning;
  const auto& scan = std::get<Scan>(problem.kernel.sink);
  const std::int64_t rows = problem.points(problem.kept), state_bytes = record_bytes(scan.monoid.identity->operands);
  Generator generator(problem.program, problem.graph, problem.kernel.domain,
                      scans_steps(problem.kernel) ? 1 : problem.largest_constant);
  const Variable total = generator.total(scan.monoid.identity->parts);
  define_state(generator, problem.graph, scan.monoid);
  generator.constant("threads", scan_threads);
  generator.constant("lanes", lanes);
  generator.constant("blocked", blocked);
  streams.define(generator, unroll);
  streams.define_function(generator, Returns::record("State"), "term", {scan.term});
  streams.define_assign(generator, {total});
  if (tiles != 0) {
    define_look_back(generator, streams, rows, tiles, ahead, state_bytes);
    generator.include("scan_tiles");
    generator.launch({"scan_tiles", scan_threads, residents}, rows * tiles);
    return generator.finish("scan in one pass with look-back, in " + streams.describe(unroll));
  }
  generator.constant("split", split);
  generator.number("rows", rows);
  generator.number("splits", splits);
  generator.number("run", run);
  generator.include("scan_rows");
  const std::int64_t blocks = ceil_div(rows * splits, scan_threads / lanes);
  if (split) {
    generator.scratch(rows * splits * state_bytes);
    generator.launch({"total_runs", scan_threads}, blocks);
    generator.launch({"scan_totals", scan_threads}, ceil_div(rows, scan_threads / problem.chip.warp_size));
  }
  generator.launch({"scan_rows", scan_threads, residents}, blocks);
  return generator.finish(fmt::format("scan with {} threads to a row, in {}", lanes, streams.describe(unroll)));
}

// The last of the work's values is the mask.
Streams::Work match_select(const Problem& problem) {
  const auto& select = std::get<Select>(problem.kernel.sink);
  Streams::Work work{problem.kept, {}, select.values, {}, 1};
  work.values.push_back(select.mask != nullptr ? select.mask : problem.graph.boolean(true));
  return work;
}

struct SelectTuning {
  Streams streams;
  int threads, unroll;
};

SelectTuning tune_select(const Problem& problem, const Streams::Work& work) {
  const Streams streams(problem, work);
  const std::int64_t room = shared_bytes / record_bytes(std::get<Select>(problem.kernel.sink).values);
  const int threads = std::max(power_of_2(select_threads, room), problem.chip.warp_size);
  return {streams, threads, streams.unroll_for(select_batch_bytes, power_of_2(select_packs, room / threads))};
}

LaunchPlan emit_select(const Problem& problem, const Streams::Work& work, SelectTuning tuning) {
  auto& [streams, threads, unroll] = tuning;
  Graph& graph = problem.graph;
  const auto& select = std::get<Select>(problem.kernel.sink);
  const std::int64_t tiles = std::max<std::int64_t>(ceil_div(streams.packs, std::int64_t{threads} * unroll), 1);
  Generator generator = problem.generator();
  const Type counter = streams.packs >> 30 == 0 ? Type::int32 : Type::int64;
  define_state(generator, graph, primitive_monoid(graph, Prim::add, {&counter, 1}, 1));
  generator.constant("threads", threads);
  streams.define(generator, unroll);
  streams.define_function(generator, Returns::scalar(Type::boolean), "chosen", {{work.values.back()}});

  const Variable place = generator.coordinate("place", streams.packs + 1);
  const Variable values = generator.record("Values", "values", types_of(select.values));
  streams.define_function(generator, Returns::record("Values"), "values_of", {select.values});
  Generator::Body keep;
  for (std::size_t k = 0; k < select.targets.size(); ++k) {
    const Expr offset = graph.mul(place.value(), graph.size(select.targets[k]->strides[0]));
    keep.assignments.push_back({as_vector(graph, *select.targets[k]), {offset}, values.parts[k]});
  }
  generator.function(Returns::nothing(), "keep", {place, values}, keep);
  generator.function(Returns::nothing(), "report_count", {place},
                     {.assignments = {{as_vector(graph, *select.count), {graph.integer(0)}, place.value()}}});
  define_look_back(generator, streams, 1, tiles, problem.chip.multiprocessors, size_of(counter));
  generator.include("select");
  generator.launch({"select_tiles", threads}, tiles);
  return generator.finish("selection in one pass with look-back, in " + streams.describe(unroll));
}

}  // namespace

const Schedule scan_schedule = make_schedule<match_scan, tune_scan, emit_scan>("scan");
const Schedule select_schedule = make_schedule<match_select, tune_select, emit_select>("select");

}  // namespace ricci::backend::cuda
