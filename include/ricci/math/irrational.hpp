// Constants that take the precision of what they meet and compare exactly with any float.
#pragma once

#include <compare>
#include <string_view>

#include <ricci/detail/decimal.hpp>
#include <ricci/value.hpp>

namespace ricci {

class Irrational {
 public:
  /// From text such as "0.57721566490153286060651209008240243" or "-6.02214076e23", which is taken as exact. Its
  /// magnitude is 0 or between 1e-280 and 1e308, and it has at most 200 significant digits.
  constexpr explicit Irrational(std::string_view decimal) : Irrational(detail::parse_decimal(decimal)) {}
  constexpr Irrational(detail::DoubleDouble parts) : high_(parts.high), low_(parts.low) {}

  /// Each conversion gives the nearest number of its type.
  constexpr operator double() const { return high_; }
  constexpr explicit operator long double() const { return static_cast<long double>(high_) + low_; }
  constexpr explicit operator float() const {
    // Rounding to an odd double first keeps the second rounding from seeing a false tie.
    auto bits = std::bit_cast<std::uint64_t>(high_);
    if (low_ != 0 && bits % 2 == 0) bits = (low_ > 0) == (high_ > 0) ? bits + 1 : bits - 1;
    return static_cast<float>(std::bit_cast<double>(bits));
  }
  constexpr operator Value() const {
    const auto single = static_cast<float>(*this);
    return detail::irrational(high_, side_of(high_), single, side_of(single));
  }

  constexpr Irrational operator+() const { return *this; }
  constexpr Irrational operator-() const { return detail::DoubleDouble{-high_, -low_}; }

  template <detail::Arithmetic T>
  constexpr std::partial_ordering operator<=>(T other) const {
    const auto wide = static_cast<long double>(other);
    if (other != other) return std::partial_ordering::unordered;
    return low_ <=> wide - high_;
  }
  constexpr std::partial_ordering operator<=>(const Irrational& other) const {
    return high_ != other.high_ ? high_ <=> other.high_ : low_ <=> other.low_;
  }
  template <detail::Arithmetic T>
  constexpr bool operator==(T other) const {
    return (*this <=> other) == 0;
  }
  constexpr bool operator==(const Irrational& other) const = default;

  constexpr detail::DoubleDouble detail_parts() const { return {high_, low_}; }

 private:
  constexpr int side_of(double number) const { return *this > number ? 1 : *this < number ? -1 : 0; }

  double high_, low_;
};

namespace detail {

/// An irrational in the precision of a host number.
template <class T>
constexpr auto rounded_like(const Irrational& constant) {
  if constexpr (ComplexLike<T>) {
    return static_cast<typename T::value_type>(constant);
  } else {
    return static_cast<std::conditional_t<std::is_floating_point_v<T>, T, double>>(constant);
  }
}

}  // namespace detail

#define RICCI_IRRATIONAL_OPERATOR(op)                                      \
  template <class T>                                                       \
    requires detail::Arithmetic<T> || detail::ComplexLike<T>               \
  constexpr auto operator op(const Irrational& a, const T& b) {            \
    return detail::rounded_like<T>(a) op b;                                \
  }                                                                        \
  template <class T>                                                       \
    requires detail::Arithmetic<T> || detail::ComplexLike<T>               \
  constexpr auto operator op(const T& a, const Irrational& b) {            \
    return a op detail::rounded_like<T>(b);                                \
  }                                                                        \
  constexpr double operator op(const Irrational& a, const Irrational& b) { \
    return static_cast<double>(a) op static_cast<double>(b);               \
  }
RICCI_IRRATIONAL_OPERATOR(+)
RICCI_IRRATIONAL_OPERATOR(-)
RICCI_IRRATIONAL_OPERATOR(*)
RICCI_IRRATIONAL_OPERATOR(/)
#undef RICCI_IRRATIONAL_OPERATOR

// These are given already parsed, which spares every program that includes them the work.
inline constexpr Irrational pi = detail::DoubleDouble{3.141592653589793, 1.2246467991473532e-16};
inline constexpr Irrational e = detail::DoubleDouble{2.718281828459045, 1.4456468917292502e-16};
inline constexpr Irrational twopi = detail::DoubleDouble{6.283185307179586, 2.4492935982947064e-16};
inline constexpr Irrational fourpi = detail::DoubleDouble{12.566370614359172, 4.898587196589413e-16};
inline constexpr Irrational halfpi = detail::DoubleDouble{1.5707963267948966, 6.123233995736766e-17};
inline constexpr Irrational quartpi = detail::DoubleDouble{0.7853981633974483, 3.061616997868383e-17};
inline constexpr Irrational invpi = detail::DoubleDouble{0.3183098861837907, -1.9678676675182486e-17};
inline constexpr Irrational twoinvpi = detail::DoubleDouble{0.6366197723675814, -3.935735335036497e-17};
inline constexpr Irrational fourinvpi = detail::DoubleDouble{1.2732395447351628, -7.871470670072994e-17};
inline constexpr Irrational inv2pi = detail::DoubleDouble{0.15915494309189535, -9.839338337591243e-18};
inline constexpr Irrational inv4pi = detail::DoubleDouble{0.07957747154594767, -4.9196691687956215e-18};
inline constexpr Irrational sqrt2 = detail::DoubleDouble{1.4142135623730951, -9.667293313452913e-17};
inline constexpr Irrational sqrt3 = detail::DoubleDouble{1.7320508075688772, 1.0035084221806903e-16};
inline constexpr Irrational sqrtpi = detail::DoubleDouble{1.772453850905516, -7.666586499825799e-17};
inline constexpr Irrational sqrt2pi = detail::DoubleDouble{2.5066282746310007, -1.8328579980459167e-16};
inline constexpr Irrational sqrt4pi = detail::DoubleDouble{3.544907701811032, -1.5333172999651597e-16};
inline constexpr Irrational sqrthalfpi = detail::DoubleDouble{1.2533141373155003, -9.164289990229583e-17};
inline constexpr Irrational invsqrt2 = detail::DoubleDouble{0.7071067811865476, -4.833646656726457e-17};
inline constexpr Irrational invsqrtpi = detail::DoubleDouble{0.5641895835477563, 7.66772980658294e-18};
inline constexpr Irrational invsqrt2pi = detail::DoubleDouble{0.3989422804014327, -2.49232720227773e-17};
inline constexpr Irrational loghalf = detail::DoubleDouble{-0.6931471805599453, -2.3190468138462996e-17};
inline constexpr Irrational logtwo = detail::DoubleDouble{0.6931471805599453, 2.3190468138462996e-17};
inline constexpr Irrational logten = detail::DoubleDouble{2.302585092994046, -2.1707562233822494e-16};
inline constexpr Irrational logpi = detail::DoubleDouble{1.1447298858494002, 1.0265951162707826e-17};
inline constexpr Irrational log2pi = detail::DoubleDouble{1.8378770664093456, -7.756588316134483e-17};
inline constexpr Irrational log4pi = detail::DoubleDouble{2.5310242469692907, 5.664688743963382e-17};
inline constexpr Irrational π = pi, ℯ = e;

}  // namespace ricci
