#include <algorithm>

#include "base/fail.hpp"
#include "ir/program.hpp"
#include "ir/rewrite.hpp"
#include "ir/sinks/all.hpp"

namespace ricci::ir {
namespace {

bool all_int64(ExprSpan values) {
  return std::all_of(values.begin(), values.end(), [](Expr value) { return value->type == Type::int64; });
}

bool have_types(ExprSpan values, std::span<const Type> types) {
  return std::equal(values.begin(), values.end(), types.begin(), types.end(),
                    [](Expr value, Type type) { return value->type == type; });
}

void verify_node(const Program& program, const Kernel& kernel, const Node& node) {
  const ExprSpan operands = node.operands;
  switch (node.op) {
    case Op::argument: return require_rule(node.position < program.scalars.size(), "an argument has a scalar");
    case Op::index:
      return require_rule(node.level != 0 || node.position < kernel.domain.size(),
                          "an index has an axis in the domain");
    case Op::bitcast: return require_rule(size_of(node.type) == size_of(operands[0]->type), "a bitcast keeps the size");
    case Op::tuple:
      return require_rule(std::find(node.parts.begin(), node.parts.end(), Type::tuple) == node.parts.end(),
                          "tuples are flat");
    case Op::load:
    case Op::store:
    case Op::atomic:
      require_rule(operands[0]->type == Type::token, "memory is reached through a token");
      return verify_access(program, *node.buffer, node.subscripts(),
                           node.op == Op::load ? node.type : operands[1]->type);
    case Op::check:
      require_rule(node.position < program.checks.size(), "a check has a site");
      return require_rule(operands[0]->type == Type::boolean && operands[1]->type == operands[2]->type &&
                              operands[3]->type == Type::int64,
                          "a check takes a condition, two values of one type and an int64");
    case Op::if_:
      return require_rule(node.type != Type::tuple || have_types(operands[2]->operands, node.parts),
                          "arms agree in type");
    case Op::while_:
      require_rule(operands[1]->type == Type::boolean && have_types(operands[2]->operands, node.parts),
                   "a loop's state keeps its types");
      break;
    case Op::fold:
      require_rule(all_int64(node.extents()), "extents are int64");
      verify_monoid(monoid_of(&node), operands[0]->operands);
      break;
    default: return;
  }
  require_rule(node.level > 0 && node.free_levels >> node.level == 0,
               "a binder's level is above all that are free in it");
}

void verify_kernel(const Program& program, const Kernel& kernel) {
  require_rule(
      std::all_of(kernel.domain.begin(), kernel.domain.end(), [](std::int64_t extent) { return extent >= 0; }) &&
          folded_axes(kernel) <= kernel.domain.size(),
      "a domain is a box that holds its folded axes");
  const Exprs all = roots(kernel);
  for (const Expr node : postorder(all)) verify_node(program, kernel, *node);

  const Monoid* monoid = sink_monoid(kernel);
  for (const Expr root : all) {
    const bool in_monoid = monoid != nullptr && (root == monoid->combine || root == monoid->append);
    require_rule((root->free_levels & ~std::uint64_t{1} & ~(in_monoid ? std::uint64_t{1} << monoid->level : 0)) == 0,
                 "every index and parameter is bound");
  }
  with_rules(kernel, [&](auto rules, const auto& sink) { rules.verify(sink, program); });
}

}  // namespace

void require_rule(bool holds, std::string_view rule) {
  if (!holds) internal_error(fmt::format("the IR breaks the rule that {}", rule));
}

void verify_mask(Expr mask) { require_rule(mask == nullptr || mask->type == Type::boolean, "a mask is boolean"); }

void verify_access(const Program& program, const Buffer& buffer, ExprSpan subscripts, Type type) {
  require_rule(buffer.slot < program.slots.size(), "a buffer has a slot");
  require_rule(buffer.shape.size() == subscripts.size() && all_int64(subscripts), "each axis has an int64 subscript");
  require_rule(buffer.type == type, "a buffer holds its own type");
}

void verify_monoid(const Monoid& monoid, ExprSpan term) {
  const std::span<const Type> types = monoid.identity->parts;
  require_rule(have_types(term, types) && have_types(monoid.combine->operands, types) &&
                   (monoid.append == nullptr || have_types(monoid.append->operands, types)),
               "a monoid's terms, identity and operations agree in type");
}

void verify_assignments(const Program& program, std::span<const Assignment> assignments) {
  for (const Assignment& assignment : assignments) {
    verify_mask(assignment.mask);
    verify_access(program, *assignment.buffer, assignment.subscripts, assignment.value->type);
  }
}

void verify(const Program& program) {
  for (const Kernel& kernel : program.kernels) verify_kernel(program, kernel);
  for (const Loop& loop : program.loops) {
    require_rule(loop.first <= loop.last && loop.last <= program.kernels.size(), "a loop spans kernels");
  }
  require_rule(std::ranges::is_sorted(program.loops, {}, &Loop::first), "loops are listed in order");
}

}  // namespace ricci::ir
