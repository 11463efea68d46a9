#include "transform/passes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform {

using ir::Expr;
using ir::Op;

namespace {

std::set<std::uint32_t> check_sites(ir::ExprSpan nodes) {
  std::set<std::uint32_t> sites;
  for (const Expr node : nodes) {
    if (node->op == Op::check) sites.insert(node->position);
  }
  return sites;
}

// One that can fail stays, unless the others are sure to evaluate whatever can fail in it.
void remove_dead_assignments(std::vector<ir::Assignment>& all, const std::vector<bool>& needed) {
  const auto is_needed = [&](const ir::Assignment& one) { return needed[one.buffer->slot]; };
  if (std::ranges::all_of(all, is_needed)) return;
  ir::Write live;
  std::ranges::copy_if(all, std::back_inserter(live.assignments), is_needed);
  const ir::Exprs sure = unconditional_nodes({{}, std::move(live)});
  const std::set<Expr> evaluated(sure.begin(), sure.end());
  const auto may_fail = [&](Expr node) { return node->contains(Op::check) && !evaluated.contains(node); };
  std::erase_if(all, [&](const ir::Assignment& one) {
    return !is_needed(one) && check_sites(ir::postorder(ir::roots_of({&one, 1}), may_fail)).empty();
  });
}

// A kernel of a loop may be needed by one that comes before it, in the next step.
void note_what_steps_need(const ir::Program& program, const ir::Loop& loop, std::vector<bool>& needed) {
  std::vector<bool> seen(loop.last - loop.first);
  for (bool again = true; std::exchange(again, false);) {
    for (std::size_t k = seen.size(); k-- > 0;) {
      if (seen[k]) continue;
      const ir::Kernel& kernel = program.kernels[loop.first + k];
      const std::vector<const ir::Buffer*> written = buffers_written(kernel);
      if (!contains(kernel, Op::check) && std::ranges::none_of(written, [&](auto* one) { return needed[one->slot]; }))
        continue;
      seen[k] = again = true;
      for (const ir::Buffer* buffer : buffers_read(kernel)) needed[buffer->slot] = true;
      for (const ir::Buffer* target : written) needed[target->slot] = needed[target->slot] || reads_targets(kernel);
    }
  }
}

}  // namespace

// Overrides apply here, so a function deep inside another's body is still found by name.
void inline_calls(ir::Program& program, const ir::Dispatch& dispatch) {
  constexpr int deepest = 256;
  ir::Graph& graph = *program.graph;
  for (ir::Kernel& kernel : program.kernels) {
    for (int depth = 0; contains(kernel, Op::call); ++depth) {
      rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
        if (node->op != Op::call) return nullptr;
        if (depth == deepest) {
          fail(ErrorKind::limit, "calls nest over {} deep, the limit, at {}; do overrides call each other?", deepest,
               node->callee->name());
        }
        return graph.tuple(node->callee->expand(program, operands, dispatch));
      });
    }
  }
}

// A kernel goes if it has no points, or if it cannot fail and writes only temporaries that nothing reads. So does one
// such assignment among several.
void remove_dead_kernels(ir::Program& program, bool trusts_later_checks) {
  std::set<std::uint32_t> trusted_sites;
  std::vector<bool> needed(program.slots.size()), live(program.kernels.size());
  for (std::size_t slot = 0; slot < needed.size(); ++slot)
    needed[slot] = program.slots[slot].role != ir::Slot::Role::temporary;
  for (std::size_t k = live.size(); k-- > 0;) {
    ir::Kernel& kernel = program.kernels[k];
    const ir::Loop* loop = program.loop_around(k);
    if (loop != nullptr && k + 1 == loop->last) {
      const ir::Loop& outermost = *program.loops_around(k).front();
      if (k + 1 == outermost.last && outermost.count > 0) note_what_steps_need(program, outermost, needed);
    }
    if (!has_effect(kernel) || (loop != nullptr && program.runs_of(k) == 0)) continue;
    const ir::Exprs checking =
        postorder(roots(std::as_const(kernel)), [](Expr node) { return node->contains(Op::check); });
    live[k] = std::ranges::any_of(buffers_written(kernel), [&](const ir::Buffer* b) { return needed[b->slot]; }) ||
              !std::ranges::includes(trusted_sites, check_sites(checking));
    if (!live[k]) continue;
    // Under a guard, a check may miss points that an earlier kernel reaches.
    if (trusts_later_checks && !checking.empty()) trusted_sites.merge(check_sites(unconditional_nodes(kernel)));
    if ((std::holds_alternative<ir::Write>(kernel.sink) || std::holds_alternative<ir::Scan>(kernel.sink)) &&
        loop == nullptr) {
      remove_dead_assignments(*assignments(kernel), needed);
    }
    for (const ir::Buffer* buffer : buffers_read(kernel)) needed[buffer->slot] = true;
    if (reads_targets(kernel)) {
      for (const ir::Buffer* target : buffers_written(kernel)) needed[target->slot] = true;
    }
  }
  std::size_t next = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (live[next++]) out.push_back(std::move(kernel));
  });
}

void replace_kernels(ir::Program& program, FunctionRef<void(ir::Kernel, std::vector<ir::Kernel>&)> expand) {
  std::vector<ir::Kernel> all, replacements;
  std::vector<std::size_t> new_position;
  for (ir::Kernel& kernel : program.kernels) {
    new_position.push_back(all.size());
    replacements.clear();
    const std::set<std::uint32_t> statements = kernel.statements;
    expand(std::move(kernel), replacements);
    for (ir::Kernel& replacement : replacements) replacement.statements.insert(statements.begin(), statements.end());
    std::move(replacements.begin(), replacements.end(), std::back_inserter(all));
  }
  new_position.push_back(all.size());
  program.kernels = std::move(all);
  for (ir::Loop& loop : program.loops) loop = {new_position[loop.first], new_position[loop.last], loop.count};
  std::erase_if(program.loops, [](const ir::Loop& loop) { return loop.first == loop.last; });
}

}  // namespace ricci::transform
