#include "frontend/notation/host_integer.hpp"

#include <unordered_map>

#include "base/scratch.hpp"
#include "ir/evaluate.hpp"
#include "ir/range.hpp"
#include "ir/rewrite.hpp"

namespace ricci::notation {
namespace {

using ir::Op;

bool is_arithmetic_on_scalars(ir::Expr value) {
  std::uint32_t allowed = 0;
  for (const Op op : {Op::constant, Op::argument, Op::prim, Op::cast, Op::where, Op::if_})
    allowed |= 1U << static_cast<unsigned>(op);
  return value->contains(Op::argument) && (value->contents & ~allowed) == 0;
}

}  // namespace

std::optional<HostInteger> HostInteger::of(ir::Expr value, DType type, const Excerpt& excerpt, Place place) {
  const ir::Range room = ir::full_range(ir::type_of(type));
  if (!is_arithmetic_on_scalars(value) || value->range.within(room.low, room.high)) return std::nullopt;
  HostInteger integer;
  integer.type_ = type;
  integer.excerpt_ = excerpt;
  integer.place_ = place;
  std::unordered_map<ir::Expr, std::size_t> positions;
  for (const ir::Expr node : ir::postorder({&value, 1})) {
    Step step{node->op, node->prim, node->type, node->op == Op::argument ? node->position : node->bits};
    for (std::size_t k = 0; k < node->operands.size(); ++k) step.operands[k] = positions.at(node->operands[k]);
    positions[node] = integer.steps_.size();
    integer.steps_.push_back(step);
  }
  return integer;
}

void HostInteger::require_fit(std::span<const ir::Bits> scalars) const {
  Scratch<ir::Bits, 16> values(steps_.size());
  for (std::size_t k = 0; k < steps_.size(); ++k) {
    const Step& step = steps_[k];
    const auto [a, b, c] = step.operands;
    switch (step.op) {
      case Op::constant: values[k] = step.bits; break;
      case Op::argument: values[k] = scalars[step.bits]; break;
      case Op::prim: values[k] = ir::evaluate(step.prim, steps_[a].type, values[a], values[b], values[c]); break;
      case Op::cast: values[k] = ir::convert(values[a], steps_[a].type, step.type); break;
      default: values[k] = values[a] != 0 ? values[b] : values[c];
    }
  }
  const ir::Bits bits = values[steps_.size() - 1];
  const Int128 number = steps_.back().type == ir::Type::uint64 ? Int128{bits} : static_cast<std::int64_t>(bits);
  const ir::Range room = ir::full_range(ir::type_of(type_));
  if (number >= room.low && number <= room.high) return;
  excerpt_.fail(ErrorKind::type, {place_},
                "the number {} does not fit in {}; cast the array's values to a wider type first", number,
                to_string(type_));
}

}  // namespace ricci::notation
