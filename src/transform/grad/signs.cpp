#include "transform/grad/signs.hpp"

#include <algorithm>

#include "ir/callee.hpp"
#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"

namespace ricci::transform::grad {
namespace {

using ir::Op;
using ir::Prim;

Sign sign_of_number(double least) {
  return least > 0 ? Sign::positive : least == 0 ? Sign::flat_at_zero : Sign::unknown;
}

Sign sign_of_sum(Sign a, Sign b) { return std::min(a, b) == Sign::unknown ? Sign::unknown : std::max(a, b); }

Sign sign_of_greater(Sign a, Sign b) { return std::max(a, b) == Sign::positive ? Sign::positive : std::min(a, b); }

// Whatever its arguments. Exponentials may underflow, and their slopes then do too.
bool is_never_negative(Expr call) {
  return is_call_of(call, {"exp", "exp2", "exp10", "logistic", "cosh", "abs", "fabs", "abs2", "hypot"});
}

// The other parts of a logsumexp's state sum weights.
Sign sign_of_total(ir::Reducer reducer, std::size_t part, Sign term, std::size_t parts) {
  if (reducer == ir::Reducer::logsumexp) return part == 0 ? Sign::unknown : Sign::flat_at_zero;
  const bool keeps_sign = reducer == ir::Reducer::sum || reducer == ir::Reducer::min || reducer == ir::Reducer::max ||
                          (reducer == ir::Reducer::product && parts == 1);
  return keeps_sign ? term : Sign::unknown;
}

}  // namespace

// A slot's sign is that of all that is ever written to it, so it is known only after its last writer.
Signs::Signs(ir::Program& program, const std::vector<Run>& runs, const Activity& activity)
    : graph_(*program.graph), activity_(activity), given_(program.scalars) {
  std::map<std::uint32_t, const ir::Kernel*> last_writers;
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) last_writers[buffer->slot] = &kernel;
    }
  }
  std::map<std::uint32_t, Sign> written;
  for (const Run& run : runs) {
    for (const ir::Kernel& kernel : run.kernels) {
      note_writes(kernel, written);
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
        if (last_writers.at(buffer->slot) == &kernel) slots_[buffer->slot] = written.at(buffer->slot);
      }
    }
  }
}

void Signs::note_writes(const ir::Kernel& kernel, std::map<std::uint32_t, Sign>& written) {
  const auto note = [&](const ir::Buffer& buffer, Sign sign, Expr value) {
    Sign& known = written.try_emplace(buffer.slot, sign).first->second;
    known = std::min(known, sign);
    if (known != Sign::unknown) std::ranges::copy(scalars_under(value), std::back_inserter(scalars_[buffer.slot]));
  };
  ir::match(
      kernel,
      [&](const ir::Write& write) {
        for (const ir::Assignment& one : write.assignments) note(*one.buffer, of(one.value), one.value);
      },
      [&](const ir::Scatter& scatter) {
        for (std::size_t k = 0; k < scatter.term.size(); ++k) {
          const Sign sign = sign_of_total(scatter.monoid.traits.reducer, k, of(scatter.term[k]), scatter.term.size());
          // The identity of a logsumexp is replaced before its logarithm is taken.
          if (scatter.monoid.traits.reducer == ir::Reducer::logsumexp) written.erase(scatter.targets[k]->slot);
          note(*scatter.targets[k], sign, scatter.term[k]);
        }
      },
      [&](const ir::OneOf<ir::Reduce, ir::Scan, ir::Select, ir::Sort> auto&) {
        for (const ir::Buffer* buffer : ir::buffers_written(kernel)) note(*buffer, Sign::unknown, nullptr);
      });
}

Sign Signs::of(Expr value) {
  for (const Expr node : ir::postorder({&value, 1}, [&](Expr node) { return !nodes_.contains(node); }))
    nodes_[node] = derive(node);
  return nodes_.at(value);
}

Expr Signs::is_least(Expr value) {
  Expr holds = graph_.eq(value, graph_.real(0, value->type));
  for (const Expr scalar : scalars_under(value))
    holds = graph_.both(holds, graph_.le(graph_.real(0, scalar->type), scalar));
  return holds;
}

