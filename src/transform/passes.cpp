#include "transform/passes.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>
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

}  // namespace

void run_passes(ir::Program& program, const ir::Dispatch& dispatch, bool fuses_rows) {
  inline_calls(program, dispatch);
  verify(program);
  // The reference device checks the optimisations, so it goes without them.
  const bool optimise = dispatch.target != Target::reference;
  const Sweeps sweeps = fuses_rows ? most_sweeps(dispatch.target) : Sweeps::none;
  remove_dead_kernels(program);
  if (optimise) fuse(program, sweeps);
  protect_reads(program);
  if (optimise) drop_guarded_checks(program);
  if (optimise) simplify(program);
  expose_reductions(program, sweeps);
  if (dispatch.target == Target::cpu) store_column_work(program);
  if (optimise) write_in_passing(program);
  verify(program);
}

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
    const std::size_t folded = std::holds_alternative<ir::Reduce>(kernel.sink) ? folded_axes(kernel) : 0;
    const bool has_points = ir::volume(std::span(kernel.domain).first(kernel.domain.size() - folded)) != 0;
    if ((!has_points && !std::holds_alternative<ir::Select>(kernel.sink)) || (loop != nullptr && loop->count <= 0))
      continue;
    const ir::Exprs checking =
        postorder(roots(std::as_const(kernel)), [](Expr node) { return node->contains(Op::check); });
    live[k] = (loop != nullptr && !roots(kernel).empty()) ||
              std::ranges::any_of(buffers_written(kernel), [&](const ir::Buffer* b) { return needed[b->slot]; }) ||
              !std::ranges::includes(trusted_sites, check_sites(checking));
    if (!live[k]) continue;
    // Under a guard, a check may miss points that an earlier kernel reaches.
    if (trusts_later_checks && !checking.empty()) trusted_sites.merge(check_sites(unconditional_nodes(kernel)));
    if (auto* write = std::get_if<ir::Write>(&kernel.sink); write != nullptr && loop == nullptr) {
      std::erase_if(write->assignments, [&](const ir::Assignment& one) {
        return !needed[one.buffer->slot] && !contains({{}, ir::Write{{one}}}, Op::check);
      });
    }
    for (const ir::Buffer* buffer : buffers_read(kernel)) needed[buffer->slot] = true;
    // A scatter combines with what its targets hold.
    if (const auto* scatter = std::get_if<ir::Scatter>(&kernel.sink)) {
      for (const ir::Buffer* target : scatter->targets) needed[target->slot] = true;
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
    expand(std::move(kernel), replacements);
    std::move(replacements.begin(), replacements.end(), std::back_inserter(all));
  }
  new_position.push_back(all.size());
  program.kernels = std::move(all);
  for (ir::Loop& loop : program.loops) loop = {new_position[loop.first], new_position[loop.last], loop.count};
  std::erase_if(program.loops, [](const ir::Loop& loop) { return loop.first == loop.last; });
}

bool contains(const ir::Kernel& kernel, ir::Op op) {
  return std::ranges::any_of(roots(kernel), [&](ir::Expr root) { return root->contains(op); });
}

ir::Exprs unconditional_nodes(const ir::Kernel& kernel) {
  std::unordered_set<Expr> sure;
  const auto add = [&](Expr mask, ir::ExprSpan values, ir::ExprSpan more = {}) {
    if (mask != nullptr) return static_cast<void>(sure.insert(mask));
    sure.insert(values.begin(), values.end());
    sure.insert(more.begin(), more.end());
  };
  std::visit(
      [&](const auto& sink) {
        if constexpr (requires { sink.folded; }) {
          if (ir::volume(kernel.domain) != 0) add(nullptr, sink.term);
        }
        if constexpr (requires { sink.subscripts; }) add(sink.mask, sink.term, sink.subscripts);
        if constexpr (requires { sink.values; }) add(sink.mask, sink.values);
        if constexpr (requires { sink.assignments; }) {
          for (const ir::Assignment& a : sink.assignments) add(a.mask, {&a.value, 1}, a.subscripts);
        }
      },
      kernel.sink);
  sure.insert(effects_of(kernel));

  ir::Exprs order = postorder(roots(kernel));
  for (auto user = order.rbegin(); user != order.rend(); ++user) {
    const Expr node = *user;
    if (!sure.contains(node)) continue;
    const bool enters =
        node->op == Op::fold && std::ranges::all_of(node->extents(), [](Expr n) { return n->range.low > 0; });
    for (std::size_t k = 0; k < node->operands.size(); ++k) {
      const bool lazy = node->op == Op::if_ ? k > 0 : node->binds(k) && !(enters && k == 0);
      if (!lazy) sure.insert(node->operands[k]);
    }
  }
  std::erase_if(order, [&](Expr node) { return !sure.contains(node); });
  return order;
}

}  // namespace ricci::transform
