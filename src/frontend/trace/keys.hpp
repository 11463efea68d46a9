// Values as the keys of a sort.
#pragma once

#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/types.hpp"

namespace ricci::trace {

inline bool holds_complex(const ValueType& type) {
  return type.is_number() ? is_complex(type.dtype) : std::ranges::any_of(type.parts, holds_complex);
}

/// The nodes of `value` as a `type`, the most significant first. `user` names the operation in the error for a complex
/// number.
inline ir::Exprs keys_of(const Value& value, const ValueType& type, std::string_view user) {
  if (holds_complex(type))
    fail(ErrorKind::type, "{} needs keys that have an order, and a {} has none; use abs, or real and imag", user,
         to_string(type));
  ir::Exprs keys = flatten(value, type);
  if (keys.empty()) fail(ErrorKind::type, "{} needs a key that holds a number", user);
  return keys;
}

}  // namespace ricci::trace
