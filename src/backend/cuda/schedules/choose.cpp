#include "backend/cuda/schedules/choose.hpp"

#include <deque>

#include "backend/cuda/executable.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/unroll.hpp"

namespace ricci::backend::cuda {
namespace {

// The kernels that a row of the table takes.
enum Sinks : std::uint8_t {
  writes = 1,
  reduces = 2,
  reduces_with_side_outputs = 4,
  scans = 8,
  selects = 16,
  scatters = 32,
  sorts = 64
};

Sinks sink_of(const ir::Kernel& kernel) {
  return ir::match(
      kernel, [](const ir::Write&) { return writes; },
      [](const ir::Reduce& sink) { return sink.side_outputs.empty() ? reduces : reduces_with_side_outputs; },
      [](const ir::Scan&) { return scans; }, [](const ir::Select&) { return selects; },
      [](const ir::Scatter&) { return scatters; }, [](const ir::Sort&) { return sorts; });
}

// Gates save the time to match a kernel that a schedule would not speed up. A forced schedule passes them all.

bool always(const Problem& /*problem*/) { return true; }

bool is_large(const Problem& problem) {
  return !unprofitable(ir::volume(problem.kernel.domain) < least_points_for_tiles, "it has fewer than {} points",
                       least_points_for_tiles);
}

bool is_large_and_deep(const Problem& problem) {
  return is_large(problem) && !unprofitable(problem.points(problem.folded) < least_terms_for_tiles,
                                            "an output has fewer than {} terms", least_terms_for_tiles);
}

// cuBLAS is faster on plain 16-bit products, but leaves the tensor cores idle for float32.
bool reads_halves(const Problem& problem) {
  return std::ranges::any_of(
      problem.accesses, [](const schedule::Access& access) { return access.in_term && is_half(access.buffer->type); });
}

bool is_large_and_wide(const Problem& problem) {
  return is_large(problem) && !unprofitable(reads_halves(problem), "cuBLAS is tried first");
}

bool is_large_and_narrow(const Problem& problem) {
  return is_large(problem) && !unprofitable(!reads_halves(problem), "it was tried before cuBLAS");
}

bool has_many_items(const Problem& problem) {
  const auto is_long = [&](std::size_t axis) { return problem.kernel.domain[axis] >= fewest_items; };
  return !unprofitable(std::ranges::none_of(problem.kept, is_long), "no axis has {} items", fewest_items);
}

bool fills_gpu_in_strips(const Problem& problem) {
  return is_large(problem) && !unprofitable(ir::volume(problem.kernel.domain) < strip_rows * problem.resident_threads(),
                                            "strips would not fill the GPU");
}

bool is_contiguous_along_terms(const Problem& problem) {
  return !unprofitable(!runs_along_folded(problem), "its reads are contiguous along the outputs");
}

// Rewrites give the rest of the table another kernel.

std::optional<ir::Kernel> reduction_as_write(const Problem& problem) {
  return schedule::attempt("unroll_reduction", [&]() -> std::optional<ir::Kernel> {
    if (std::optional<ir::Kernel> write = unroll_short_reduction(problem)) return write;
    return decline("its terms are too many for one thread");
  });
}

std::optional<ir::Kernel> short_folds_written_out(const Problem& problem) { return without_short_folds(problem); }

struct Row {
  unsigned sinks;
  const Schedule* schedule = nullptr;
  /// Null for a general schedule, which is tried even when another is forced.
  bool (*gate)(const Problem&) = nullptr;
  std::optional<ir::Kernel> (*rewrite)(const Problem&) = nullptr;
};

// The first schedule that accepts a kernel gets it, so those that save the most memory traffic come first.
constexpr Row schedule_table[] = {
    {reduces, &wgmma_schedule, is_large_and_wide},
    {reduces, &cublas_schedule, always},
    {reduces, &wgmma_schedule, is_large_and_narrow},
    {reduces, &mma_sync_schedule, is_large},
    {writes, &ragged_rows_schedule, always},
    {writes | reduces | scans, &items_schedule, has_many_items},

    {reduces, &folded_pairs_schedule, is_large_and_deep},
    {reduces, &pairs_schedule, is_large_and_deep},
    {reduces, &window_schedule, is_large_and_deep},
    {reduces, &gathered_rows_schedule, is_large},
    {.sinks = reduces, .rewrite = reduction_as_write},
    {reduces, &nbody_schedule, is_large},
    {reduces, &transpose_reduce_schedule, is_large},
    {reduces | reduces_with_side_outputs, &reduce_along_schedule, is_contiguous_along_terms},
    {reduces | reduces_with_side_outputs, &reduce_across_schedule},
    {reduces | reduces_with_side_outputs, &reduce_along_schedule},

    {writes, &rows_schedule, always},
    {.sinks = writes, .rewrite = short_folds_written_out},
    {writes, &transpose_map_schedule, is_large},
    {writes, &strips_schedule, fills_gpu_in_strips},
    {writes, &map_schedule},

    {scans, &scan_schedule},
    {selects, &select_schedule},
    {.sinks = scatters, .rewrite = scatter_in_packs},
    {scatters, &scatter_atomic_schedule, always},
    {scatters, &scatter_sorted_schedule},

    {sorts, &sort_least_schedule, always},
    {sorts, &sort_rows_schedule, always},
    {sorts, &sort_middle_schedule, always},
    {sorts, &sort_radix_schedule},
};

// A schedule that finds its pattern and still declines leaves a note for `explain`.
std::optional<Emitted> try_row(const Row& row, const Problem& problem, std::vector<std::string>& notes) {
  std::optional<Emitted> emitted;
  schedule::record_attempt(row.schedule->name, row.gate == nullptr, [&] {
    if (row.gate != nullptr && !row.gate(problem)) return false;
    Schedule::Outcome outcome = row.schedule->attempt(problem);
    if (outcome.matched && !outcome.emitted)
      notes.push_back(fmt::format("The schedule `{}` was declined: {}.", row.schedule->name, schedule::last_reason()));
    emitted = std::move(outcome.emitted);
    return emitted.has_value();
  });
  return emitted;
}

}  // namespace

std::unique_ptr<Executable> choose_schedule(const ir::Program& program, const ir::Kernel& kernel, const Chip& chip,
                                            Gpu* gpu, const Numerics& numerics) {
  std::deque<Problem> rewritten;
  const Problem* problem = &rewritten.emplace_back(program, kernel, chip, gpu, numerics);
  std::vector<std::string> notes;
  for (const Row& row : schedule_table) {
    if ((row.sinks & sink_of(problem->kernel)) == 0) continue;
    if (row.rewrite != nullptr) {
      if (std::optional<ir::Kernel> next = row.rewrite(*problem))
        problem = &rewritten.emplace_back(*problem, std::move(*next));
    } else if (std::optional<Emitted> emitted = try_row(row, *problem, notes)) {
      auto* const plan = std::get_if<LaunchPlan>(&*emitted);
      if (plan == nullptr) return std::move(std::get<std::unique_ptr<Executable>>(*emitted));
      plan->notes.insert(plan->notes.begin(), notes.begin(), notes.end());
      return make_executable(std::move(*plan), chip, gpu);
    }
  }
  internal_error("no GPU schedule takes a kernel");
}

}  // namespace ricci::backend::cuda
