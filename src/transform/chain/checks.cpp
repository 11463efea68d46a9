// Tiles evaluate a factor everywhere, so one whose subscript can fail, as a gathered head's or a page's can, could lie
// under no mask and have no name. Such subscripts are checked by a kernel of their own, and then only held in range.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/cost.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/patterns/chain.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/picks.hpp"
#include "transform/chain/prepare.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// Fewer pairs are not tiled, or cost little either way.
constexpr std::int64_t fewest_gathered_pairs = 1 << 16;
constexpr std::int64_t pairs_for_a_check = 4;

bool holds_check(Expr node) { return node->contains(Op::check); }

bool has_plain_folds(const ir::Kernel& kernel) {
  return is_plain_write(kernel) && contains(kernel, Op::fold) && !contains(kernel, Op::while_) &&
         std::ranges::none_of(postorder(roots(kernel), holds_fold), ir::is_ragged) &&
         std::ranges::none_of(*assignments(kernel), &ir::Assignment::mask);
}

/// The size of the greatest matrix of products that can fail, and that a further fold may run over.
std::int64_t gathered_pairs(const ir::Program& program, const ir::Kernel& kernel) {
  const std::vector<const ir::Buffer*> written = buffers_written(kernel);
  const auto is_folded = [&](const ir::Kernel& reader) {
    const std::vector<const ir::Buffer*> read = buffers_read(reader);
    return contains(reader, Op::fold) && std::ranges::find_first_of(read, written) != read.end();
  };
  std::int64_t most = 0;
  for (const Expr node : postorder(roots(kernel), holds_fold)) {
    if (node->op != Op::fold || !holds_check(node) || holds_fold(node->operands[0])) continue;
    const Apart sum(*program.graph, node);
    const auto is_smaller = [&](const ir::Buffer* read) { return ir::volume(read->shape) <= ir::volume(sum.domain); };
    const bool is_named =
        std::ranges::all_of(buffers_read(kernel), is_smaller) && std::ranges::any_of(program.kernels, is_folded);
    if ((node->free_levels > 1 || is_named) && ir::volume(sum.domain) > 0 &&
        schedule::is_contraction(*program.graph, sum.value, sum.domain))
      most = std::max(most, ir::volume(sum.domain));
  }
  return most;
}

/// A boolean that makes one check wherever these values would. Null if that depends on more than light conditions.
Expr witness_of_check(ir::Graph& graph, ir::ExprSpan values, const builder::Extents& domain, Expr check) {
  const Expr no = graph.boolean(false), fails = graph.negation(check->operands[0]);
  std::unordered_map<Expr, Expr> known = {{check, graph.cast(check, ir::Type::boolean)}};
  const auto of = [&](ir::ExprSpan nodes) {
    Expr any = no;
    for (const Expr node : nodes) any = known.contains(node) ? graph.either(any, known.at(node)) : any;
    return any;
  };
  for (const Expr node : ir::postorder(values, &holds_check)) {
    Expr made = of(node->operands);
    if (node == check || made == no) continue;
    if (node->op == Op::if_) {
      const Expr condition = node->operands[0];
      if (!condition->speculatable || holds_fold(condition)) return nullptr;
      made = graph.if_(condition, of(node->operands.subspan(1, 1)), of(node->operands.last(1)));
    } else if (node->op == Op::fold) {
      if (of(node->operands.subspan(1)) != no) return nullptr;
      const ir::Monoid any = primitive_monoid(graph, ir::Prim::bit_or, {&no->type, 1}, node->level);
      if (made->uses_level(node->level) || ir::trip_count(node) == 0)
        made = graph.get(graph.fold(any, node->extents(), {&made, 1}), 0);
    }
    known[node] = made;
  }
  // The mask is searched only for a subscript that is bad.
  const Expr whole = of(values);
  const ir::Monoid any = primitive_monoid(graph, ir::Prim::bit_or, {&no->type, 1}, 1);
  const Expr folded = builder::fold_axes(graph, any, {&whole, 1}, domain, whole->axes & ~fails->axes).front();
  return fails->free_levels <= 1 ? graph.if_(fails, folded, no) : folded;
}

void check_first(ir::Program& program, ir::Kernel& kernel, std::int64_t pairs, std::vector<ir::Kernel>& out) {
  ir::Graph& graph = *program.graph;
  const Exprs values = roots(std::as_const(kernel));
  std::unordered_map<Expr, Expr> held;
  Expr all = graph.boolean(false);
  for (const Expr node : ir::postorder(values, &holds_check)) {
    const auto is_light = [](Expr operand) { return operand->speculatable && !operand->contains(Op::parameter); };
    if (node->op != Op::check || node->bits == 0 || !std::ranges::all_of(node->operands, is_light) ||
        ir::volume(Apart(graph, node).domain) > pairs / pairs_for_a_check) {
      continue;
    }
    const Expr witness = witness_of_check(graph, values, kernel.domain, node);
    if (witness == nullptr) continue;
    all = graph.either(all, witness);
    held[node] = unchecked(graph, node, static_cast<std::int64_t>(node->bits));
  }
  if (held.empty()) return;
  builder::Builder(program, out).store({&all, 1}, kernel.domain);
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan) { return held.contains(node) ? held.at(node) : nullptr; });
}

}  // namespace

void check_gathered_factors_first(ir::Program& program) {
  std::int64_t pairs = 0;
  for (const ir::Kernel& kernel : program.kernels) {
    if (contains(kernel, Op::check) && has_plain_folds(kernel))
      pairs = std::max(pairs, gathered_pairs(program, kernel));
  }
  if (pairs < fewest_gathered_pairs) return;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    if (has_plain_folds(kernel) && ir::volume(kernel.domain) != 0) check_first(program, kernel, pairs, out);
    out.push_back(std::move(kernel));
  });
}

}  // namespace ricci::transform::chain
