#include "ir/node.hpp"

namespace ricci::ir {

std::string_view to_string(Type type) {
  return type == Type::token ? "token" : type == Type::tuple ? "tuple" : ricci::to_string(dtype_of(type));
}

std::string_view to_string(Op op) {
  constexpr std::string_view names[] = {"constant", "argument", "step",    "index", "parameter", "start",
                                        "prim",     "cast",     "bitcast", "call",  "intrinsic", "tuple",
                                        "get",      "where",    "load",    "store", "atomic",    "after",
                                        "check",    "print",    "if",      "while", "fold"};
  static_assert(std::size(names) == static_cast<std::size_t>(Op::fold) + 1);
  return names[static_cast<std::size_t>(op)];
}

std::string_view to_string(Prim prim) {
  constexpr std::string_view names[] = {
      "add", "sub", "mul",  "mul_rounded", "div",   "rem",  "mul_high", "neg",           "abs",
      "min", "max", "sqrt", "fma",         "floor", "ceil", "trunc",    "rint",          "copysign",
      "and", "or",  "xor",  "not",         "shl",   "shr",  "popcount", "leading_zeros", "trailing_zeros",
      "lt",  "le",  "eq",   "ne"};
  static_assert(std::size(names) == static_cast<std::size_t>(Prim::ne) + 1);
  return names[static_cast<std::size_t>(prim)];
}

}  // namespace ricci::ir
