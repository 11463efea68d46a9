#include "frontend/trace/unsigned.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::trace {
namespace {

Context* template_context() {
  Context* const context = Context::active();
  return context != nullptr && context->generic.is_generic && context->runs_cpp() ? context : nullptr;
}

bool is_sign_in_doubt(const Value& number) { return number.detail_data().may_be_unsigned; }

/// The size of the C++ type that an integer stands for, once it is promoted.
std::size_t host_size(const Value& integer) {
  const bool is_long = integer.detail_data().promoted == detail::Promoted::to_long;
  return is_long || (!integer.is_weak() && size_of(integer.dtype()) == 8) ? 8 : 4;
}

Value with_doubt(const Value& number, bool in_doubt) {
  detail::ValueData data = number.detail_data();
  data.may_be_unsigned = in_doubt;
  return Value(data);
}

std::string sign_message(std::int64_t number) {
  return fmt::format(
      "{} may have wrapped on the host, where T or an operand is unsigned, but a Value stays signed. Trace with "
      "C++'s own rules, as in ri::map<unsigned>(f); or ri::cast the operands to the type that is meant",
      number);
}

bool is_count(const Value& number) {
  return number.is_weak() && number.dtype() == int64 && number.detail_data().promoted == detail::Promoted::to_int;
}

std::string count_message(std::int64_t number) {
  return fmt::format(
      "a count has reached {}, which wraps on the host if it is a T, since no type that this function is given holds "
      "it. Trace with C++'s own rules, as in ri::map<std::uint8_t>(f); or start it from 0L if it should go further",
      number);
}

}  // namespace

bool may_be_unsigned(detail::Operator op, const Value& a, const Value& b) {
  using detail::Operator;
  const Context* const context = template_context();
  if (context == nullptr || !is_integral(a.dtype()) || !is_integral(b.dtype())) return false;
  if (op == Operator::shift_left || op == Operator::shift_right) return is_sign_in_doubt(a);
  if ((is_sign_in_doubt(a) && host_size(a) >= host_size(b)) || (is_sign_in_doubt(b) && host_size(b) >= host_size(a)))
    return true;
  // Indices aside, an integer that has no type of its own may be a `T`.
  const auto may_be_t = [](const Value& one) { return one.is_weak() && host_size(one) == 4; };
  return context->generic.unsigned_size != 0 && may_be_t(a) && may_be_t(b) && a.dtype() != bool_ &&
         (op == Operator::subtract || (op <= Operator::multiply && is_host(a) && is_host(b)));
}

Value as_perhaps_unsigned(const Value& number) { return with_doubt(number, is_signed_integer(number.dtype())); }

Value with_sign_of(const Value& result, const Value& a, const Value& b) {
  return (is_sign_in_doubt(a) || is_sign_in_doubt(b)) && template_context() != nullptr ? as_perhaps_unsigned(result)
                                                                                       : result;
}

Value as_signed(const Value& number) { return with_doubt(number, false); }

Value require_clear_sign(const Value& value) {
  if (!holds_any(value, is_sign_in_doubt)) return value;
  if (!is_number(value)) return map_parts(value, &require_clear_sign);
  Context* const context = template_context();
  if (context == nullptr || !is_signed_integer(value.dtype())) return value;
  detail::ValueData data = value.detail_data();
  if (is_host(value)) {
    const bool is_narrow = context->generic.unsigned_size == 4 && host_size(value) == 4;
    if (data.first.integer >= 0 && (!is_narrow || data.first.integer <= UINT32_MAX)) return value;
    throw Error(ErrorKind::arithmetic, sign_message(data.first.integer));
  }
  ir::Graph& graph = context->graph;
  const ir::Expr node = node_of(value, ir::type_of(value.dtype())), zero = graph.integer(0, node->type);
  if (node->range.low >= 0) return value;
  const std::size_t site = context->check(Digest().mix(std::string_view("unsigned")),
                                          [] { return ir::CheckSite{ErrorKind::arithmetic, sign_message}; });
  data.first.pointer = graph.check(graph.le(zero, node), node, zero, graph.cast(node, ir::Type::int64), site);
  data.scope = context->scope;
  return Value(data);
}

