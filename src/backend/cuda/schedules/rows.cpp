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
constexpr int least_lanes = 4;
constexpr int most_lanes = 1024;

struct Pass {
  Expr fold;
  Exprs term;  // with the kernel's last index for the fold's own
};

// The folds that a row shares, each after those that it uses.
std::vector<Pass> find_passes(const Problem& problem, ExprSpan roots) {
  const auto is_shared = [&](Expr node) {
    const Expr fold = node->op == Op::get ? node->operands[0] : node;
    return fold->op == Op::fold && (fold->axes >> problem.kept.back() & 1U) == 0 && fold->extents().size() == 1 &&
           fold->extents()[0]->is_constant() && fold->extents()[0]->integer() == problem.kernel.domain.back();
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

}  // namespace

std::optional<Plan> plan_rows(const Problem& problem) {
  Graph& graph = problem.graph;
  const auto& write = std::get<Write>(problem.kernel.sink);
  if (problem.kept.empty() || write.effects != nullptr) return std::nullopt;
  std::vector<Pass> passes = find_passes(problem, roots_of(write.assignments));
  if (passes.empty()) return std::nullopt;

  Generator generator = problem.generator();
  Exprs parts;
  bool commutative = true;
  for (const Pass& pass : passes) {
    for (const Expr part : graph.parts(pass.fold)) parts.push_back(part);
    commutative = commutative && pass.fold->traits.commutative;
  }
  const Staged totals = stage(generator, "Totals", "totals", parts);

  const Axes last = {problem.kept.back()}, others(problem.kept.begin(), problem.kept.end() - 1);
  Streams::Work work{last, others, {}, with_staged(graph, write.assignments, {&totals, 1}), 16, false};
  const Expr along = graph.index(0, last[0], problem.kernel.domain.back());
  for (Pass& pass : passes) {
    const Exprs term = with_staged(graph, pass.fold->operands[0]->operands, {&totals, 1});
    pass.term = substitute(graph, term, {pass.fold->level, {graph.cast(along, pass.fold->extents()[0]->type)}});
    work.values.insert(work.values.end(), pass.term.begin(), pass.term.end());
  }
  Streams streams(problem, work);

  const std::int64_t packs = streams.packs;
  const int usual = streams.unroll_for(rows_batch_bytes, 16), most = streams.unroll_for(most_resident_bytes, 32);
  // A warp needs no barriers, and a few lanes are enough to move whole sectors.
  int lanes = power_of_2(ceil_div(packs, usual), packs <= 32 * std::int64_t{most} ? 32 : block_threads);
  lanes = std::max({lanes, power_of_2(ceil_div(packs, most), most_lanes), power_of_2(least_lanes, packs)});
  const bool resident = packs <= std::int64_t{lanes} * most;
  const int unroll = static_cast<int>(resident ? ceil_div(packs, lanes) : usual),
            threads = std::max(lanes, block_threads / 2);

  generator.declare("template <int number>\nstruct Pass {};\n");
  generator.constant("threads", threads);
  generator.constant("lanes", lanes);
  generator.constant("passes", std::ssize(passes));
  generator.constant("resident", resident);
  generator.constant("commutative", commutative);
  generator.number("rows", problem.points(others));
  streams.define(generator, unroll);
  for (std::size_t k = 0; k < passes.size(); ++k) define_pass(generator, problem, streams, passes[k], k, totals);
  streams.define_assign(generator, {totals.record});
  generator.include("warps");
  generator.include("assign");
  generator.include("rows");
  generator.launch({"rows", threads}, ceil_div(problem.points(others), threads / lanes));
  return generator.finish(
      fmt::format("{} folds of each row and then its results, {} threads to a row, {}, in {}", passes.size(), lanes,
                  resident ? "kept in registers" : "read again from the cache", streams.describe(unroll)));
}

}  // namespace ricci::backend::cuda
