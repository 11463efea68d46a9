#include "frontend/trace/promotion.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::trace {
namespace {

using detail::ValueData;
using ir::Expr;
using ir::Prim;

Expr own_node(const Value& number) {
  Context::current().require_alive(number);
  return static_cast<Expr>(number.detail_data().first.pointer);
}

Expr as_int64(Expr node) { return Context::current().graph.cast(node, ir::Type::int64); }

bool may_have_wrapped(const Value& number) {
  return is_promoted(number) && number.detail_data().second.pointer != as_int64(own_node(number));
}

Value promoted_to(const Value& number, Promoted promoted, Expr unwrapped) {
  ValueData data = number.detail_data();
  data.promoted = promoted;
  data.second.pointer = unwrapped;
  return Value(data);
}

/// `narrow`, which must equal `wide`.
Expr checked_against(Expr narrow, Expr wide) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  const ir::Range room = ir::full_range(narrow->type);
  if (wide->range.within(room.low, room.high)) return narrow;
  const std::string_view type = to_string(ir::dtype_of(narrow->type));
  const std::size_t site = context.check(Digest().mix(std::string_view("wrapped")).mix(type), [type] {
    return ir::CheckSite{ErrorKind::arithmetic, [type](std::int64_t culprit) {
                           return fmt::format(
                               "{0} wrapped in {1}, where C++ may have computed it in a wider type. Trace with C++'s "
                               "own rules, as in ri::map<std::{1}_t>(f); or ri::cast the operands to a wider type, or "
                               "the result to {1} if it should wrap",
                               culprit, type);
                         }};
  });
  return graph.check(graph.eq(as_int64(narrow), wide), narrow, graph.integer(0, narrow->type), wide, site);
}

/// Whether the result can leave its type when these operands are in it.
bool can_wrap(Prim prim, DType type, Arguments operands) {
  switch (prim) {
    case Prim::add:
    case Prim::sub:
    case Prim::mul:
    case Prim::neg:
    case Prim::shl: return true;
    case Prim::abs: return is_signed_integer(type);
    case Prim::bit_not: return is_unsigned_integer(type);
    case Prim::div:
      return is_signed_integer(type) && (!is_host(operands[1]) || operands[1].detail_data().first.integer == -1);
    default: return false;
  }
}

}  // namespace

Expr unwrapped_node(const Value& integer) {
  if (!is_promoted(integer)) return node_of(integer, ir::Type::int64);
  Context::current().require_alive(integer);
  return static_cast<Expr>(integer.detail_data().second.pointer);
}

Value require_unwrapped(const Value& number) {
  if (!may_have_wrapped(number)) return number;
  const Expr checked = checked_against(own_node(number), unwrapped_node(number));
  return promoted_to(wrap(checked), number.detail_data().promoted, as_int64(checked));
}

Value require_unwrapped(const Value& value, Promoted least) {
  if (is_number(value)) return value.detail_data().promoted >= least ? require_unwrapped(value) : value;
  if (!holds_any(value, is_promoted)) return value;
  return map_parts(value, [least](const Value& part) { return require_unwrapped(part, least); });
}

Value without_promotion(const Value& value) {
  if (!holds_any(value, is_promoted)) return value;
  return is_number(value) ? promoted_to(value, Promoted::no, nullptr) : map_parts(value, &without_promotion);
}

Value as_long(const Value& weak_integer) { return promoted_to(weak_integer, Promoted::to_long, nullptr); }

Expr narrowed_node(const Value& weak_integer, ir::Type type) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  const Expr narrow = node_of(weak_integer, type);
  // C++ widens instead, which `with_promotion` follows.
  const bool must_fit = context.other_language || weak_integer.detail_data().promoted == Promoted::from_index;
  if (!must_fit || context.mode != Mode::user || !ir::is_integer(type) || size_of(type) == 8) return narrow;
  const Expr index = own_node(weak_integer), fits = graph.eq(as_int64(narrow), index);
  const std::size_t site = context.check(Digest().mix(std::string_view("index")).mix(type), [type] {
    return ir::CheckSite{ErrorKind::type, [type](std::int64_t culprit) {
                           return fmt::format(
                               "{}, which comes from an index or a number, does not fit in the {} that it meets in a "
                               "function; cast that to a wider type first",
                               culprit, to_string(type));
                         }};
  });
  return graph.check(fits, narrow, graph.integer(0, type), index, site);
}

Value with_promotion(const Value& result, Prim prim, Arguments operands) {
  const DType type = result.dtype();
  if (!is_integer(type)) return result;
  // A shift has the type of its left operand, and `min` and `max` are functions, which promote nothing.
  const bool shifts = prim == Prim::shl || prim == Prim::shr, promotes = prim != Prim::min && prim != Prim::max;
  Promoted promoted = promotes && size_of(type) < 4 ? Promoted::to_int : Promoted::no;
  for (const Value& operand : operands.first(shifts ? 1 : operands.size()))
    promoted = std::max(promoted, operand.detail_data().promoted);
  if (result.is_weak()) {
    // Python's integers are all long, which says nothing of their sums.
    const bool must_fit = result.detail_data().promoted == Promoted::from_index && !Context::current().runs_cpp();
    return must_fit ? result : promoted_to(result, promoted, nullptr);
  }

  Context& context = Context::current();
  const std::size_t promoted_size = promoted == Promoted::to_long ? 8 : promoted == Promoted::to_int ? 4 : 0;
  if (size_of(type) >= promoted_size || !context.runs_cpp()) return result;
  const auto may_not_fit = [](const Value& one) { return one.is_weak() ? !is_host(one) : may_have_wrapped(one); };
  if (!can_wrap(prim, type, operands) && std::none_of(operands.begin(), operands.end(), may_not_fit))
    return promoted_to(result, promoted, as_int64(own_node(result)));

  std::array<Expr, 2> wide{};
  for (std::size_t k = 0; k < operands.size(); ++k) {
    // A host number fits the narrow type, and so needs no second scalar.
    const bool fits = is_host(operands[k]) && !(shifts && k == 1);
    wide[k] = fits ? as_int64(node_of(operands[k], ir::type_of(type))) : unwrapped_node(operands[k]);
  }
  return promoted_to(result, promoted, context.graph.prim(prim, ir::ExprSpan(wide).first(operands.size())));
}

Value exact_operand(const Value& operand, DType type) {
  const bool narrows = operand.is_weak() && !is_host(operand) && operand.dtype() == int64 && is_integer(type) &&
                       size_of(type) < 8 && Context::current().runs_cpp();
  if (!narrows) return require_unwrapped(operand);
  return wrap(checked_against(node_of(operand, ir::type_of(type)), own_node(operand)));
}

}  // namespace ricci::trace

namespace ricci {

Value detail::narrow_like(const Value& target, const Value& result) {
  if (!trace::is_promoted(result)) return target.detail_data().may_be_unsigned ? result : trace::as_signed(result);
  // A weak target that is traced may be an `int` on the host, as the state of a loop that starts from 0 is.
  const bool narrows = trace::is_host(target)
                           ? target.detail_data().promoted != Promoted::to_long
                           : !target.is_weak() && !trace::is_promoted(target) && target.dtype() == result.dtype();
  return narrows ? trace::as_signed(trace::without_promotion(result)) : result;
}

}  // namespace ricci
