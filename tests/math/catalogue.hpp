// The functions under test, each with its error bound, its host versions and its definition in MPFR.
#pragma once

#include <complex>
#include <string>
#include <tuple>
#include <vector>

#include <ricci/math.hpp>

#include "math/big.hpp"

namespace oracle {

using Dual1 = ricci::Dual<double>;
using Dual2 = ricci::Dual<Dual1>;

/// A function of one argument ignores the second of each callable.
template <class Exact, class... Hosts>
struct Entry {
  std::string name;
  int arity;
  double bound;
  std::tuple<Hosts (*)(Hosts, Hosts)...> hosts;
  Exact (*exact)(const Exact&, const Exact&);
  /// Where the result is a difference that cancels, errors count in ulps of this instead, if it is larger.
  Big (*scale)(const Exact&, const Exact&) = nullptr;

  template <class T>
  T operator()(T a, T b) const {
    return std::get<T (*)(T, T)>(hosts)(a, b);
  }
  /// A call in index notation.
  std::string call() const { return name + (arity == 1 ? "(a[i])" : "(a[i], b[i])"); }
};

using RealEntry = Entry<Big, float, double, Dual1, Dual2>;
using ComplexEntry = Entry<BigComplex, std::complex<float>, std::complex<double>, ricci::Dual<std::complex<double>>>;

const std::vector<RealEntry>& real_functions();
const std::vector<ComplexEntry>& complex_functions();

template <class T>
const auto& functions_of() {
  if constexpr (ricci::detail::ComplexLike<ricci::detail::math::Scalar<T>>) {
    return complex_functions();
  } else {
    return real_functions();
  }
}

}  // namespace oracle
