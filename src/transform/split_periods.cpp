// `x[mod(i)]` over many turns costs a division and a gather at each point. With an axis for the turn and one within it,
// the same read is contiguous.
#include <algorithm>
#include <optional>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Expr;
using ir::Prim;

// The last, partial turn takes a kernel of its own, which fewer points would not pay for.
constexpr std::int64_t fewest_periodic_points = 1 << 16, fewest_turns = 2;

struct Period {
  Expr index;
  std::int64_t length;
};

// The period of a division or remainder whose dividend is an index plus a constant that is not negative.
std::optional<Period> period_of(Expr node) {
  if ((!node->is(Prim::rem) && !node->is(Prim::div)) || node->type != ir::Type::int64 ||
      !node->operands[1]->is_constant())
    return {};
  const ir::Linear form = ir::linear_form(node->operands[0]);
  if (form.terms.size() != 1 || form.terms[0].coefficient != 1 || node->operands[0]->range.low < 0) return {};
  const Period period{form.terms[0].atom, node->operands[1]->integer()};
  const bool recurs = period.index->op == ir::Op::index && period.index->level == 0 && period.length > 1 &&
                      period.index->integer() / period.length >= fewest_turns;
  return recurs ? std::optional(period) : std::nullopt;
}

// The kernel for `turns` turns from the `first`, each cut to `length`. The turn gets a new last axis.
ir::Kernel in_turns(ir::Graph& graph, ir::Kernel kernel, Period period, std::int64_t first, std::int64_t turns,
                    std::int64_t length) {
  const std::size_t axis = period.index->position;
  const Expr turn = graph.add(graph.index(0, kernel.domain.size(), turns), graph.size(first));
  const Expr within = graph.index(0, axis, length), whole = graph.size(period.length);
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan) -> Expr {
    if (node == period.index) return graph.add(graph.mul(turn, whole), within);
    const std::optional<Period> own = period_of(node);
    if (!own || own->index != period.index || own->length != period.length) return nullptr;
    const std::int64_t shift = ir::linear_form(node->operands[0]).constant;
    const Expr place = graph.add(within, graph.size(shift % period.length)), stays = graph.lt(place, whole);
    const Expr quotient = graph.add(turn, graph.size(shift / period.length));
    return node->is(Prim::rem) ? graph.where(stays, place, graph.sub(place, whole))
                               : graph.where(stays, quotient, graph.add(quotient, graph.integer(1)));
  });
  kernel.domain[axis] = length;
  kernel.domain.push_back(turns);
  return kernel;
}

std::optional<Period> period_in_subscripts(const ir::Kernel& kernel) {
  const ir::Exprs nodes = postorder(roots(kernel));
  for (const Expr load : nodes) {
    for (const Expr subscript : load->op == ir::Op::load ? load->subscripts() : ir::ExprSpan()) {
      if (const std::optional<Period> period = subscript->is(Prim::rem) ? period_of(subscript) : std::nullopt)
        return period;
    }
  }
  return {};
}

}  // namespace

void split_periods(ir::Program& program) {
  std::size_t next = 0;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& out) {
    const bool may_split = program.loop_around(next++) == nullptr && is_plain_write(kernel) &&
                           !contains(kernel, ir::Op::fold) && ir::volume(kernel.domain) >= fewest_periodic_points &&
                           kernel.domain.size() < 64 &&
                           std::ranges::none_of(*assignments(kernel), &ir::Assignment::per_row);
    const std::optional<Period> period = may_split ? period_in_subscripts(kernel) : std::nullopt;
    if (!period) return out.push_back(std::move(kernel));
    const std::int64_t turns = period->index->integer() / period->length,
                       rest = period->index->integer() % period->length;
    out.push_back(in_turns(*program.graph, kernel, *period, 0, turns, period->length));
    if (rest > 0) out.push_back(in_turns(*program.graph, kernel, *period, turns, 1, rest));
  });
}

}  // namespace ricci::transform
