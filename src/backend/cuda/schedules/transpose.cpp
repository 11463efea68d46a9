// Tiles for operands that disagree on the unit stride.
#include "backend/cuda/schedules/reduction.hpp"
#include "backend/cuda/schedules/schedules.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;
using schedule::Access;

constexpr int transpose_points = 4096;
constexpr int transpose_waves = 2;
constexpr int transpose_residents = 4;

// Threads compute along `x`. The `crossing` loads are contiguous along `y`, and pass through shared memory.
struct Tiling {
  std::size_t x, y;
  Exprs crossing{}, direct{};
  std::int64_t width = 0, height = 0;
};

// The axis along which an access is contiguous, or nearly.
std::optional<std::size_t> unit_axis(const Problem& problem, const Access& access) {
  const auto axis = fastest_axis(access, joined({problem.kept, problem.folded}));
  return access.irregular == 0 && axis && std::abs(access.strides[*axis]) <= 2 ? axis : std::nullopt;
}

// Two axes such that some access moves along each and is contiguous along that one.
std::optional<Tiling> find_disagreement(const Problem& problem, bool reduces) {
  for (const Access& first : problem.accesses) {
    if (reduces ? !first.in_term : !first.writes) continue;
    for (const Access& second : problem.accesses) {
      if (second.writes || (reduces && !second.in_term)) continue;
      const auto x = unit_axis(problem, first), y = unit_axis(problem, second);
      if (!x || !y || x == y || !first.uses(*y) || !second.uses(*x)) continue;
      // An axis that is kept goes to the threads, so that each has one output.
      return *x >= problem.kept.size() && *y < problem.kept.size() ? Tiling{*y, *x} : Tiling{*x, *y};
    }
  }
  return std::nullopt;
}

std::optional<Tiling> find_tiling(const Problem& problem, ExprSpan roots, bool reduces) {
  std::optional<Tiling> tiling = find_disagreement(problem, reduces);
  if (!tiling) return std::nullopt;
  const Exprs loads = separable_parts(roots, [](Expr node) { return node->op == Op::load; });
  for (const Access& access : problem.accesses) {
    if (std::count(loads.begin(), loads.end(), access.node) == 0 || access.irregular != 0) continue;
    if (!access.uses(tiling->x) || !access.uses(tiling->y)) continue;
    (unit_axis(problem, access) == tiling->y ? tiling->crossing : tiling->direct).push_back(access.node);
  }
  const std::int64_t bytes = std::max(record_bytes(tiling->crossing), record_bytes(tiling->direct));
  const double operations = schedule::operation_count(roots);
  if (tiling->crossing.empty() || bytes > 32 || operations > 300) return std::nullopt;

  const bool plenty = volume(problem.kernel.domain) >= problem.resident_threads() * 8;
  const std::int64_t points = bytes <= 4 && operations <= 75 && plenty ? transpose_points : transpose_points / 4;
  // Stores suffer more from ragged ends than loads, so a tile that is written is wide rather than square.
  const std::int64_t side = points == transpose_points && (reduces || bytes < 4) ? 64 : 32;
  const std::int64_t columns = problem.kernel.domain[tiling->x], rows = problem.kernel.domain[tiling->y];
  // A short axis is taken whole, and the tile grows along the other.
  tiling->width = columns < side
                      ? columns
                      : power_of_2(std::min(columns, points / std::min(rows, side)), points / std::min(rows, side));
  if (reduces) tiling->width = power_of_2(tiling->width, block_threads);
  tiling->height = std::min(rows, points / tiling->width);
  // Smaller matrices would leave threads idle, and lie within a few cache lines anyway.
  return tiling->width * tiling->height >= block_threads ? tiling : std::nullopt;
}

// Defines what kernels/transpose.cuh needs, and gives the parameters of a body and its staged values.
std::pair<Variables, std::vector<Staged>> define_tile(Generator& generator, const Problem& problem,
                                                      const Tiling& tiling) {
  const std::uint64_t rest = ~mask_of({tiling.x, tiling.y});
  Variables point = {generator.walking("batch", axes_in(problem.kept, rest)),
                     generator.walking("step", axes_in(problem.folded, rest)), generator.walking("y", {tiling.y}),
                     generator.walking("x", {tiling.x})};
  generator.constant("threads", block_threads);
  generator.constant("tile_width", tiling.width);
  generator.constant("tile_height", tiling.height);
  generator.number("width", problem.kernel.domain[tiling.x]);
  generator.number("height", problem.kernel.domain[tiling.y]);
  std::vector<Staged> staged = {stage(generator, "Crossing", "crossing", tiling.crossing),
                                stage(generator, "Direct", "direct", tiling.direct)};
  generator.function("Crossing", "read_crossing", point, {tiling.crossing});
  generator.function("Direct", "read_direct", point, {tiling.direct});
  generator.include("transpose");
  point.insert(point.end(), {staged[0].record, staged[1].record});
  return {point, staged};
}

