// Elementwise work, a point or a strip of rows at a time.
#include <numeric>

#include "backend/cuda/schedules/idle.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "backend/cuda/schedules/unroll.hpp"

namespace ricci::backend::cuda {
namespace {

Streams::Work match_map(const Problem& problem) {
  const auto& write = std::get<ir::Write>(problem.kernel.sink);
  Streams::Work work{problem.kept, {}, {}, write.assignments};
  if (write.effects != nullptr) {
    // Stores among effects are not packed, and single ones coalesce only between neighbouring threads.
    work.values = {write.effects};
    work.widest = 1;
  }
  return work;
}

struct MapTuning {
  Streams streams;
  int unroll;
};

MapTuning tune_map(const Problem& problem, Streams::Work work) {
  if (Streams(problem, work).loose_loads() > map_most_loose_loads) work.widest = 1;
  const Streams streams(problem, work);
  const int bytes = streams.operations() > map_long_operations ? 2 * map_batch_bytes : map_batch_bytes;
  return {streams, streams.unroll_for(bytes, most_batch_packs)};
}

// The mask of all the assignments, or null.
ir::Expr shared_mask(const ir::Write& write) {
  const ir::Expr mask = write.assignments.empty() || write.effects != nullptr ? nullptr : write.assignments[0].mask;
  return std::ranges::all_of(write.assignments, [&](const auto& one) { return one.mask == mask; }) ? mask : nullptr;
}

LaunchPlan emit_map(const Problem& problem, const Streams::Work& /*work*/, MapTuning tuning) {
  auto& [streams, unroll] = tuning;
  Generator generator = problem.generator();
  generator.constant("threads", map_threads);
  // Blocks take time to start even if they then do nothing, so a kernel that may be idle has few, which loop.
  const bool loops = define_is_wanted(generator, problem.graph, shared_mask(std::get<ir::Write>(problem.kernel.sink)));
  generator.constant("loops", loops);
  streams.define(generator, unroll);
  streams.define_assign(generator, {}, std::get<ir::Write>(problem.kernel.sink).effects);
  generator.include("map");
  const std::int64_t blocks = ceil_div(streams.packs, std::int64_t{map_threads} * unroll);
  generator.launch({"map", map_threads}, loops ? std::min(blocks, problem.resident_threads() / map_threads) : blocks);
  return generator.finish("elementwise, in " + streams.describe(unroll));
}

// A thread takes rows along `axis` that are `gap` apart.
struct Strips {
  std::size_t axis;
  std::int64_t gap = 1;
};

// The least distance that `counts` between two reads of one array that move together; or 0.
std::int64_t nearest_neighbour(const Problem& problem,
                               FunctionRef<bool(const schedule::Access&, std::int64_t)> counts) {
  std::int64_t nearest = 0;
  for (const schedule::Access& first : problem.accesses) {
    for (const schedule::Access& second : problem.accesses) {
      if (first.writes || second.writes || first.buffer != second.buffer) continue;
      const std::int64_t distance = second.offset.constant - first.offset.constant;
      if (first.offset.terms == second.offset.terms && distance > 0 && counts(first, distance))
        nearest = nearest == 0 ? distance : std::min(nearest, distance);
    }
  }
  return nearest;
}

std::optional<Strips> find_strips(const Problem& problem, int width) {
  const std::size_t last = problem.kept.back(), axis = last > 0 ? last - 1 : 0;
  // A stencil's rows share their loads. Where it has no shifts along them, they have been merged into one axis.
  const auto is_next_row = [&](const schedule::Access& access, std::int64_t distance) {
    const std::int64_t row = std::abs(access.strides[axis]);
    return last > 0 && row != 0 && distance % row == 0 && distance / row < strip_rows / 2;
  };
  if (nearest_neighbour(problem, is_next_row) != 0) return Strips{axis};
  const std::int64_t row = nearest_neighbour(problem, [&](const schedule::Access& access, std::int64_t distance) {
    return access.strides[last] == 1 && distance >= shortest_merged_row &&
           strip_rows * distance <= problem.kernel.domain[last];
  });
  if (row != 0) return Strips{last, row};
  if (last == 0) return std::nullopt;

  std::size_t shared = 0;
  for (const schedule::Access& access : problem.accesses) {
    if (access.node == nullptr) continue;
    const bool gathers = access.node->subscripts()[0]->contains(ir::Op::load);
    if (!gathers && (access.irregular >> axis & 1U) != 0) return Strips{axis};
    shared += !gathers && access.uses(axis) != access.uses(last) ? 1 : 0;
  }
  if (shared < (width > 1 ? strip_least_packed_broadcasts : 1)) return std::nullopt;
  // Rows this far apart start alike within a sector, so stores stay as aligned as they would be without strips.
  const schedule::Access& store = problem.accesses.back();
  const std::int64_t sector = problem.chip.sector_bytes;
  return Strips{axis, sector / std::gcd(sector, store.strides[axis] * size_of(store.buffer->type))};
}

bool reads_what_it_writes(const Problem& problem) {
  return std::ranges::any_of(buffers_written(problem.kernel), [&](const ir::Buffer* target) {
    return std::ranges::any_of(problem.accesses, [&](const schedule::Access& access) {
      return !access.writes && problem.program.may_overlap(access.buffer->slot, target->slot);
    });
  });
}

struct StripsMatch {
  Strips strips;
  Streams streams;
};

std::optional<StripsMatch> match_strips(const Problem& problem) {
  const auto& write = std::get<ir::Write>(problem.kernel.sink);
  if (problem.kept.empty()) return decline("it has one point");
  if (write.effects != nullptr || reads_what_it_writes(problem))
    return decline("its points cannot be repeated, as the last strip's would be");
  if (2 * std::ssize(problem.accesses) > most_strip_loads) return decline("two rows have too many accesses");
  const Streams streams(problem, {problem.kept, {}, {}, write.assignments});
  const std::optional<Strips> strips = find_strips(problem, streams.width);
  if (!strips) return decline("its rows share neither loads nor index arithmetic");
  if (streams.flat) return decline("its packs run on from row to row");
  return StripsMatch{*strips, streams};
}

// The rows in a strip.
std::optional<std::int64_t> tune_strips(const Problem& problem, const StripsMatch& found) {
  const auto [axis, gap] = found.strips;
  const std::int64_t rows = problem.kernel.domain[axis] / gap;
  const std::int64_t most = power_of_2(found.streams.width > 1 ? strip_rows / 2 : strip_rows,
                                       std::min(most_strip_operations / found.streams.operations(),
                                                most_strip_loads / static_cast<double>(problem.accesses.size())));
  if (most < 2) return decline("the code for two rows would be too long");
  if (rows < (gap > 1 ? few_strips * most : 2)) return decline("it has too few rows");
  // The last strip repeats work, so a short axis is divided evenly.
  return rows < few_strips * most ? ceil_div(rows, ceil_div(rows, most)) : most;
}

LaunchPlan emit_strips(const Problem& problem, const StripsMatch& found, std::int64_t count) {
  LaunchPlan plan = plan_map(Problem(problem, unroll_axis(problem, found.strips.axis, count, found.strips.gap)));
  plan.description += fmt::format(", each a strip of {} rows", count);
  return plan;
}

}  // namespace

const Schedule map_schedule = make_schedule<match_map, tune_map, emit_map>("map");
const Schedule strips_schedule = make_schedule<match_strips, tune_strips, emit_strips>("strips");

LaunchPlan plan_map(const Problem& problem) {
  const Streams::Work work = match_map(problem);
  return emit_map(problem, work, tune_map(problem, work));
}

}  // namespace ricci::backend::cuda
