// Sorts: a selection for a few ranks of long rows, a network for rows that fit on chip, and else a radix sort.
#include <bit>

#include "backend/cuda/schedules/radix_sort.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "schedule/guards.hpp"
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

struct SelectionTuning {
  /// How long a list of least entries is kept, and each thread's share of its room.
  std::int64_t least;
  int each;
  std::int64_t parts;
};

std::optional<SelectionTuning> tune_selection(const Problem& problem, const SortRows& found, std::int64_t least) {
  const int most = most_in_thread(SortEntries(problem.graph, problem.kernel, {}));
  const int each = power_of_2(std::max<std::int64_t>(ceil_div(least * least_list_slack, block_threads), 4), most);
  const std::int64_t room = std::int64_t{each} * block_threads;
  if (2 * least > room) return decline("a list of {} entries is too long to hold", least);
  if (unprofitable(found.length <= std::min(2 * room, std::int64_t{most} * block_threads),
                   "a row of {} is as quick to sort", found.length))
    return std::nullopt;
  const std::int64_t parts =
      std::min(problem.resident_threads() / block_threads / found.rows, found.length / (least_lists_in_part * room));
  return SelectionTuning{least, each, std::max<std::int64_t>(parts, 1)};
}

// What kernels/least_list.cuh needs.
Generator selection_generator(const Problem& problem, const SortRows& found, const SortEntries& entries,
                              const SelectionTuning& tuning) {
  const std::int64_t stretches = ceil_div(found.length, std::int64_t{problem.chip.warp_size} * least_batch);
  Generator generator = sort_generator(problem, found, entries, block_threads, tuning.each);
  generator.constant("batch", least_batch);
  generator.run_time_number("least", tuning.least);
  generator.run_time_number("parts", tuning.parts);
  generator.run_time_number("scramble", schedule::scattering_step(stretches));
  return generator;
}

// Gives the scratch memory that it needs.
std::int64_t launch_selection(Generator& generator, const SortRows& found, const SortEntries& entries,
                              const SelectionTuning& tuning) {
  generator.launch({"select_ranks", block_threads}, found.rows * tuning.parts);
  if (tuning.parts == 1) return 0;
  generator.launch({"select_among_parts", block_threads}, found.rows);
  return round_up(found.rows * tuning.parts * tuning.least * 4 * words_in(entries), 16);
}

std::optional<SelectionTuning> tune_sort_least(const Problem& problem, const SortRows& found) {
  return tune_selection(problem, found, std::min(found.first + found.count, found.length - found.first));
}

LaunchPlan emit_sort_least(const Problem& problem, const SortRows& found, const SelectionTuning& tuning) {
  const bool reversed = tuning.least != found.first + found.count;
  const SortEntries entries(problem.graph, problem.kernel, {.reversed = reversed});
  Generator generator = selection_generator(problem, found, entries, tuning);
  generator.constant("reversed", reversed);
  generator.include("sort_least");
  generator.scratch(launch_selection(generator, found, entries, tuning));
  return generator.finish(fmt::format("selection of the {} {} in one pass, {} block{} to a row", tuning.least,
                                      reversed ? "greatest" : "least", tuning.parts, tuning.parts == 1 ? "" : "s"));
}

std::optional<SelectionTuning> tune_sort_middle(const Problem& problem, const SortRows& found) {
  return tune_selection(problem, found, found.count + most_entries_in_prefix);
}

LaunchPlan emit_sort_middle(const Problem& problem, const SortRows& found, const SelectionTuning& tuning) {
  constexpr std::int64_t narrowing_bytes = 256 * 8 + 16 + 3 * 32;  // as in kernels/sort_middle.cuh
  const SortEntries entries(problem.graph, problem.kernel, {});
  Generator generator = selection_generator(problem, found, entries, tuning);
  generator.include("sort_middle");
  for (std::int64_t byte = 0; byte < entries.bits() / 8; ++byte) {
    generator.launch({"count_next_byte", block_threads}, found.rows * tuning.parts, byte);
    generator.launch({"choose_next_byte", block_threads}, found.rows, byte);
  }
  generator.scratch(launch_selection(generator, found, entries, tuning) + found.rows * narrowing_bytes, true);
  return generator.finish(fmt::format("radix selection in up to {} passes, {} block{} to a row", entries.bits() / 8 + 1,
                                      tuning.parts, tuning.parts == 1 ? "" : "s"));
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

RadixSort tune_sort_radix(const Problem& problem, const SortRows& found) {
  const SortEntries entries(problem.graph, problem.kernel, {.sorter_keeps_zeros = true});
  return {.rows = found.rows,
          .length = found.length,
          .words = words_in(entries),
          .key_bytes = entries.key_bits() / 8,
          .is_wide = std::max(found.rows, found.length + 1) > largest_narrow_extent,
          .assigns = true};
}

LaunchPlan emit_sort_radix(const Problem& problem, const SortRows& found, const RadixSort& sort) {
  const SortEntries entries(problem.graph, problem.kernel, {.sorter_keeps_zeros = true});
  Generator generator = sort_generator(problem, found, entries, radix_threads, sort.each(), 1);
  sort.define(generator, problem,
              entries.untagged_zero() ? static_cast<std::int64_t>(*entries.untagged_zero()) + 1 : 0);
  generator.include("sort_radix");
  generator.scratch(sort.scratch_bytes());
  sort.launch(generator, problem, sort.key_bytes);
  return generator.finish(fmt::format("radix sort of {}-byte entries, in up to {} passes over tiles of {}",
                                      4 * sort.words, sort.key_bytes, sort.tile()));
}

}  // namespace

const Schedule sort_least_schedule = make_schedule<match_sort, tune_sort_least, emit_sort_least>("sort_least");
const Schedule sort_rows_schedule = make_schedule<match_sort, tune_sort_rows, emit_sort_rows>("sort_rows");
const Schedule sort_middle_schedule = make_schedule<match_sort, tune_sort_middle, emit_sort_middle>("sort_middle");
const Schedule sort_radix_schedule = make_schedule<match_sort, tune_sort_radix, emit_sort_radix>("sort_radix");

}  // namespace ricci::backend::cuda