std::string describe(const Tiling& tiling) {
  return fmt::format("through transposing tiles of {}×{} in shared memory", tiling.height, tiling.width);
}

std::optional<Plan> transpose_write(const Problem& problem, const Write& write) {
  const std::optional<Tiling> tiling = find_tiling(problem, roots_of(write.assignments), false);
  if (!tiling || write.effects != nullptr) return std::nullopt;
  Generator generator = problem.generator();
  const auto [parameters, staged] = define_tile(generator, problem, *tiling);
  generator.function("void", "assign", parameters,
                     {.assignments = with_staged(problem.graph, write.assignments, staged)});

  generator.function("Index", "first_offset", {parameters.begin(), parameters.begin() + 4},
                     {{write.assignments[0].subscripts[0]}});
  const Access& store = *std::find_if(problem.accesses.begin(), problem.accesses.end(), std::mem_fn(&Access::writes));
  const auto is_ragged = [&](std::int64_t stride) {
    return std::abs(stride) > 1 && stride * size_of(store.buffer->type) % 32 != 0;
  };
  generator.constant("turns",
                     tiling->width >= 32 && std::any_of(store.strides.begin(), store.strides.end(), is_ragged));
  generator.include("transpose_map");
  const auto& domain = problem.kernel.domain;
  const std::int64_t tiles = ceil_div(domain[tiling->x], tiling->width) * ceil_div(domain[tiling->y], tiling->height);
  generator.launch({"transpose_map", block_threads, transpose_residents},
                   volume(domain) / domain[tiling->x] / domain[tiling->y] * tiles);
  return generator.finish("elementwise, " + describe(*tiling));
}

std::optional<Plan> transpose_reduce(const Problem& problem, const Reduce& reduce) {
  const std::optional<Tiling> tiling = find_tiling(problem, reduce.term, true);
  if (!tiling || !reduce.monoid.traits.commutative || record_bytes(reduce.monoid.identity->operands) > 16)
    return std::nullopt;
  const bool keeps_x = tiling->x < problem.kept.size(), keeps_y = tiling->y < problem.kept.size();
  const std::uint64_t rest = ~mask_of({tiling->x, tiling->y});
  Axes outputs = axes_in(problem.kept, rest);
  std::int64_t blocks = problem.points(outputs), tiles = problem.points(axes_in(problem.folded, rest));
  if (keeps_y) outputs.push_back(tiling->y);
  if (keeps_x) outputs.push_back(tiling->x);
  (keeps_y ? blocks : tiles) *= ceil_div(problem.kernel.domain[tiling->y], tiling->height);
  (keeps_x ? blocks : tiles) *= ceil_div(problem.kernel.domain[tiling->x], tiling->width);

  if (tiles >> 30 != 0) return std::nullopt;

  Reduction reduction(problem, outputs);
  Generator& generator = reduction.generator;
  const auto [parameters, staged] = define_tile(generator, problem, *tiling);
  generator.function("State", "term", parameters, {with_staged(problem.graph, reduce.term, staged)});
  generator.constant("keeps_x", keeps_x);
  generator.constant("keeps_y", keeps_y);
  generator.constant("columns", keeps_x ? tiling->width : 1);
  generator.constant("depth", block_threads / (keeps_x ? tiling->width : 1));
  generator.number("tiles", tiles);
  generator.include("layers");
  const std::int64_t wanted = transpose_waves * problem.resident_threads() / block_threads / blocks;
  return reduction.finish({"transpose_reduce", block_threads, transpose_residents}, blocks,
                          reduction.affordable_splits(std::min(wanted, tiles / 2)), "reduction " + describe(*tiling));
}

}  // namespace

std::optional<Plan> plan_transpose(const Problem& problem) {
  if (const auto* write = std::get_if<Write>(&problem.kernel.sink)) return transpose_write(problem, *write);
  return transpose_reduce(problem, std::get<Reduce>(problem.kernel.sink));
}

}  // namespace ricci::backend::cuda
