#include "backend/cpu/emit/log_sum.hpp"

#include <algorithm>
#include <cfloat>

#include "backend/cpu/emit/arithmetic.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr std::size_t side_by_side = 4;

// The tests in `combine` that hold when its left state has the greater maximum, and that is finite: which of the two
// leads, and whether their difference is a number. Running `combine` itself keeps any override of exp in force.
ir::Exprs tests_of_the_lead(const ir::Block& combine) {
  ir::Exprs tests;
  for (const ir::Statement& statement : combine.statements) {
    const ir::Expr node = statement.node;
    if (!node->is(Prim::le) && !node->is(Prim::eq)) continue;
    const ir::Expr a = node->operands[0], b = node->operands[1];
    const bool leads = a->op == ir::Op::parameter && a->position == 2 && b->op == ir::Op::parameter && b->position == 0;
    const bool of_difference = a == b && a->op == ir::Op::where && std::ranges::count(tests, a->operands[0]) != 0;
    if (node->is(Prim::le) ? leads : of_difference) tests.push_back(node);
  }
  return tests;
}

}  // namespace

Regs append_to_log_sum(Evaluator& evaluator, const ir::Statement& fold, const Regs& state, Points places) {
  Code& code = evaluator.code;
  const ir::Block& combine = fold.blocks[1];
  std::vector<Point> points(places.begin(), places.end());
  std::vector<Regs> terms;
  Reg greatest = state[0];
  for (const Point& point : points) {
    // A NaN is passed over here, but spoils the sum.
    const Reg term = terms.emplace_back(emit(code, point[fold.blocks[0].results]))[0];
    greatest = code.select(code.binary("fcmp ogt", term, greatest), term, greatest);
  }
  points.push_back(points[0]);
  terms.push_back(state);

  const double limit = greatest.type == Type::float32 ? FLT_MAX : DBL_MAX;
  const Reg below = primitive(code, Prim::min, {greatest, real(greatest.type, limit)});
  const Regs empty = {primitive(code, Prim::max, {below, real(greatest.type, -limit)}), real(greatest.type, -0.0)};
  const ir::Exprs outer = std::exchange(evaluator.assumed, tests_of_the_lead(combine));
  Reg sum = empty[1];
  for (std::size_t first = 0; first < points.size(); first += side_by_side) {
    const Points together = Points(points).subspan(first, std::min(side_by_side, points.size() - first));
    for (std::size_t k = 0; k < together.size(); ++k) {
      together[k].bind(combine.parameters, empty);
      together[k].bind(combine.parameters, terms[first + k], 2);
    }
    evaluator.run(combine, together);
    for (const Point& point : together) sum = primitive(code, Prim::add, {sum, point[combine.results][1].emit(code)});
  }
  evaluator.assumed = outer;
  return {greatest, sum};
}

}  // namespace ricci::backend::cpu
