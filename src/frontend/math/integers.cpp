// Integer algorithms, for host numbers and Values.
#include <ricci/control.hpp>

#include "base/fail.hpp"
#include "frontend/math/numerics.hpp"
#include "frontend/trace/types.hpp"
#include "ir/evaluate.hpp"

namespace ricci::detail::math {
namespace {

/// Division and multiplication that cannot fail, so that a kernel needs no check: x / 0 and x % 0 are 0.
template <class T>
T total(ir::Prim prim, T a, T b) {
  if constexpr (std::is_same_v<T, Value>) {
    const ir::Type type = trace::node_type(a.dtype());
    return trace::wrap(trace::Context::current().graph.prim(prim, {trace::node_of(a, type), trace::node_of(b, type)}));
  } else {
    return static_cast<T>(ir::evaluate(prim, ir::type_of(ricci::dtype_of<T>), a, b));
  }
}

}  // namespace

template <class T>
T Integers<T>::gcd(T a, T b) {
  using Pair = std::pair<T, T>;
  const auto keep_going = [](const Pair& pair) { return pair.second != 0; };
  const auto step = [](const Pair& pair) { return Pair{pair.second, total(ir::Prim::rem, pair.first, pair.second)}; };
  return abs(while_loop(Pair{a, b}, keep_going, step).first);
}

template <class T>
T Integers<T>::lcm(T a, T b) {
  return abs(total(ir::Prim::mul, total(ir::Prim::div, a, gcd(a, b)), b));
}

template struct Integers<std::int64_t>;
template struct Integers<std::uint64_t>;
template struct Integers<Value>;

std::uint64_t wrapping_power(std::uint64_t base, std::uint64_t exponent, bool negative) {
  if (negative) {
    fail(ErrorKind::arithmetic, "an integer is raised to the negative power {}; make either one a float",
         static_cast<std::int64_t>(exponent));
  }
  std::uint64_t result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) result *= exponent % 2 == 1 ? base : 1;
  return result;
}

}  // namespace ricci::detail::math
