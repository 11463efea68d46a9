// For bindings to compilers, which must know what a Kernel will give before there is any data.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci::detail {

struct Forecast {
  /// The type and shape of each output.
  std::vector<std::pair<DType, Shape>> results;
  /// If so, only the types and ranks hold for a real call.
  bool depends_on_data = false;
};

/// Reads no element and compiles nothing.
Forecast forecast(const Kernel& kernel, const ricci::Arguments& arguments);

}  // namespace ricci::detail
