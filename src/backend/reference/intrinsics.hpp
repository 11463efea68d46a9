#pragma once

#include <ricci/overrides.hpp>

#include "ir/node.hpp"

namespace ricci::backend::reference {

/// The C library's function that an intrinsic node names, such as `exp` or `expf`. Any other is a `device` error.
class Intrinsic {
 public:
  explicit Intrinsic(ir::Expr node);
  ir::Bits operator()(ir::Bits a, ir::Bits b) const;

 private:
  ir::Expr node_;
  double (*function_)(double, double);
};

const Overrides& math_overrides();

}  // namespace ricci::backend::reference
