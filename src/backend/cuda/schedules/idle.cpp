#include "backend/cuda/schedules/idle.hpp"

namespace ricci::backend::cuda {

bool define_is_wanted(Generator& generator, ir::Graph& graph, ir::Expr mask) {
  ir::Expr wanted = mask;
  if (mask != nullptr && mask->is(ir::Prim::lt) && mask->operands[0]->op == ir::Op::index)
    wanted = graph.lt(graph.integer(0), mask->operands[1]);
  const bool is_known = wanted != nullptr && wanted->axes == 0 && wanted->speculatable;
  generator.function(Returns::scalar(ir::Type::boolean), "is_wanted", {}, {{is_known ? wanted : graph.boolean(true)}});
  return is_known && wanted == mask;
}

}  // namespace ricci::backend::cuda
