// Conversions. Half floats go through integer arithmetic wherever the processor has no instruction for them.
#include <fmt/core.h>

#include <cmath>

#include "backend/cpu/emit/arithmetic.hpp"
#include "ir/evaluate.hpp"

namespace ricci::backend::cpu {
namespace {

Reg word(ir::Bits bits) { return constant(Type::uint32, bits); }
Reg as(Code& code, const Reg& value, Type type) { return code.reinterpret(value, type, value.lanes); }
std::string half_name(int lanes) { return lanes == 1 ? "half" : fmt::format("<{} x half>", lanes); }
bool converts_float16(const Code& code) { return code.isa.level != Isa::Level::sse2; }

Reg from_half(Code& code, const Reg& value) {
  const int lanes = value.lanes;
  if (value.type == Type::float16 && converts_float16(code)) {
    const Reg half = code.pure(value.type, lanes, fmt::format("bitcast {} to {}", value.typed(), half_name(lanes)));
    return code.pure(Type::float32, lanes,
                     fmt::format("fpext {} {} to {}", half_name(lanes), half.name, type_name(Type::float32, lanes)));
  }
  const Reg top = code.binary("shl", code.convert("zext", value, Type::uint32), word(16));
  if (value.type == Type::bfloat16) return as(code, top, Type::float32);

  // With the fields moved into place, one product corrects the exponent's bias, subnormals included.
  const Reg moved = code.binary("lshr", code.binary("and", top, word(0x7fff0000)), word(3));
  const Reg scaled = code.binary("fmul", as(code, moved, Type::float32), real(Type::float32, 0x1p112));
  const Reg special = code.select(code.binary("icmp uge", moved, word(0x0f800000)), word(0x7f800000), word(0));
  const Reg sign = code.binary("and", top, word(0x80000000));
  return as(code, code.binary("or", as(code, scaled, Type::uint32), code.binary("or", special, sign)), Type::float32);
}

// Drops the low `count` bits, rounding to nearest with ties to even.
Reg round_off(Code& code, const Reg& bits, int count) {
  const Reg odd = code.binary("and", code.binary("lshr", bits, word(count)), word(1));
  const Reg raised = code.binary("add", code.binary("add", bits, word((1U << (count - 1)) - 1)), odd);
  return code.binary("lshr", raised, word(count));
}

Reg to_float16(Code& code, const Reg& value) {
  const int lanes = value.lanes;
  if (converts_float16(code)) {
    const Reg half = code.pure(Type::float16, lanes, fmt::format("fptrunc {} to {}", value.typed(), half_name(lanes)));
    return code.pure(Type::float16, lanes,
                     fmt::format("bitcast {} {} to {}", half_name(lanes), half.name, type_name(Type::float16, lanes)));
  }
  const Reg bits = as(code, value, Type::uint32), size = code.binary("and", bits, word(0x7fffffff));
  const Reg normal = round_off(code, code.binary("sub", size, word(112U << 23)), 13);
  // Adding a half lines a subnormal's last place up with the float's.
  const Reg aligned = code.binary("fadd", as(code, size, Type::float32), real(Type::float32, 0.5));
  const Reg subnormal = code.binary("sub", as(code, aligned, Type::uint32), word(0x3f000000));
  Reg result = code.select(code.binary("icmp ult", size, word(113U << 23)), subnormal, normal);
  result = code.select(code.binary("icmp uge", size, word(143U << 23)), word(0x7c00), result);
  result = code.select(code.binary("fcmp uno", value, value), word(0x7e00), result);
  const Reg sign = code.binary("lshr", code.binary("xor", bits, size), word(16));
  return code.convert("trunc", code.binary("or", result, sign), Type::float16);
}

Reg to_bfloat16(Code& code, const Reg& value) {
  const Reg rounded = round_off(code, as(code, value, Type::uint32), 16);
  const Reg result = code.select(code.binary("fcmp uno", value, value), word(0x7fc0), rounded);
  return code.convert("trunc", result, Type::bfloat16);
}

// Truncates and sets the last bit if anything was lost, so that a second rounding gives what a single one would.
Reg round_to_odd(Code& code, const Reg& value) {
  const Reg near = code.convert("fptrunc", value, Type::float32), back = code.convert("fpext", near, Type::float64);
  const Reg grew = code.binary("fcmp ogt", primitive(code, Prim::abs, {back}), primitive(code, Prim::abs, {value}));
  const Reg truncated = code.binary("sub", as(code, near, Type::uint32), code.convert("zext", grew, Type::uint32));
  const Reg inexact = code.convert("zext", code.binary("fcmp one", back, value), Type::uint32);
  return as(code, code.binary("or", truncated, inexact), Type::float32);
}

Reg saturate(Code& code, const Reg& value, Type to) {
  const ir::Range limits = full_range(to);
  const Reg low = real(value.type, static_cast<double>(limits.low));
  const Reg beyond = real(value.type, static_cast<double>(limits.high + 1));
  const Type through = size_of(to) < 4 ? Type::int32 : to;
  Reg result = cast(code, code.convert(is_signed(through) ? "fptosi" : "fptoui", value, through), to);
  result = code.select(code.binary("fcmp ole", value, low), constant(to, static_cast<ir::Bits>(limits.low)), result);
  result =
      code.select(code.binary("fcmp oge", value, beyond), constant(to, static_cast<ir::Bits>(limits.high)), result);
  return code.select(code.binary("fcmp uno", value, value), constant(to, 0), result);
}

// Before AVX-512 no instruction converts a vector of 64-bit integers. Each half is planted in a double's mantissa.
Reg wide_to_double(Code& code, const Reg& value) {
  const auto bits = [&](ir::Bits pattern) { return constant(value.type, pattern); };
  const bool sign = is_signed(value.type);
  const Reg low = code.binary("or", code.binary("and", value, bits(0xffffffff)), bits(0x4330000000000000));
  const Reg high =
      code.binary("xor", code.binary("lshr", value, bits(32)), bits(sign ? 0x4530000080000000 : 0x4530000000000000));
  const Reg planted = real(Type::float64, 0x1p84 + 0x1p52 + (sign ? 0x1p63 : 0));
  return code.binary("fadd", code.binary("fsub", as(code, high, Type::float64), planted), as(code, low, Type::float64));
}

Reg integer_to_float(Code& code, const Reg& value, Type to, const ir::Range& range) {
  if (size_of(value.type) < 8 || value.lanes == 1 || code.isa.level == Isa::Level::avx512) {
    return code.convert(is_signed(value.type) ? "sitofp" : "uitofp", value, to);
  }
  if (range.within(INT32_MIN, INT32_MAX)) return code.convert("sitofp", cast(code, value, Type::int32), to);
  if (to == Type::float64) return wide_to_double(code, value);

  // Bits that a double would round away are gathered into one that it keeps, so that the float is rounded once.
  const auto bits = [&](ir::Bits pattern) { return constant(value.type, pattern); };
  const Reg sticky = code.binary("add", code.binary("and", value, bits(0x7ff)), bits(0x7ff));
  const Reg gathered = code.binary("and", code.binary("or", value, sticky), bits(~ir::Bits{0x7ff}));
  const Reg shifted = code.binary("add", value, bits(is_signed(value.type) ? ir::Bits{1} << 52 : 0));
  const Reg fits = code.binary("icmp eq", code.binary("lshr", shifted, bits(53)), bits(0));
  return code.convert("fptrunc", wide_to_double(code, code.select(fits, value, gathered)), to);
}

}  // namespace

Reg cast(Code& code, const Reg& value, Type to) { return cast(code, value, to, full_range(value.type)); }

Reg cast(Code& code, const Reg& value, Type to, const ir::Range& range) {
  const Type from = value.type;
  if (from == to) return value;
  if (value.bits) return constant(to, ir::convert(*value.bits, from, to), value.lanes);
  if (is_half(from)) return cast(code, from_half(code, value), to);
  if (is_half(to)) {
    const bool exact = from == Type::float32 || size_of(from) <= 2;
    const Reg single =
        exact ? cast(code, value, Type::float32) : round_to_odd(code, cast(code, value, Type::float64, range));
    return to == Type::float16 ? to_float16(code, single) : to_bfloat16(code, single);
  }
  if (to == Type::boolean) return primitive(code, Prim::ne, {value, constant(from, 0)});
  if (is_float(from)) {
    return is_float(to) ? code.convert(to == Type::float64 ? "fpext" : "fptrunc", value, to)
                        : saturate(code, value, to);
  }
  if (from == Type::boolean) {
    return is_float(to) ? code.select(value, real(to, 1), real(to, 0)) : code.convert("zext", value, to);
  }
  if (is_float(to)) return integer_to_float(code, value, to, range);
  if (size_of(to) == size_of(from)) return as(code, value, to);
  return code.convert(size_of(to) < size_of(from) ? "trunc" : is_signed(from) ? "sext" : "zext", value, to);
}

}  // namespace ricci::backend::cpu
