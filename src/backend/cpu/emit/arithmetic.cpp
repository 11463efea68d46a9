#include "backend/cpu/emit/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "ir/evaluate.hpp"

namespace ricci::backend::cpu {
namespace {

int widest(const Regs& operands) {
  int lanes = 1;
  for (const Reg& operand : operands) lanes = std::max(lanes, operand.lanes);
  return lanes;
}

// `flagged` intrinsics take a last argument that would make their edge case undefined.
Reg builtin(Code& code, std::string_view name, Regs operands, bool flagged = false) {
  const int lanes = widest(operands);
  const Type type = operands[0].type;
  for (Reg& operand : operands) operand = code.splat(operand, lanes);
  if (flagged) operands.push_back(constant(Type::boolean, 0));
  return code.call(fmt::format("llvm.{}.{}", name, type_suffix(type, lanes)), type, lanes, operands);
}

Reg float_extreme(Code& code, Prim prim, const Reg& a, const Reg& b) {
  if (b.bits || b.lanes < a.lanes) {
    if (!a.bits) return float_extreme(code, prim, b, a);
  }
  const Reg result = code.select(code.binary(prim == Prim::min ? "fcmp olt" : "fcmp ogt", a, b), a, b);
  if (a.bits && !std::isnan(ir::to_double(*a.bits, a.type))) return result;
  return code.select(code.binary("fcmp uno", a, a), a, result);
}

Reg float_primitive(Code& code, Prim prim, const Regs& x) {
  switch (prim) {
    case Prim::add: return code.binary("fadd contract", x[0], x[1]);
    case Prim::sub: return code.binary("fsub contract", x[0], x[1]);
    case Prim::mul: return code.binary("fmul contract", x[0], x[1]);
    case Prim::mul_rounded: return code.binary("fmul", x[0], x[1]);
    case Prim::div: return code.binary("fdiv", x[0], x[1]);
    case Prim::neg: return code.pure(x[0].type, x[0].lanes, "fneg " + x[0].typed());
    case Prim::abs: return builtin(code, "fabs", x);
    case Prim::min:
    case Prim::max: return float_extreme(code, prim, x[0], x[1]);
    case Prim::sqrt: return builtin(code, "sqrt", x);
    case Prim::fma: return builtin(code, "fma", x);
    case Prim::floor: return builtin(code, "floor", x);
    case Prim::ceil: return builtin(code, "ceil", x);
    case Prim::trunc: return builtin(code, "trunc", x);
    case Prim::rint: return builtin(code, "rint", x);
    case Prim::copysign: return builtin(code, "copysign", x);
    case Prim::lt: return code.binary("fcmp olt", x[0], x[1]);
    case Prim::le: return code.binary("fcmp ole", x[0], x[1]);
    case Prim::eq: return code.binary("fcmp oeq", x[0], x[1]);
    case Prim::ne: return code.binary("fcmp une", x[0], x[1]);
    default: internal_error(fmt::format("{} of floats", to_string(prim)));
  }
}

// For a divisor that is neither 0 nor -1. Vectors have no integer division, but floats divide narrow integers exactly.
Reg safe_division(Code& code, Prim prim, const Reg& a, const Reg& b) {
  const bool sign = is_signed(a.type);
  if (b.bits || size_of(a.type) == 8 || widest({a, b}) == 1) {
    return code.binary(prim == Prim::div ? (sign ? "sdiv" : "udiv") : (sign ? "srem" : "urem"), a, b);
  }
  const Type exact = size_of(a.type) == 4 ? Type::float64 : Type::float32;
  const Reg ratio = code.binary("fdiv", cast(code, a, exact), cast(code, b, exact));
  const Reg quotient = code.convert(sign ? "fptosi" : "fptoui", ratio, a.type);
  return prim == Prim::div ? quotient : code.binary("sub", a, code.binary("mul", quotient, b));
}

Reg division(Code& code, Prim prim, const Reg& a, const Reg& b) {
  const Reg zero = constant(a.type, 0), one = constant(a.type, 1), minus_one = constant(a.type, ~ir::Bits{0});
  if (b.bits && b.bits != zero.bits && b.bits != minus_one.bits) return safe_division(code, prim, a, b);
  const Reg by_zero = code.binary("icmp eq", b, zero);
  const Reg negates = is_signed(a.type) ? code.binary("icmp eq", b, minus_one) : constant(Type::boolean, 0);
  const Reg result = safe_division(code, prim, a, code.select(code.binary("or", by_zero, negates), one, b));
  if (prim == Prim::rem) return result;
  return code.select(by_zero, zero, code.select(negates, code.binary("sub", zero, a), result));
}

Reg shift(Code& code, Prim prim, const Reg& a, const Reg& count) {
  const auto width = static_cast<ir::Bits>(8 * size_of(a.type));
  const Reg inside = count.bits ? constant(Type::boolean, *count.bits < width)
                                : code.binary("icmp ult", count, constant(a.type, width));
  if (prim == Prim::shr && is_signed(a.type)) {
    return code.binary("ashr", a, code.select(inside, count, constant(a.type, width - 1)));
  }
  return code.select(inside, code.binary(prim == Prim::shl ? "shl" : "lshr", a, count), constant(a.type, 0));
}

Reg high_product(Code& code, const Reg& a, const Reg& b) {
  const auto high = [&](const Reg& x) { return code.binary("lshr", x, constant(Type::uint64, 32)); };
  if (size_of(a.type) == 4) {
    return cast(code, high(code.binary("mul", cast(code, a, Type::uint64), cast(code, b, Type::uint64))), a.type);
  }
  const auto low = [&](const Reg& x) { return code.binary("and", x, constant(Type::uint64, 0xffffffff)); };
  const auto product_plus = [&](const Reg& x, const Reg& y, const Reg& z) {
    return code.binary("add", code.binary("mul", x, y), z);
  };
  const Reg first = product_plus(high(a), low(b), high(code.binary("mul", low(a), low(b))));
  const Reg second = product_plus(low(a), high(b), low(first));
  return code.binary("add", product_plus(high(a), high(b), high(first)), high(second));
}

Reg integer_primitive(Code& code, Prim prim, const Regs& x) {
  const Type type = x[0].type;
  const bool sign = is_signed(type);
  switch (prim) {
    case Prim::add: return code.binary("add", x[0], x[1]);
    case Prim::sub: return code.binary("sub", x[0], x[1]);
    case Prim::mul: return code.binary("mul", x[0], x[1]);
    case Prim::div:
    case Prim::rem: return division(code, prim, x[0], x[1]);
    case Prim::mul_high: return high_product(code, x[0], x[1]);
    case Prim::neg: return code.binary("sub", constant(type, 0), x[0]);
    case Prim::abs: return sign ? builtin(code, "abs", x, true) : x[0];
    case Prim::min: return builtin(code, sign ? "smin" : "umin", x);
    case Prim::max: return builtin(code, sign ? "smax" : "umax", x);
    case Prim::bit_and: return code.binary("and", x[0], x[1]);
    case Prim::bit_or: return code.binary("or", x[0], x[1]);
    case Prim::bit_xor: return code.binary("xor", x[0], x[1]);
    case Prim::bit_not: return code.binary("xor", x[0], constant(type, ~ir::Bits{0}));
    case Prim::shl:
    case Prim::shr: return shift(code, prim, x[0], x[1]);
    case Prim::popcount: return builtin(code, "ctpop", x);
    case Prim::leading_zeros: return builtin(code, "ctlz", x, true);
    case Prim::trailing_zeros: return builtin(code, "cttz", x, true);
    case Prim::lt: return code.binary(sign ? "icmp slt" : "icmp ult", x[0], x[1]);
    case Prim::le: return code.binary(sign ? "icmp sle" : "icmp ule", x[0], x[1]);
    case Prim::eq: return code.binary("icmp eq", x[0], x[1]);
    case Prim::ne: return code.binary("icmp ne", x[0], x[1]);
    default: internal_error(fmt::format("{} of integers", to_string(prim)));
  }
}

}  // namespace

Reg primitive(Code& code, Prim prim, const Regs& operands) {
  if (widest(operands) == 1 &&
      std::all_of(operands.begin(), operands.end(), [](const Reg& x) { return x.bits.has_value(); })) {
    const Type type = operands[0].type;
    const ir::Bits second = *operands[std::min<std::size_t>(1, operands.size() - 1)].bits;
    return constant(is_comparison(prim) ? Type::boolean : type,
                    ir::evaluate(prim, type, *operands[0].bits, second, *operands.back().bits));
  }
  return is_float(operands[0].type) ? float_primitive(code, prim, operands) : integer_primitive(code, prim, operands);
}

}  // namespace ricci::backend::cpu
