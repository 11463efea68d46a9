// Which values cannot be negative. A root or a logarithm of such a value needs little care: where the value is 0 it is
// at its least, so nothing moves it, and the infinite slope there meets only zeros.
#pragma once

#include <unordered_map>

#include "transform/grad/activity.hpp"

namespace ricci::transform::grad {

/// In order of how much is known.
enum class Sign : std::uint8_t {
  unknown,
  /// Never negative, and its own derivatives are 0 where it is, as for a sum of squares.
  flat_at_zero,
  positive,
};

class Signs {
 public:
  Signs(ir::Program& program, const std::vector<Run>& runs, const Activity& activity);

  Sign of(Expr value);
  /// For a value that is not `unknown`, whether it is 0. A scalar argument such as an epsilon is presumed not to be
  /// negative, so this tests that too.
  Expr is_least(Expr value);

 private:
  Sign derive(Expr node) const;
  Exprs scalars_under(Expr value) const;
  Sign of_call(Expr call) const;
  void note_writes(const ir::Kernel& kernel, std::map<std::uint32_t, Sign>& written);

  ir::Graph& graph_;
  const Activity& activity_;
  /// The scalars of the call that the derivative is planned for. It is planned anew if one of them turns negative.
  const std::vector<ir::Bits>& given_;
  std::map<std::uint32_t, Sign> slots_;
  /// The scalar arguments under each slot of `slots_`.
  std::map<std::uint32_t, Exprs> scalars_;
  std::unordered_map<Expr, Sign> nodes_;
};

bool is_call_of(Expr node, std::initializer_list<std::string_view> names);

}  // namespace ricci::transform::grad
