// Lets Eigen compute with traced numbers, and its fixed-size matrices pass through loops and functions. It needs
// Eigen 3.4 or later, so ricci.hpp leaves it out.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include <Eigen/Core>

#include <ricci/math.hpp>
#include <ricci/value_of.hpp>

template <>
struct Eigen::NumTraits<ricci::Value> : GenericNumTraits<ricci::Value> {
  static constexpr ricci::Value dummy_precision() { return ricci::detail::by_precision(1e-12, 1e-5F); }
  static constexpr int digits() { return std::numeric_limits<double>::digits; }
  static constexpr int digits10() { return std::numeric_limits<double>::digits10; }
};

template <class T>
struct Eigen::NumTraits<ricci::ValueOf<T>> : GenericNumTraits<ricci::ValueOf<T>> {
  static constexpr ricci::ValueOf<T> dummy_precision() { return ricci::ValueOf<T>(NumTraits<T>::dummy_precision()); }
};

namespace ricci {

/// A matrix or an Eigen::Array, in its own order of storage.
template <template <class, int...> class Dense, class Scalar, int rows, int columns, int... options>
  requires std::is_base_of_v<Eigen::PlainObjectBase<Dense<Scalar, rows, columns, options...>>,
                             Dense<Scalar, rows, columns, options...>> &&
           (rows != Eigen::Dynamic && columns != Eigen::Dynamic)
struct Structure<Dense<Scalar, rows, columns, options...>> {
  using Whole = Dense<Scalar, rows, columns, options...>;
  using Parts = std::array<Scalar, std::size_t{rows} * columns>;

  static Parts to_parts(const Whole& whole) {
    Parts parts;
    std::copy_n(whole.data(), parts.size(), parts.begin());
    return parts;
  }
  static Whole from_parts(const Parts& parts) { return Eigen::Map<const Whole>(parts.data()); }
};

}  // namespace ricci