// Those whose sign is presumed. That of a square does not depend on what is squared.
Exprs Signs::scalars_under(Expr value) const {
  std::set<Expr, decltype([](Expr a, Expr b) { return a->id < b->id; })> scalars;
  ir::postorder({&value, 1}, [&](Expr node) {
    const bool is_square = node->is(Prim::mul) && node->operands[0] == node->operands[1];
    if (is_square || (node->type != ir::Type::tuple && nodes_.at(node) == Sign::unknown)) return false;
    if (is_never_negative(node)) return false;
    if (node->op == Op::argument) scalars.insert(node);
    if (node->op == Op::load && scalars_.contains(node->buffer->slot))
      scalars.insert(scalars_.at(node->buffer->slot).begin(), scalars_.at(node->buffer->slot).end());
    return true;
  });
  return {scalars.begin(), scalars.end()};
}

Sign Signs::derive(Expr node) const {
  if (!ir::is_float(node->type)) return Sign::unknown;
  const auto operand = [&](std::size_t k) { return nodes_.at(node->operands[k]); };
  switch (node->op) {
    case Op::constant: return sign_of_number(ir::to_double(node->bits, node->type));
    case Op::argument:
      if (activity_.of_scalar(node->position) || ir::is_half(node->type)) return Sign::unknown;
      return ir::to_double(given_[node->position], node->type) < 0 ? Sign::unknown : Sign::flat_at_zero;
    case Op::load: return slots_.contains(node->buffer->slot) ? slots_.at(node->buffer->slot) : Sign::unknown;
    case Op::cast:
      return ir::is_float(node->operands[0]->type) ? operand(0)
                                                   : sign_of_number(static_cast<double>(node->operands[0]->range.low));
    case Op::where:
    case Op::if_: return std::min(operand(1), operand(2));
    case Op::get: {
      const Expr tuple = node->operands[0];
      if (tuple->op == Op::call) return tuple->parts.size() == 1 ? of_call(tuple) : Sign::unknown;
      if (tuple->op != Op::fold) return Sign::unknown;
      const Sign term = nodes_.at(tuple->operands[0]->operands[node->position]);
      return sign_of_total(tuple->traits.reducer, node->position, term, tuple->parts.size());
    }
    case Op::prim: break;
    default: return Sign::unknown;
  }
  if (node->is(Prim::mul) && node->operands[0] == node->operands[1]) return std::max(operand(0), Sign::flat_at_zero);
  if (node->is(Prim::mul) || node->is(Prim::mul_rounded) || node->is(Prim::min))
    return std::min(operand(0), operand(1));
  if (node->is(Prim::add)) return sign_of_sum(operand(0), operand(1));
  if (node->is(Prim::max)) return sign_of_greater(operand(0), operand(1));
  if (node->is(Prim::div)) return operand(1) != Sign::unknown ? operand(0) : Sign::unknown;
  if (node->is(Prim::abs)) return std::max(operand(0), Sign::flat_at_zero);
  return node->is(Prim::sqrt) ? operand(0) : Sign::unknown;
}

Sign Signs::of_call(Expr call) const {
  if (is_never_negative(call)) return Sign::flat_at_zero;
  const auto operand = [&](std::size_t k) { return nodes_.at(call->operands[k]); };
  if (is_call_of(call, {"sqrt", "cbrt"}) && call->operands.size() == 1) return operand(0);
  if (is_call_of(call, {"pow"}) && call->operands.size() == 2) return operand(0);
  if (is_call_of(call, {"fmax"}) && call->operands.size() == 2) return sign_of_greater(operand(0), operand(1));
  if (is_call_of(call, {"clamp"}) && call->operands.size() == 3)
    return std::min(sign_of_greater(operand(0), operand(1)), operand(2));
  return Sign::unknown;
}

bool is_call_of(Expr node, std::initializer_list<std::string_view> names) {
  return node->op == Op::call && std::ranges::find(names, node->callee->name()) != names.end();
}

}  // namespace ricci::transform::grad
