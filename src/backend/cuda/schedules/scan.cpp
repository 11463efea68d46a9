// Scans, and Select, which is a scan of counts.
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

constexpr int scan_threads = 256;
constexpr int scan_batch_bytes = 128;
constexpr int select_threads = 256;
constexpr int select_batch_bytes = 128;

// Past this many packs, larger tiles save more in looking back than they cost to compile.
constexpr std::int64_t long_scan = 1 << 21;

// The slots of kernels/look_back.cuh. A lone tile has nothing to look back at.
void define_tiles(Generator& generator, const Streams& streams, std::int64_t rows, std::int64_t tiles, int ahead,
                  std::int64_t state_bytes) {
  generator.number("tiles", tiles);
  generator.constant("ahead", ahead);
  streams.define_prefetch(generator);
  generator.include("look_back");
  if (tiles > 1) generator.scratch(rows * (tiles + tiles / 16) * 2 * round_up(state_bytes, 4), true);
}

void launch_rows(Generator& generator, const Problem& problem, std::int64_t steps, int lanes, int unroll,
                 std::int64_t state_bytes) {
  const std::int64_t rows = problem.points(problem.kept);
  const bool fills = 4 * rows * lanes >= problem.resident_threads();
  const std::int64_t most_splits = std::min(steps / 2, most_scratch_bytes / state_bytes / rows);
  const std::int64_t wanted =
      fills || steps <= 16 ? 1 : std::min(problem.resident_threads() / rows / lanes, most_splits);
  const std::int64_t run = ceil_div(steps, std::max<std::int64_t>(wanted, 1)), splits = ceil_div(steps, run);
  generator.constant("split", splits > 1);
  generator.number("rows", rows);
  generator.number("splits", splits);
  generator.number("run", run * lanes * unroll);
  generator.include("scan_rows");
  const std::int64_t blocks = ceil_div(rows * splits, scan_threads / lanes);
  if (splits > 1) {
    generator.scratch(rows * splits * state_bytes);
    generator.launch({"total_runs", scan_threads}, blocks);
    generator.launch({"scan_totals", scan_threads}, ceil_div(rows, scan_threads / 32));
  }
  generator.launch({"scan_rows", scan_threads, lanes > 1 ? 0 : 2}, blocks);
}

}  // namespace

Plan plan_scan(const Problem& problem) {
  const auto& scan = std::get<Scan>(problem.kernel.sink);
  const std::int64_t rows = problem.points(problem.kept), state_bytes = record_bytes(scan.monoid.identity->operands);
  const bool along = runs_along_folded(problem);
  const double combining = 4 * schedule::operation_count({&scan.monoid.append, 1});
  Streams streams(problem,
                  {problem.folded, problem.kept, scan.term, scan.assignments, along ? 16 : 1, true, combining});
  const int scale = along && streams.packs >= long_scan ? 2 : 1;
  int unroll = streams.unroll_for(std::int64_t{scale} * scan_batch_bytes,
                                  scale * power_of_2(rows > 1 && streams.width == 1 ? 16 : 8, 64 / state_bytes));
  int lanes = 32;
  if (rows > 1) {
    lanes = along ? power_of_2(streams.packs, 32) : 1;
    unroll = power_of_2(ceil_div(streams.packs, lanes), unroll);
  }
  const std::int64_t steps = std::max<std::int64_t>(ceil_div(streams.packs, std::int64_t{lanes} * unroll), 1);
  const bool tiles = rows == 1 || (along && steps > 4 && 64 * rows < problem.resident_threads());

  Generator generator = problem.generator();
  const Variable total = generator.total(scan.monoid.identity->parts);
  define_state(generator, problem.graph, scan.monoid);
  generator.constant("threads", scan_threads);
  generator.constant("lanes", lanes);
  streams.define(generator, unroll);
  streams.define_function(generator, "State", "term", {scan.term});
  streams.define_assign(generator, {total});
  generator.include("scan_segment");
  if (!tiles) {
    launch_rows(generator, problem, steps, lanes, unroll, state_bytes);
    return generator.finish(fmt::format("scan with {} threads to a row, in {}", lanes, streams.describe(unroll)));
  }
  const std::int64_t count = ceil_div(steps, scan_threads / 32);
  define_tiles(generator, streams, rows, count, problem.chip.multiprocessors / scale, state_bytes);
  generator.include("scan_tiles");
  generator.launch({"scan_tiles", scan_threads, scale > 1 && state_bytes == 8 ? 2 : 0}, rows * count);
  return generator.finish("scan in one pass with look-back, in " + streams.describe(unroll));
}

Plan plan_select(const Problem& problem) {
  Graph& graph = problem.graph;
  const auto& select = std::get<Select>(problem.kernel.sink);
  const Expr mask = select.mask != nullptr ? select.mask : graph.boolean(true);
  Streams::Work work{problem.kept, {}, select.values, {}, 1};
  work.values.push_back(mask);
  Streams streams(problem, work);
  const std::int64_t room = shared_bytes / record_bytes(select.values);
  const int threads = std::max(power_of_2(select_threads, room), 32);
  const int unroll = streams.unroll_for(select_batch_bytes, power_of_2(32, room / threads));
  const std::int64_t tiles = std::max<std::int64_t>(ceil_div(streams.packs, std::int64_t{threads} * unroll), 1);

  Generator generator = problem.generator();
  const Type counter = streams.packs >> 30 == 0 ? Type::int32 : Type::int64;
  define_state(generator, graph, primitive_monoid(graph, Prim::add, {&counter, 1}, 1));
  generator.constant("threads", threads);
  streams.define(generator, unroll);
  streams.define_function(generator, "bool", "chosen", {{mask}});

  const Variable place = generator.coordinate("place", streams.packs + 1);
  const Variable values = generator.record("Values", "values", types_of(select.values));
  streams.define_function(generator, "Values", "values_of", {select.values});
  Generator::Body keep;
  for (std::size_t k = 0; k < select.targets.size(); ++k) {
    const Expr offset = graph.mul(place.value(), graph.size(select.targets[k]->strides[0]));
    keep.assignments.push_back({as_vector(graph, *select.targets[k]), {offset}, values.parts[k]});
  }
  generator.function("void", "keep", {place, values}, keep);
  generator.function("void", "report_count", {place},
                     {.assignments = {{as_vector(graph, *select.count), {graph.integer(0)}, place.value()}}});
  define_tiles(generator, streams, 1, tiles, problem.chip.multiprocessors, size_of(counter));
  generator.include("select");
  generator.launch({"select_tiles", threads}, tiles);
  return generator.finish("selection in one pass with look-back, in " + streams.describe(unroll));
}

}  // namespace ricci::backend::cuda
