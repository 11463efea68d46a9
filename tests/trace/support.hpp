#pragma once

#include <cmath>

#include <ricci/create.hpp>
#include <ricci/function.hpp>
#include <ricci/kernel.hpp>

#include "support/devices.hpp"

namespace support {

template <class T>
ri::Array vector_on(ri::Device device, const std::vector<T>& elements) {
  return ri::view(elements).copy().to(device);
}

/// `f` of each element, by way of the notation.
inline ri::Array mapped(const ri::Function& f, const ri::Array& x, const ri::Options& options = {}) {
  return ri::eval("y[i] := f(x[i])", {{"f", f}, {"x", x}}, options);
}

inline ri::Array mapped(const ri::Function& f, const ri::Array& x, const ri::Array& z) {
  return ri::eval("y[i] := f(x[i], z[i])", {{"f", f}, {"x", x}, {"z", z}});
}

/// Expects a generic function to give on the device just what it gives on the host.
template <class T, class F>
void expect_as_on_host(ri::Device device, F f, const std::vector<T>& elements) {
  std::vector<T> wanted;
  for (const T element : elements) wanted.push_back(static_cast<T>(f(element)));
  EXPECT_EQ(mapped(f, vector_on(device, elements)).template to_vector<T>(), wanted);
}

}  // namespace support