void note_possible_types(const Value& value) {
  for (const Value& part : parts(value)) note_possible_types(part);
  Context* const context = Context::active();
  if (context == nullptr || context->replay == nullptr || !is_number(value) || value.dtype() == bool_) return;
  const ir::Range room = ir::full_range(is_integer(value.dtype()) ? ir::type_of(value.dtype()) : ir::Type::int64);
  Template& generic = context->generic;
  generic.least = static_cast<std::int64_t>(std::min<Int128>(generic.least, room.low));
  generic.greatest = static_cast<std::int64_t>(std::clamp<Int128>(room.high, generic.greatest, INT64_MAX));
}

bool counts_may_wrap() {
  const Context* const context = template_context();
  if (context == nullptr || context->generic.greatest == 0) return false;
  // An `int` that overflows is undefined on the host, so it has no answer to keep.
  const Template& generic = context->generic;
  return generic.greatest < INT32_MAX || (generic.least == 0 && generic.greatest == UINT32_MAX);
}

Value as_count(const Value& operand, const Value& other, bool is_left) {
  if (other.dtype() != bool_ && !(other.is_weak() && other.dtype() == int64)) return operand;
  if (operand.dtype() == bool_ && !is_host(operand)) {
    const ValueType count{.dtype = int64, .weak = true, .promoted = detail::Promoted::to_int};
    return make_number(count, node_of(operand, ir::Type::int64));
  }
  if (form_of(operand) != Form::integer || type_of(operand).promoted != detail::Promoted::to_int) return operand;
  // In `i + 1` and `1 + i` the number is likelier to be an `int`, which makes the sum one.
  if (!is_host(other)) {
    const ir::Op op = node_of(other, ir::type_of(other.dtype()))->op;
    if (!is_left || (op != ir::Op::where && op != ir::Op::if_)) return operand;
  }
  detail::ValueData data = operand.detail_data();
  data.promoted = detail::Promoted::to_int;
  return Value(data);
}

Value require_unwrapped_counts(const Value& value) {
  if (!holds_any(value, is_count) || !counts_may_wrap()) return value;
  if (!is_number(value)) return map_parts(value, &require_unwrapped_counts);
  Context& context = Context::current();
  const std::int64_t least = context.generic.least, greatest = context.generic.greatest;
  detail::ValueData data = value.detail_data();
  if (is_host(value)) {
    if (data.first.integer >= least && data.first.integer <= greatest) return value;
    throw Error(ErrorKind::arithmetic, count_message(data.first.integer));
  }
  ir::Graph& graph = context.graph;
  const ir::Expr node = node_of(value, ir::Type::int64);
  if (node->range.within(least, greatest)) return value;
  const std::size_t site = context.check(Digest().mix(std::string_view("count")),
                                         [] { return ir::CheckSite{ErrorKind::arithmetic, count_message}; });
  const ir::Expr fits = graph.both(graph.le(graph.integer(least), node), graph.le(node, graph.integer(greatest)));
  data.first.pointer = graph.check(fits, node, graph.integer(0), node, site);
  data.scope = context.scope;
  return Value(data);
}

void require_in_range(const Value& value) {
  const Context* const context = template_context();
  if (context == nullptr || context->generic.greatest == 0 || context->sees_floats) return;
  for (const Value& part : parts(value)) require_in_range(part);
  const detail::ValueData& data = value.detail_data();
  if (data.form != Form::integer || !data.weak || data.bare || host_size(value) == 8) return;
  if (data.first.integer >= context->generic.least && data.first.integer <= context->generic.greatest) return;
  throw Error(ErrorKind::arithmetic,
              fmt::format("T({0}) wraps on the host, since no type that this function is given holds {0}, but a Value "
                          "stays {0}. Trace with C++'s own rules, as in ri::map<std::uint8_t>(f); or ri::cast the "
                          "number to the type that is meant",
                          data.first.integer));
}

}  // namespace ricci::trace
