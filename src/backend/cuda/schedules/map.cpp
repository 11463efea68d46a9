// Elementwise work, a point or a strip of rows at a time.
#include <numeric>

#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "backend/cuda/schedules/unroll.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

constexpr int map_threads = 128;
constexpr int map_batch_bytes = 32;
// A thread that computes for this long needs more loads in flight meanwhile.
constexpr int long_body = 24;
constexpr int most_loose_loads = 12;

constexpr int strip_rows = 8, most_strip_operations = 400, most_strip_loads = 96;
constexpr std::int64_t sector_bytes = 32, shortest_merged_row = 256;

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
  if (shared < (width > 1 ? 3 : 1)) return std::nullopt;
  // Rows this far apart start alike within a sector, so stores stay as aligned as they would be without strips.
  const schedule::Access& store = problem.accesses.back();
  return Strips{axis, sector_bytes / std::gcd(sector_bytes, store.strides[axis] * size_of(store.buffer->type))};
}

bool reads_what_it_writes(const Problem& problem) {
  return std::ranges::any_of(buffers_written(problem.kernel), [&](const ir::Buffer* target) {
    return std::ranges::any_of(problem.accesses, [&](const schedule::Access& access) {
      return !access.writes && problem.program.may_overlap(access.buffer->slot, target->slot);
    });
  });
}

}  // namespace

Plan plan_map(const Problem& problem) {
  const auto& write = std::get<ir::Write>(problem.kernel.sink);
  Streams::Work work{problem.kept, {}, {}, write.assignments};
  if (write.effects != nullptr) {
    // Stores among effects are not packed, and single ones coalesce only between neighbouring threads.
    work.values = {write.effects};
    work.widest = 1;
  }
  // Loads that cannot be packed coalesce only between neighbouring threads as well.
  if (Streams(problem, work).loose_loads() > most_loose_loads) work.widest = 1;
  Streams streams(problem, work);
  const int unroll = streams.unroll_for(streams.operations() > long_body ? 2 * map_batch_bytes : map_batch_bytes, 8);

  Generator generator = problem.generator();
  generator.constant("threads", map_threads);
  streams.define(generator, unroll);
  streams.define_assign(generator, {}, write.effects);
  generator.include("assign");
  generator.include("map");
  generator.launch({"map", map_threads}, ceil_div(streams.packs, std::int64_t{map_threads} * unroll));
  return generator.finish("elementwise, in " + streams.describe(unroll));
}

std::optional<Plan> plan_strips(const Problem& problem) {
  const auto& write = std::get<ir::Write>(problem.kernel.sink);
  const std::vector<std::int64_t>& domain = problem.kernel.domain;
  if (write.effects != nullptr || ir::volume(domain) < strip_rows * problem.resident_threads() ||
      reads_what_it_writes(problem))
    return std::nullopt;
  const std::int64_t accesses = std::ssize(problem.accesses);
  if (2 * accesses > most_strip_loads) return std::nullopt;
  const Streams streams(problem, {problem.kept, {}, {}, write.assignments});
  const std::optional<Strips> strips = find_strips(problem, streams.width);
  if (!strips || streams.flat) return std::nullopt;
  const auto [axis, gap] = *strips;
  const std::int64_t rows = domain[axis] / gap;
  const std::int64_t most = power_of_2(
      streams.width > 1 ? strip_rows / 2 : strip_rows,
      std::min<double>(most_strip_operations / streams.operations(), most_strip_loads / static_cast<double>(accesses)));
  // The last strip repeats work, so a short axis is divided evenly.
  const std::int64_t count = rows < 8 * most && gap == 1 ? ceil_div(rows, ceil_div(rows, most)) : most;
  if (count < 2 || (gap > 1 && rows < 8 * count)) return std::nullopt;
  Plan plan = plan_map(Problem(problem, unroll_axis(problem, axis, count, gap)));
  plan.description += fmt::format(", each a strip of {} rows", count);
  return plan;
}

}  // namespace ricci::backend::cuda
