// What each scalar operation means. Constant folding and the reference back end both use it.
#pragma once

#include "ir/node.hpp"

namespace ricci::ir {

/// `type` is the operands'.
Bits evaluate(Prim prim, Type type, Bits a, Bits b = 0, Bits c = 0);
Bits convert(Bits value, Type from, Type to);
/// The low bytes of `raw`, extended as Bits wants them.
Bits normalise(Bits raw, Type type);

Bits read_scalar(const void* address, Type type);
void write_scalar(void* address, Type type, Bits value);

inline double to_double(Bits value, Type type) { return std::bit_cast<double>(convert(value, type, Type::float64)); }
inline Bits from_double(double value, Type type) { return convert(std::bit_cast<Bits>(value), Type::float64, type); }

int arity(Prim prim);
constexpr bool is_comparison(Prim prim) { return prim >= Prim::lt; }

}  // namespace ricci::ir
