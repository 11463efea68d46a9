// The IR's primitives, casts and intrinsics, on scalars or vectors.
#pragma once

#include "backend/cpu/emit/code.hpp"

namespace ricci::backend::cpu {

Reg primitive(Code& code, Prim prim, const Regs& operands);

/// `range` holds the values of an integer.
Reg cast(Code& code, const Reg& value, Type to, const ir::Range& range);
Reg cast(Code& code, const Reg& value, Type to);

/// Throws a `device` error unless the CPU has this intrinsic, at these types.
void require_intrinsic(ir::Expr node);
/// `active`, if it exists, holds the lanes whose results matter.
Reg intrinsic(Code& code, std::string_view name, const Regs& operands, const Reg& active);

}  // namespace ricci::backend::cpu
