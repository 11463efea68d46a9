// Folds over a row followed by a pass over it, as in softmax and layer norm.
#include "backend/cuda/schedules/schedules.hpp"
#include "backend/cuda/schedules/streams.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cuda {
namespace {

using namespace ir;

constexpr int rows_batch_bytes = 64;
constexpr int most_resident_bytes = 128;
constexpr int most_lanes = 1024;
constexpr int least_spacing = 16, column_packs = 12;

struct Pass {
  Expr fold;
  Exprs term;  // with the row's index for the fold's own
};

// The folds that a row shares, each after those that it uses.
std::vector<Pass> find_passes(const Problem& problem, ExprSpan roots, std::size_t axis) {
  const auto is_shared = [&](Expr node) {
    const Expr fold = node->op == Op::get ? node->operands[0] : node;
    return fold->op == Op::fold && (fold->axes >> axis & 1U) == 0 && fold->extents().size() == 1 &&
           fold->extents()[0]->is_constant() && fold->extents()[0]->integer() == problem.kernel.domain[axis];
  };
  std::vector<Pass> passes;
  for (Exprs pending(roots.begin(), roots.end()); !pending.empty();) {
    for (const Expr part : separable_parts(std::exchange(pending, {}), is_shared)) {
      const Expr fold = part->operands[0];
      if (std::any_of(passes.begin(), passes.end(), [&](const Pass& pass) { return pass.fold == fold; })) continue;
      passes.push_back({fold, {}});
      pending.push_back(fold->operands[0]);
    }
  }
  std::sort(passes.begin(), passes.end(), [](const Pass& a, const Pass& b) { return a.fold->id < b.fold->id; });
  return passes;
}

void define_pass(Generator& generator, const Problem& problem, const Streams& streams, const Pass& pass,
                 std::size_t number, const Staged& totals) {
  Graph& graph = problem.graph;
  const std::string type = fmt::format("State{}", number);
  const Variable tag{fmt::format("Pass<{}>", number), {}};
  define_monoid(generator, graph, monoid_of(pass.fold), type, {tag});
  streams.define_function(generator, type, "term", {pass.term}, {totals.record, tag});

  const Variable state = generator.record(type, "state", pass.fold->parts);
  Exprs updated = totals.record.parts;
  for (std::size_t k = 0; k < updated.size(); ++k) {
    if (totals.values[k]->operands[0] == pass.fold) updated[k] = state.parts[totals.values[k]->position];
  }
  generator.function("Totals", "with_total", {totals.record, state}, {updated});
}

// How a block's threads share rows, as in kernels/rows.cuh.
struct Sharing {
  int lanes = 1, spacing = 1, unroll = 1, stack = 1;
  bool resident = true;
  int threads() const { return std::max(lanes * spacing, block_threads / 2); }
};

// `sweeps` tells whether results are stored all along the row.
Sharing choose_sharing(const Streams& streams, bool across, bool sweeps) {
  const std::int64_t packs = streams.packs;
  const int usual = streams.unroll_for(rows_batch_bytes, 16), most = streams.unroll_for(most_resident_bytes, 32);
  Sharing sharing;
  if (across) {
    sharing.lanes = power_of_2(ceil_div(packs, column_packs), most_lanes / least_spacing);
    sharing.spacing = std::min(most_lanes / sharing.lanes, 32);
  } else {
    // As many threads as leave each a few loads in flight. Within a warp they can take a second row instead.
    const std::int64_t bytes = streams.pack_bytes(), element = bytes / streams.width;
    // Where there is more arithmetic for each byte moved, the threads' own overhead must be spread further.
    const std::int64_t spread = (element == 4 ? 1 : 2) * (sweeps ? 1 : 4);
    const std::int64_t least_bytes = (streams.width > 1 ? 28 : 22) * spread;
    const int in_block = power_of_2(packs, std::min<std::int64_t>(packs * bytes / least_bytes, block_threads));
    const int in_warp = power_of_2(packs, std::min<std::int64_t>(packs * bytes / (12 * spread), 32));
    sharing.lanes = std::max({in_block, in_warp, power_of_2(ceil_div(packs, most), most_lanes)});
    const bool has_room = sharing.lanes <= 32 && 2 * ceil_div(packs, sharing.lanes) <= usual;
    sharing.stack = has_room ? 2 : 1;
  }
  sharing.resident = packs <= std::int64_t{sharing.lanes} * most;
  sharing.unroll = static_cast<int>(sharing.resident ? ceil_div(packs, sharing.lanes) : usual);
  return sharing;
}

}  // namespace

std::optional<Plan> plan_rows(const Problem& problem) {
  Graph& graph = problem.graph;
  const auto& write = std::get<Write>(problem.kernel.sink);
  if (problem.kept.empty() || write.effects != nullptr) return std::nullopt;
  std::vector<Pass> passes;
  std::size_t axis = problem.kept.size();
  while (passes.empty() && axis > 0) passes = find_passes(problem, roots_of(write.assignments), --axis);
  if (passes.empty()) return std::nullopt;

  Generator generator = problem.generator();
  Exprs parts;
  bool commutative = true;
  for (const Pass& pass : passes) {
    for (const Expr part : graph.parts(pass.fold)) parts.push_back(part);
    commutative = commutative && pass.fold->traits.commutative;
  }
  const Staged totals = stage(generator, "Totals", "totals", parts);

  const Axes others = axes_in(problem.kept, ~mask_of({axis}));
  Streams::Work work{{axis}, others, {}, with_staged(graph, write.assignments, {&totals, 1}), 16, false};
  const Expr along = graph.index(0, axis, problem.kernel.domain[axis]);
  for (Pass& pass : passes) {
    const Exprs term = with_staged(graph, pass.fold->operands[0]->operands, {&totals, 1});
    pass.term = substitute(graph, term, {pass.fold->level, {graph.cast(along, pass.fold->extents()[0]->type)}});
    work.values.insert(work.values.end(), pass.term.begin(), pass.term.end());
  }
  Streams streams(problem, work);

  const Sharing sharing = choose_sharing(streams, axis != problem.kept.back(),
                                         std::ranges::count(write.assignments, nullptr, &Assignment::mask) != 0);
  const auto [lanes, spacing, unroll, stack, resident] = sharing;
  const int threads = sharing.threads();

  generator.declare("template <int number>\nstruct Pass {};\n");
  generator.constant("threads", threads);
  generator.constant("lanes", lanes);
  generator.constant("spacing", spacing);
  generator.constant("stack", stack);
  generator.constant("passes", std::ssize(passes));
  generator.constant("resident", resident);
  generator.constant("commutative", commutative);
  generator.number("rows", problem.points(others));
  streams.define(generator, unroll, resident && commutative ? streams.packs / lanes : 0);
  for (std::size_t k = 0; k < passes.size(); ++k) define_pass(generator, problem, streams, passes[k], k, totals);
  streams.define_assign(generator, {totals.record});
  generator.include("warps");
  generator.include("assign");
  generator.include("rows");
  generator.launch({"rows", threads}, ceil_div(problem.points(others), std::int64_t{threads / lanes} * stack));
  return generator.finish(fmt::format("{} folds of each {} and then its results, {} threads to each, {}, in {}",
                                      passes.size(), spacing > 1 ? "column" : "row", lanes,
                                      resident ? "kept in registers" : "read again from the cache",
                                      streams.describe(unroll)));
}

}  // namespace ricci::backend::cuda
