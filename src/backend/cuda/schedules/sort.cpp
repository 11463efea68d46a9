// Sorts: a selection for a few ranks of long rows, a network for rows that fit on chip, and else a radix sort.
#include <bit>
#include <numeric>

#include "backend/cuda/schedules/schedules.hpp"
#include "schedule/sort_entries.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::SortEntries;

struct SortRows {
  std::int64_t rows, length, first, count;
};

SortRows match_sort(const Problem& problem) {
  const auto& sort = std::get<Sort>(problem.kernel.sink);
  return {problem.points(problem.kept), problem.points(problem.folded), sort.first, sort.count};
}

int words_in(const SortEntries& entries) { return static_cast<int>(entries.word_types().size()); }

// The most entries that a thread of a network holds.
int most_in_thread(const SortEntries& entries) { return power_of_2(network_words, network_words / words_in(entries)); }

// What kernels/sort_entries.cuh needs. A skeleton may step `overshoot` past the end of a row.
Generator sort_generator(const Problem& problem, const SortRows& found, const SortEntries& entries, int threads,
                         int each, std::int64_t overshoot = 0) {
  Graph& graph = problem.graph;
  Generator generator = problem.generator();
  const Variable row = generator.walking("row", problem.kept);
  const Variable position = generator.walking("position", problem.folded),
                 rank = generator.coordinate("rank", found.count);
  generator.coordinate("end", found.length + overshoot);
  const Variable entry = generator.record("EntryWords", "entry", entries.word_types());
  const Exprs words = entries.encode();
  generator.function(Returns::record("EntryWords"), "encode", {row, position}, {words});
  std::vector<Assignment> assignments =
      assignments_for(graph, problem.kernel, rank.value(), entries.decode(entry.parts));
  const bool is_light = schedule::operation_count(roots_of(assignments)) <= light_sort_operations;
  generator.function(Returns::nothing(), "assign", {row, rank, entry}, {.assignments = std::move(assignments)});
  generator.constant("threads", threads);
  generator.constant("each", each);
  generator.constant("light_keys", schedule::operation_count(words) <= light_sort_operations);
  generator.constant("assign_unroll", is_light ? sort_assign_unroll : 1);
  generator.run_time_number("rows", found.rows);
  generator.run_time_number("length", found.length);
  generator.run_time_number("first", found.first);
  generator.run_time_number("count", found.count);
  return generator;
}

struct LeastTuning {
  std::int64_t least;
  bool reversed;
  int each;
};

std::optional<LeastTuning> tune_sort_least(const Problem& problem, const SortRows& found) {
  const std::int64_t least = std::min(found.first + found.count, found.length - found.first);
  const int most = most_in_thread(SortEntries(problem.graph, problem.kernel, {}));
  const int each = power_of_2(std::max<std::int64_t>(ceil_div(least * least_list_slack, block_threads), 4), most);
  if (2 * least > std::int64_t{each} * block_threads)
    return decline("{} ranks from an end are too many to hold", least);
  if (unprofitable(
          found.length <= std::int64_t{2} * each * block_threads && found.length <= std::int64_t{most} * block_threads,
          "a row of {} is as quick to sort", found.length)) {
    return std::nullopt;
  }
  return LeastTuning{least, least != found.first + found.count, each};
}

LaunchPlan emit_sort_least(const Problem& problem, const SortRows& found, const LeastTuning& tuning) {
  const SortEntries entries(problem.graph, problem.kernel, {.reversed = tuning.reversed});
  const std::int64_t stretches = ceil_div(found.length, std::int64_t{problem.chip.warp_size} * least_batch);
  std::int64_t scramble = std::max<std::int64_t>(stretches * 618 / 1000, 1);  // the golden section
  while (std::gcd(scramble, stretches) != 1) ++scramble;
  const std::int64_t parts =
      std::max<std::int64_t>(std::min(problem.resident_threads() / block_threads / found.rows,
                                      found.length / (least_lists_in_part * tuning.each * block_threads)),
                             1);

  Generator generator = sort_generator(problem, found, entries, block_threads, tuning.each);
  generator.constant("batch", least_batch);
  generator.constant("reversed", tuning.reversed);
  generator.run_time_number("least", tuning.least);
  generator.run_time_number("parts", parts);
  generator.run_time_number("scramble", scramble);
  generator.include("sort_least");
  generator.launch({"select_least", block_threads}, found.rows * parts);
  if (parts > 1) {
    generator.scratch(found.rows * parts * tuning.least * 4 * words_in(entries));
    generator.launch({"select_among_parts", block_threads}, found.rows);
  }
  return generator.finish(fmt::format("selection of the {} {} in one pass, {} block{} to a row", tuning.least,
                                      tuning.reversed ? "greatest" : "least", parts, parts == 1 ? "" : "s"));
}

