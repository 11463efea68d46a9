// Scans that multiply gains. One task takes a row from end to end, so the only products that the steps themselves
// would not make are those within a vector.
#include "backend/cpu/schedules/gains.hpp"

#include <algorithm>

#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cpu {
namespace {

// A float64 holds the product of this many float32s.
constexpr int most_multiplied_lanes = 8;

void promote_to_float64(ir::Graph& graph, ir::Scan& scan) {
  const auto widened = [](ir::Type type) { return is_float(type) ? ir::Type::float64 : type; };
  ir::Exprs before, identity;
  for (std::size_t k = 0; k < scan.term.size(); ++k) {
    const ir::Type type = scan.term[k]->type;
    before.push_back(graph.cast(graph.parameter(0, k, widened(type)), type));
    identity.push_back(graph.cast(scan.monoid.identity->operands[k], widened(type)));
    scan.term[k] = graph.cast(scan.term[k], widened(type));
  }
  scan.monoid.identity = graph.tuple(identity);
  scan.monoid.combine = scan.monoid.append =
      rewrite(graph, {&scan.monoid.combine, 1}, [&](ir::Expr node, ir::ExprSpan operands) -> ir::Expr {
        if (node->op == ir::Op::parameter) return graph.parameter(node->level, node->position, widened(node->type));
        return node->op == ir::Op::cast ? operands[0] : nullptr;
      })[0];
  substitute_states(graph, scan, before);
}

// Taken one step at a time, the gains' product is never used. It would only end up subnormal, and so slow.
void forget_gains(ir::Graph& graph, ir::Monoid& monoid) {
  const std::size_t parts = parts_of_state(monoid);
  ir::Exprs state = graph.parts(monoid.combine);
  for (std::size_t k = parts; k < 2 * parts; ++k) state[k] = monoid.identity->operands[k];
  monoid.combine = monoid.append = graph.tuple(state);
}

}  // namespace

void tune_gains(Draft& draft, schedule::Nest& nest) {
  auto* const scan = std::get_if<ir::Scan>(&nest.kernel.sink);
  if (scan == nullptr || !multiplies_gains(scan->monoid)) return;
  draft.may_split = false;
  int& lanes = draft.schedule.sink_style.lanes;
  if (lanes > 1 && scan->term[0]->type == ir::Type::float32) {
    lanes = std::min(lanes, most_multiplied_lanes);
    return promote_to_float64(*nest.graph, *scan);
  }
  lanes = 1;
  if (scan->monoid.traits.reducer == ir::Reducer::affine) forget_gains(*nest.graph, scan->monoid);
}

}  // namespace ricci::backend::cpu
