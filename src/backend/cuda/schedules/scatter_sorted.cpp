// Scatters that keep each bin's terms in order, by a stable sort.
#include "backend/cuda/schedules/radix_sort.hpp"
#include "backend/cuda/schedules/scatter_bins.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "ir/order.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

void define_bin_access(Generator& generator, const ScatterBins& bins) {
  const Monoid& monoid = bins.sink.monoid;
  const Variable bin = generator.coordinate("bin", bins.count + 1);
  const Variable state = generator.record("State", "state", monoid.identity->parts);
  Generator::Body read, write;
  for (std::size_t k = 0; k < monoid.size(); ++k) {
    Assignment place = bins.place(k, bin.value());
    read.results.push_back(bins.graph.load(place.buffer, place.subscripts));
    place.value = state.parts[k];
    write.assignments.push_back(place);
  }
  generator.function(Returns::record("State"), "read_bin", {bin}, read);
  generator.function(Returns::nothing(), "write_bin", {bin, state}, write);
}

ScatterBins match_scatter_sorted(const Problem& problem) { return ScatterBins(problem); }

std::int64_t rests_bytes(const ScatterBins& bins, std::int64_t points) {
  return points / sorted_share * (16 + record_bytes(bins.sink.monoid.identity->operands));
}

// The sort of one chunk of points. All chunks have the same length, which is a whole number of shares.
RadixSort tune_scatter_sorted(const Problem& problem, const ScatterBins& bins) {
  const std::int64_t points = problem.points(problem.kept), key_words = bins.count >> 32 == 0 ? 1 : 2;
  RadixSort sort{.rows = 1,
                 .length = round_up(points, sorted_share),
                 .words = key_words + 1,
                 .key_bytes = 4 * key_words,
                 .is_wide = std::max(points, bins.count + 1) > largest_narrow_extent,
                 .assigns = false};
  const std::int64_t room = most_scratch_bytes / 8 * 7;  // the rest is for each chunk's own counts, and for rounding
  const std::int64_t chunks = ceil_div(sort.scratch_bytes() + rests_bytes(bins, sort.length), room);
  sort.length = round_up(ceil_div(points, chunks), sorted_share);
  return sort;
}

// What kernels/sort_entries.cuh needs.
void define_bin_entries(Generator& generator, const Problem& problem, const ScatterBins& bins, const RadixSort& sort) {
  Graph& graph = problem.graph;
  const std::int64_t points = problem.points(problem.kept);
  const Variable row = generator.coordinate("row", 1), position = generator.coordinate("position", sort.length);
  const Expr point = graph.add(generator.leaf("a.phase / phases * a.length", Type::int64), position.value());
  generator.walk(problem.kept, known_below(graph, point, points));
  const Expr counts = graph.both(graph.lt(point, graph.size(points)), graph.le(graph.integer(0), bins.of_point));
  const Expr bin = graph.where(counts, bins.of_point, graph.size(bins.count));
  Exprs words{graph.cast(bin, Type::uint32), graph.cast(position.value(), Type::uint32)};
  if (sort.words == 3)
    words.insert(words.begin(), graph.cast(graph.prim(Prim::shr, {bin, graph.integer(32)}), Type::uint32));
  const Variable entry = generator.record("EntryWords", "entry", types_of(words));
  generator.function(Returns::record("EntryWords"), "encode", {row, position}, {words});
  generator.function(Returns::nothing(), "assign", {row, position, entry}, {});
  generator.constant("threads", radix_threads);
  generator.constant("each", sort.each());
  generator.constant("light_keys", schedule::operation_count(words) <= light_sort_operations);
  generator.constant("assign_unroll", 1);
  generator.run_time_number("rows", 1);
  generator.run_time_number("length", sort.length);
  generator.run_time_number("first", 0);
  generator.run_time_number("count", 0);
}

LaunchPlan emit_scatter_sorted(const Problem& problem, const ScatterBins& bins, const RadixSort& sort) {
  const std::int64_t passes = ceil_div(std::bit_width(static_cast<std::uint64_t>(bins.count)), 8);
  Generator generator = problem.generator();
  define_state(generator, problem.graph, bins.sink.monoid);
  define_bin_access(generator, bins);
  define_bin_entries(generator, problem, bins, sort);
  sort.define(generator, problem);
  generator.constant("share", sorted_share);
  generator.number("bins", bins.count);
  const Variable point = generator.walking("point", problem.kept);
  generator.function(Returns::record("State"), "term", {point}, {bins.sink.term});
  generator.include("scatter_sorted");
  generator.scratch(sort.scratch_bytes() + rests_bytes(bins, sort.length));

  const std::int64_t blocks = ceil_div(sort.length / sorted_share, radix_threads / problem.chip.warp_size);
  for (std::int64_t chunk = 0; chunk * sort.length < problem.points(problem.kept); ++chunk) {
    sort.launch(generator, problem, passes, chunk);
    generator.launch({"fold_shares", radix_threads}, blocks, chunk * RadixSort::phases);
    generator.launch({"fold_rests", radix_threads}, blocks, chunk * RadixSort::phases);
  }
  return generator.finish(
      fmt::format("ordered scatter, by a radix sort of {} passes over chunks of {}", passes, sort.length));
}

}  // namespace

const Schedule scatter_sorted_schedule =
    make_schedule<match_scatter_sorted, tune_scatter_sorted, emit_scatter_sorted>("scatter_sorted");

}  // namespace ricci::backend::cuda
