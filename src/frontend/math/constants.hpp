#pragma once

#include <span>
#include <string_view>

#include <ricci/math/irrational.hpp>

namespace ricci::detail::math {

struct NamedConstant {
  std::string_view name;
  Irrational value;
};

/// The irrationals that the notation knows. Plain `e` is not among them.
inline constexpr NamedConstant named_constants[] = {
    {"pi", pi},
    {"π", π},
    {"ℯ", ℯ},
    {"twopi", twopi},
    {"fourpi", fourpi},
    {"halfpi", halfpi},
    {"quartpi", quartpi},
    {"invpi", invpi},
    {"twoinvpi", twoinvpi},
    {"fourinvpi", fourinvpi},
    {"inv2pi", inv2pi},
    {"inv4pi", inv4pi},
    {"sqrt2", sqrt2},
    {"sqrt3", sqrt3},
    {"sqrtpi", sqrtpi},
    {"sqrt2pi", sqrt2pi},
    {"sqrt4pi", sqrt4pi},
    {"sqrthalfpi", sqrthalfpi},
    {"invsqrt2", invsqrt2},
    {"invsqrtpi", invsqrtpi},
    {"invsqrt2pi", invsqrt2pi},
    {"loghalf", loghalf},
    {"logtwo", logtwo},
    {"logten", logten},
    {"logpi", logpi},
    {"log2pi", log2pi},
    {"log4pi", log4pi},
};

}  // namespace ricci::detail::math
