// C++17's mathematical special functions, for host numbers, dual numbers and Values: see docs/math.md.
#pragma once

#include <type_traits>

#include <ricci/function.hpp>
#include <ricci/math/dual.hpp>

// clang-format off
/// Calls `X(name, arity)` for each.
#define RICCI_DETAIL_SPECIAL_FUNCTIONS(X)                                                                  \
  X(hermite, 2) X(laguerre, 2) X(assoc_laguerre, 3) X(legendre, 2) X(assoc_legendre, 3) X(sph_legendre, 3) \
  X(beta, 2) X(expint, 1) X(riemann_zeta, 1) X(comp_ellint_1, 1) X(comp_ellint_2, 1) X(comp_ellint_3, 2)   \
  X(ellint_1, 2) X(ellint_2, 2) X(ellint_3, 3) X(cyl_bessel_i, 2) X(cyl_bessel_j, 2) X(cyl_bessel_k, 2)    \
  X(cyl_neumann, 2) X(sph_bessel, 2) X(sph_neumann, 2)
// clang-format on

namespace ricci {

namespace detail::special {

template <class... A>
using HostResult = std::conditional_t<std::is_same_v<std::common_type_t<A...>, float>, float, double>;

template <class T>
concept Operand = std::is_convertible_v<const math::Scalar<T>&, Value>;

/// The function of this name as an object, which is never destroyed.
const Function& as_function(std::string_view name);

/// Dual numbers flow through the recorded body, so on the host they are interpreted.
template <class D, class... A>
D on_duals(std::string_view name, const A&... arguments) {
  if constexpr (math::OnHost<D>) {
    return as_function(name)(math::convert<D>(arguments)...);
  } else {
    return unpack<D>(call_library(name, {pack(arguments)...}));
  }
}

}  // namespace detail::special

// A pack is less specialised than the standard library's overloads, so a call that sees both is never ambiguous.
#define RICCI_DECLARE(name, arity)                                                           \
  namespace detail::special {                                                                \
  double name(const double* arguments);                                                      \
  }                                                                                          \
  template <detail::special::Operand... A>                                                   \
    requires(sizeof...(A) == (arity))                                                        \
  auto name(const A&... arguments) {                                                         \
    if constexpr ((std::is_arithmetic_v<A> && ...)) {                                        \
      const double numbers[] = {static_cast<double>(arguments)...};                          \
      return static_cast<detail::special::HostResult<A...>>(detail::special::name(numbers)); \
    } else if constexpr (detail::math::SomeDual<A...>) {                                     \
      return detail::special::on_duals<detail::math::Floating<A...>>(#name, arguments...);   \
    } else {                                                                                 \
      return detail::call_library(#name, {Value(arguments)...});                             \
    }                                                                                        \
  }
RICCI_DETAIL_SPECIAL_FUNCTIONS(RICCI_DECLARE)
#undef RICCI_DECLARE

}  // namespace ricci
