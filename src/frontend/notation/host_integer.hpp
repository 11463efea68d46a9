// An integer that is computed from host scalars alone must fit the type that it meets, just as a literal must. Scalars
// change from call to call while the plan stays, so each call works it out again on the host.
#pragma once

#include <array>
#include <optional>

#include <ricci/dtype.hpp>

#include "frontend/notation/diagnostics.hpp"
#include "ir/node.hpp"

namespace ricci::notation {

class HostInteger {
 public:
  /// Nothing, unless `value` is arithmetic on the program's scalars that may leave `type`.
  static std::optional<HostInteger> of(ir::Expr value, DType type, const Excerpt& excerpt, Place place);

  /// A `type` error unless it fits, given the program's scalars.
  void require_fit(std::span<const ir::Bits> scalars) const;

 private:
  struct Step {
    ir::Op op;
    ir::Prim prim;
    ir::Type type;
    ir::Bits bits;  // a constant's, or a scalar's position
    std::array<std::size_t, 3> operands{};
  };

  std::vector<Step> steps_;
  DType type_ = int64;
  Excerpt excerpt_;
  Place place_ = 0;
};

}  // namespace ricci::notation
