#include "schedule/guards.hpp"

#include <algorithm>
#include <numeric>

namespace ricci::schedule {

// Its `combine` is one choice between whole states. No traced monoid passes, since one counts as commutative only if it
// is made of primitives.
bool is_guarded(const ir::Monoid& monoid) {
  if (!monoid.traits.exact || !monoid.traits.commutative || monoid.size() < 2) return false;
  const ir::ExprSpan parts = monoid.combine->operands;
  return std::ranges::all_of(parts, [&](ir::Expr part) {
    return part->op == ir::Op::get && part->operands[0]->op == ir::Op::if_ &&
           part->operands[0] == parts[0]->operands[0];
  });
}

std::int64_t scattering_step(std::int64_t count) {
  std::int64_t step = std::max<std::int64_t>(count * 618 / 1000, 1);  // the golden section
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

}  // namespace ricci::schedule
