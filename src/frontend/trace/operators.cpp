// The operators on real numbers, and the way to those on all others.
#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "frontend/trace/quotients.hpp"
#include "frontend/trace/unsigned.hpp"
#include "ir/evaluate.hpp"

namespace ricci::trace {
namespace {

using detail::Operator;
using ir::Prim;

[[noreturn]] void fail_operands(Operator op, const Value& a, const Value& b) {
  constexpr std::string_view spellings[] = {"+",  "-",  "*",        "/",        "%",  "&",  "|",   "xor",
                                            "<<", ">>", "ordering", "ordering", "==", "!=", "min", "max"};
  fail(ErrorKind::type, "{} is not defined for {} and {}", spellings[static_cast<std::size_t>(op)],
       to_string(type_of(a)), to_string(type_of(b)));
}

// An irrational lies beside its nearest number, so comparing with that number is off by at most a tie.
int side_of(const Value& value, const ValueType& type) {
  return type.dtype == float64 ? value.detail_data().side64 : value.detail_data().side32;
}

Value compare(Operator op, ValueType type, const Value& a, const Value& b) {
  // An index is compared as it is, not wrapped into the narrow type that it meets.
  const auto is_index = [](const Value& value) { return value.is_weak() && !is_host(value) && value.dtype() == int64; };
  if (is_integer(type.dtype) && type.dtype != uint64 && (is_index(a) || is_index(b))) type.dtype = int64;
  const int tilt = side_of(b, type) - side_of(a, type);
  if (op == Operator::equal || op == Operator::not_equal) {
    if (tilt != 0) return type.weak ? Value(op == Operator::not_equal) : cast(op == Operator::not_equal, bool_);
    return primitive(op == Operator::equal ? Prim::eq : Prim::ne, type, {a, b});
  }
  const bool strict = tilt == 0 ? op == Operator::less : tilt < 0;
  return primitive(strict ? Prim::lt : Prim::le, type, {a, b});
}

Value shift(Operator op, const Value& a, const Value& count) {
  if (!is_integral(a.dtype()) || !is_integral(count.dtype())) fail_operands(op, a, count);
  const bool clash = std::max(a.dtype(), count.dtype()) == uint64 && !a.is_weak();
  const ValueType type = as_arithmetic(clash ? type_of(a) : promote(type_of(a), type_of(count)));
  // A count that does not fit the type must still shift everything out.
  Value held = count;
  if (is_host(count)) {
    held = detail::literal(std::min<ir::Bits>(host_bits(count, ir::Type::uint64), 64));
  } else if (size_of(count.dtype()) > size_of(type.dtype)) {
    held = min(cast(count, uint64), detail::literal(64));
  }
  return primitive(op == Operator::shift_left ? Prim::shl : Prim::shr, type, {a, held});
}

Value extreme(Operator op, const ValueType& type, const Value& a, const Value& b) {
  if (type.dtype == bool_) return primitive(op == Operator::min ? Prim::bit_and : Prim::bit_or, type, {a, b});
  return primitive(prim_of(op), type, {a, b});
}

Value bitwise(Operator op, const ValueType& type, const Value& a, const Value& b) {
  if (!is_integral(type.dtype)) fail_operands(op, a, b);
  return primitive(prim_of(op), type, {a, b});
}

Value difference(Prim prim, const ValueType& type, Arguments operands) {
  Context* const context = type.dtype == uint64 ? Context::active() : nullptr;
  if (context != nullptr && context->mode == Mode::user) context->subtracts_unsigned = true;
  return primitive(prim, type, operands);
}

Prim product_prim() { return Context::current().mode == Mode::library ? Prim::mul_rounded : Prim::mul; }

/// The same operator in a C++ function, where the host's answer may differ: see promotion.hpp and quotients.hpp.
Value apply_as_written(Operator op, const Value& a, const Value& b) {
  if (op <= Operator::divide && is_host(a) && is_host(b)) {
    if (op == Operator::divide && is_integral(a.dtype()) && is_integral(b.dtype())) return host_quotient(a, b);
    require_no_overflow(op, a, b);
    return apply_to_reals(op, a, b);
  }
  note_meeting(a, b);
  if (!is_integral(a.dtype()) || !is_integral(b.dtype())) return apply_to_reals(op, a, b);
  if (op >= Operator::remainder && op <= Operator::shift_right) {
    note_integer_use(a);
    note_integer_use(b);
  }
  if (op == Operator::remainder) note_remainder(a, b);

  std::array operands{a, b};
  // The low bits of a sum, product or bitwise result do not depend on how wide it is computed.
  if (op == Operator::divide || op == Operator::remainder || op >= Operator::shift_left) {
    const bool converts = op <= Operator::remainder || op >= Operator::min;
    const DType type = converts ? promote(type_of(a), type_of(b)).dtype : int64;
    for (Value& operand : operands) operand = exact_operand(operand, type);
  }
  const Value result = apply_to_reals(op, operands[0], operands[1]);
  if (op == Operator::divide) note_quotient(result, a, b);
  return with_promotion(result, prim_of(op), operands);
}

/// The same again where C++ may compute in an unsigned type: see unsigned.hpp.
Value apply_in_template(Operator op, const Value& a, const Value& b) {
  const bool in_doubt = may_be_unsigned(op, a, b), is_equality = op == Operator::equal || op == Operator::not_equal;
  const bool is_modular = op != Operator::divide && op != Operator::remainder && op <= Operator::shift_left &&
                          is_integral(a.dtype()) && is_integral(b.dtype());
  const auto shown = [&](const Value& operand) {
    return require_unwrapped_counts(
        require_clear_sign(in_doubt && !is_equality ? as_perhaps_unsigned(operand) : operand));
  };
  const bool counts = is_modular && op <= Operator::multiply && counts_may_wrap();
  const Value result = counts       ? apply_as_written(op, as_count(a, b, true), as_count(b, a, false))
                       : is_modular ? apply_as_written(op, a, b)
                                    : apply_as_written(op, shown(a), shown(b));
  return in_doubt ? as_perhaps_unsigned(result) : result;
}

/// `-a` or `~a`, with the doubt that `0 - a` would have.
Value with_sign_of_negation(const Value& result, const Value& a) {
  return a.dtype() != bool_ && may_be_unsigned(Operator::subtract, 0, a) ? as_perhaps_unsigned(result) : result;
}

Value apply_to_complex(Operator op, const Value& a, const Value& b) {
  // A real operand has no imaginary zero, which would lose signs and turn infinities into NaN.
  const bool real_a = is_real(a), real_b = is_real(b);
  const auto complex = detail::make_complex;
  switch (op) {
    case Operator::add:
      return complex(a.real() + b.real(), real_a ? b.imag() : real_b ? a.imag() : a.imag() + b.imag());
    case Operator::subtract:
      return complex(a.real() - b.real(), real_a ? -b.imag() : real_b ? a.imag() : a.imag() - b.imag());
    case Operator::multiply:
      if (real_a || real_b) return real_a ? complex(a * b.real(), a * b.imag()) : complex(a.real() * b, a.imag() * b);
      return complex(a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real());
    case Operator::divide: return real_b ? complex(a.real() / b, a.imag() / b) : detail::call_library("divide", {a, b});
    case Operator::equal: return (a.real() == b.real()) & (a.imag() == b.imag());
    case Operator::not_equal: return (a.real() != b.real()) | (a.imag() != b.imag());
    default: fail_operands(op, a, b);
  }
}

Value apply_to_duals(Operator op, const Value& a, const Value& b) {
  // An operand that nests less deeply is a constant here.
  const int depth = std::max(dual_depth(a), dual_depth(b));
  const bool moves_a = dual_depth(a) == depth, moves_b = dual_depth(b) == depth;
  const Value x = moves_a ? parts(a)[0] : a, dx = moves_a ? parts(a)[1] : 0;
  const Value y = moves_b ? parts(b)[0] : b, dy = moves_b ? parts(b)[1] : 0;
  const auto dual = detail::make_dual;
  switch (op) {
    case Operator::add: return dual(x + y, !moves_a ? dy : !moves_b ? dx : dx + dy);
    case Operator::subtract: return dual(x - y, !moves_a ? -dy : !moves_b ? dx : dx - dy);
    case Operator::multiply: return dual(x * y, !moves_a ? x * dy : !moves_b ? dx * y : dx * y + x * dy);
    case Operator::divide: {
      const Value quotient = true_divide(x, y);
      return dual(quotient, true_divide(moves_b ? dx - quotient * dy : dx, y));
    }
    case Operator::remainder: return rem(a, b);
    case Operator::min: return where((y < x) | (y != y), b, a);
    case Operator::max: return where((y > x) | (y != y), b, a);
    case Operator::less:
    case Operator::less_equal:
    case Operator::equal:
    case Operator::not_equal: return detail::apply(op, x, y);
    default: fail_operands(op, a, b);
  }
}

}  // namespace

Prim prim_of(Operator op) {
  constexpr Prim prims[] = {Prim::add,    Prim::sub,     Prim::mul, Prim::div, Prim::rem, Prim::bit_and,
                            Prim::bit_or, Prim::bit_xor, Prim::shl, Prim::shr, Prim::lt,  Prim::le,
                            Prim::eq,     Prim::ne,      Prim::min, Prim::max};
  return prims[static_cast<std::size_t>(op)];
}

Value apply_to_reals(Operator op, const Value& a, const Value& b) {
  if (op <= Operator::divide && is_host(a) && is_host(b)) {
    return Value(detail::host_arithmetic(op, a.detail_data(), b.detail_data()));
  }
  if (op == Operator::shift_left || op == Operator::shift_right) return shift(op, a, b);
  ValueType type = promote(type_of(a), type_of(b));
  if (op <= Operator::remainder && type.dtype == bool_) type.dtype = int64;
  switch (op) {
    case Operator::add: return primitive(Prim::add, type, {a, b});
    case Operator::subtract: return difference(Prim::sub, type, std::array{a, b});
    case Operator::multiply: return primitive(product_prim(), type, {a, b});
    case Operator::divide: return is_integer(type.dtype) ? div(a, b) : primitive(Prim::div, type, {a, b});
    case Operator::remainder: return rem(a, b);
    case Operator::bit_and:
    case Operator::bit_or:
    case Operator::bit_xor: return bitwise(op, type, a, b);
    case Operator::min:
    case Operator::max: return extreme(op, type, a, b);
    default: return compare(op, std::move(type), a, b);
  }
}

Value true_divide(const Value& a, const Value& b) {
  if (!is_integral(a.dtype()) || !is_integral(b.dtype())) return a / b;
  return primitive(Prim::div, number_type(float64, a.is_weak() && b.is_weak()), {a, b});
}

}  // namespace ricci::trace

