#include "transform/grad/sums.hpp"

#include <algorithm>

#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using namespace grad;

using Chooser = FunctionRef<bool(const Extents& domain, Expr sum)>;
using Taker = FunctionRef<void(ir::Kernel kernel, Expr sum)>;

bool only_assigns(const ir::Kernel& kernel, Expr sum) {
  const auto is_part = [&](const ir::Assignment& one) {
    const Expr value = one.value->op == ir::Op::cast ? one.value->operands[0] : one.value;
    return one.mask == nullptr && value->op == ir::Op::get && value->operands[0] == sum;
  };
  const std::vector<const ir::Buffer*> read = ir::buffers_read(kernel), written = ir::buffers_written(kernel);
  return std::ranges::all_of(*ir::assignments(kernel), is_part) &&
         std::ranges::find_first_of(read, written) == read.end();
}

/// Hands each chosen sum to `take` in a kernel of its own, and the rest of the kernel to `keep`.
void isolate_sums(ir::Program& program, ir::Kernel kernel, Chooser is_chosen, Taker take,
                  FunctionRef<void(ir::Kernel)> keep) {
  ir::Graph& graph = *program.graph;
  if (!std::holds_alternative<ir::Write>(kernel.sink) || !contains(kernel, ir::Op::fold))
    return keep(std::move(kernel));
  std::unordered_map<Expr, Expr> stored;
  for (const Expr node : unconditional_nodes(kernel)) {
    if (node->op != ir::Op::fold || node->traits.reducer != ir::Reducer::sum || node->level != 1 ||
        !has_fixed_extents(node) || !is_chosen(kernel.domain, node)) {
      continue;
    }
    if (only_assigns(kernel, node)) return take(std::move(kernel), node);
    std::vector<ir::Kernel> storing;
    stored[node] = graph.tuple(Stream(program, storing).store(graph.parts(node), kernel.domain));
    for (ir::Kernel& own : storing) isolate_sums(program, std::move(own), is_chosen, take, keep);
  }
  if (!stored.empty())
    ir::rewrite(graph, kernel, [&](Expr node, ExprSpan) { return stored.contains(node) ? stored.at(node) : nullptr; });
  keep(std::move(kernel));
}

}  // namespace

void finish_derivative(ir::Program& program) {
  const std::int64_t budget = largest_slot(program);
  const auto repeats = [](const Extents& domain, Expr sum) { return repeats_inner_sums(domain, sum); };
  const auto is_guarded = [&](const Extents& domain, Expr sum) {
    return has_guarded_products(*program.graph, domain, sum);
  };
  std::vector<Run> runs;
  for (Run& run : take_runs(program)) {
    if (run.steps) {
      runs.push_back(std::move(run));
      continue;
    }
    const auto as_loop = [&](ir::Kernel kernel, Expr sum) {
      runs.push_back(in_blocks(program, std::move(kernel), sum, budget));
      runs.emplace_back();
    };
    runs.emplace_back();
    for (ir::Kernel& kernel : run.kernels) {
      isolate_sums(program, std::move(kernel), repeats, as_loop,
                   [&](ir::Kernel rest) { runs.back().kernels.push_back(std::move(rest)); });
    }
  }
  for (Run& run : runs) {
    const auto unguard = [&](const ir::Kernel& kernel, Expr sum) {
      add_without_guards(Stream(program, run.kernels), kernel, sum);
    };
    for (ir::Kernel& kernel : std::exchange(run.kernels, {})) {
      isolate_sums(program, std::move(kernel), is_guarded, unguard,
                   [&](ir::Kernel rest) { run.kernels.push_back(std::move(rest)); });
    }
  }
  put_runs(program, std::move(runs));
}

}  // namespace ricci::transform