struct NetworkTuning {
  int lanes, each;
};

std::optional<NetworkTuning> tune_sort_rows(const Problem& problem, const SortRows& found) {
  const int most = most_in_thread(SortEntries(problem.graph, problem.kernel, {}));
  if (found.length > std::int64_t{most} * block_threads)
    return decline("a row of {} does not fit on chip", found.length);
  const int each = power_of_2(std::max<std::int64_t>(ceil_div(found.length, problem.chip.warp_size), 4), most);
  return NetworkTuning{power_of_2(ceil_div(found.length, each), block_threads), each};
}

LaunchPlan emit_sort_rows(const Problem& problem, const SortRows& found, const NetworkTuning& tuning) {
  const int threads = std::max(tuning.lanes, network_threads);
  Generator generator =
      sort_generator(problem, found, SortEntries(problem.graph, problem.kernel, {}), threads, tuning.each);
  generator.constant("lanes", tuning.lanes);
  generator.include("sort_rows");
  generator.launch({"sort_rows", threads}, ceil_div(found.rows, threads / tuning.lanes));
  return generator.finish(
      fmt::format("bitonic sort on chip, {} threads to a row with {} entries each", tuning.lanes, tuning.each));
}

int tune_sort_radix(const Problem& problem, const SortRows& /*found*/) {
  return std::max(radix_words / words_in(SortEntries(problem.graph, problem.kernel, {.sorter_keeps_zeros = true})), 2);
}

LaunchPlan emit_sort_radix(const Problem& problem, const SortRows& found, int each) {
  constexpr std::int64_t digits = 256;  // as in kernels/sort_radix.cuh
  const SortEntries entries(problem.graph, problem.kernel, {.sorter_keeps_zeros = true});
  const std::int64_t bytes = entries.key_bits() / 8, tiles = ceil_div(found.length, std::int64_t{radix_threads} * each);
  const std::int64_t counters = std::min(ceil_div(problem.resident_threads() / radix_threads, found.rows), tiles);

  Generator generator = sort_generator(problem, found, entries, radix_threads, each, 1);
  generator.constant("key_bytes", bytes);
  generator.constant("count_batch", least_batch);
  generator.constant("count_copies",
                     power_of_2(radix_count_copies, std::max<std::int64_t>(radix_count_copies * 4 / bytes, 1)));
  generator.constant("negative_zero",
                     entries.untagged_zero() ? static_cast<std::int64_t>(*entries.untagged_zero()) + 1 : 0);
  generator.run_time_number("tiles", tiles);
  generator.run_time_number("counters", counters);
  generator.include("sort_radix");

  const std::int64_t tally_bytes = std::max(found.rows, found.length + 1) > largest_narrow_extent ? 8 : 4;
  const std::int64_t cleared = found.rows * (bytes + tiles) * digits * tally_bytes;
  const std::int64_t lists = std::min<std::int64_t>(bytes - 1, 2) * found.rows * found.length * 4 * words_in(entries);
  generator.scratch(cleared + round_up(found.rows, 4) * tally_bytes + lists);
  generator.launch({"clear_counts", radix_threads}, ceil_div(cleared / 16, radix_threads));
  generator.launch({"count_digits", radix_threads}, found.rows * counters);
  generator.launch({"sum_counts", radix_threads}, found.rows);
  for (std::int64_t byte = 0; byte < bytes; ++byte)
    generator.launch({"move_entries", radix_threads, radix_resident_blocks}, found.rows * tiles, byte);
  return generator.finish(fmt::format("radix sort of {}-byte entries, in up to {} passes over tiles of {}",
                                      4 * words_in(entries), bytes, radix_threads * each));
}

}  // namespace

const Schedule sort_least_schedule = make_schedule<match_sort, tune_sort_least, emit_sort_least>("sort_least");
const Schedule sort_rows_schedule = make_schedule<match_sort, tune_sort_rows, emit_sort_rows>("sort_rows");
const Schedule sort_radix_schedule = make_schedule<match_sort, tune_sort_radix, emit_sort_radix>("sort_radix");

}  // namespace ricci::backend::cuda