namespace ricci {

using detail::Operator;

Value detail::apply(Operator op, const Value& a, const Value& b) {
  if (trace::is_real(a) && trace::is_real(b)) {
    const bool has_integers = trace::is_integral(a.dtype()) || trace::is_integral(b.dtype());
    const trace::Context* const context = has_integers ? trace::Context::active() : nullptr;
    return context != nullptr && context->generic.is_generic ? trace::apply_in_template(op, a, b)
                                                             : trace::apply_as_written(op, a, b);
  }
  const Form form = std::max(trace::form_of(a), trace::form_of(b));
  if (form > Form::dual) trace::fail_operands(op, a, b);
  return form == Form::dual ? trace::apply_to_duals(op, a, b) : trace::apply_to_complex(op, a, b);
}

Value detail::negate(const Value& a) {
  if (is_dual(a)) return trace::map_parts(a, &negate);
  if (!trace::is_number(a)) fail(ErrorKind::type, "a {} cannot be negated", to_string(trace::type_of(a)));
  if (trace::is_host(a)) return trace::with_sign_of_negation(Value(host_negation(a.detail_data())), a);
  if (!trace::is_real(a)) return make_complex(-a.real(), -a.imag());
  const Value result = trace::difference(ir::Prim::neg, trace::as_arithmetic(trace::type_of(a)), {&a, 1});
  return trace::with_sign_of_negation(trace::with_promotion(result, ir::Prim::neg, {&a, 1}), a);
}

Value detail::multiply_high(const Value& a, const Value& b) {
  const trace::ValueType type = trace::common_type(std::array{a, b});
  if (type.dtype != uint32 && type.dtype != uint64) {
    fail(ErrorKind::type, "the upper half of a product needs uint32 or uint64, not {}", to_string(type));
  }
  return trace::primitive(ir::Prim::mul_high, type, {a, b});
}

Value operator~(const Value& a) {
  if (!trace::is_integral(a.dtype())) fail(ErrorKind::type, "~ is not defined for {}", to_string(trace::type_of(a)));
  const Value result = trace::primitive(ir::Prim::bit_not, trace::type_of(a), {a});
  return trace::with_sign_of_negation(trace::with_promotion(result, ir::Prim::bit_not, {&a, 1}), a);
}

Value operator!(const Value& a) { return a.dtype() == bool_ ? ~a : a == 0; }
Value operator%(const Value& a, const Value& b) { return detail::apply(Operator::remainder, a, b); }
Value operator&(const Value& a, const Value& b) { return detail::apply(Operator::bit_and, a, b); }
Value operator|(const Value& a, const Value& b) { return detail::apply(Operator::bit_or, a, b); }
Value operator^(const Value& a, const Value& b) { return detail::apply(Operator::bit_xor, a, b); }
Value operator<<(const Value& a, const Value& b) { return detail::apply(Operator::shift_left, a, b); }
Value operator>>(const Value& a, const Value& b) { return detail::apply(Operator::shift_right, a, b); }
Value operator<(const Value& a, const Value& b) { return detail::apply(Operator::less, a, b); }
Value operator<=(const Value& a, const Value& b) { return detail::apply(Operator::less_equal, a, b); }
Value operator>(const Value& a, const Value& b) { return b < a; }
Value operator>=(const Value& a, const Value& b) { return b <= a; }
Value operator==(const Value& a, const Value& b) { return detail::apply(Operator::equal, a, b); }
Value operator!=(const Value& a, const Value& b) { return detail::apply(Operator::not_equal, a, b); }
Value min(const Value& a, const Value& b) { return detail::apply(Operator::min, a, b); }
Value max(const Value& a, const Value& b) { return detail::apply(Operator::max, a, b); }

Value Value::operator=(const Value& value) && {
  trace::store(*this, value);
  return value;
}

Value& Value::operator++() & { return *this += 1; }
Value& Value::operator--() & { return *this -= 1; }
Value Value::operator++() && { return Value(*this) += 1; }
Value Value::operator--() && { return Value(*this) -= 1; }
Value Value::operator++(int) & { return std::exchange(*this, *this + 1); }
Value Value::operator--(int) & { return std::exchange(*this, *this - 1); }

Value Value::operator++(int) && {
  ++Value(*this);
  return *this;
}

Value Value::operator--(int) && {
  --Value(*this);
  return *this;
}

}  // namespace ricci
