// For bindings to compilers, which must know what a Kernel will give before there is any data.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci::detail {

struct Forecast {
  /// One step of the formulas. Operands are the positions of earlier steps.
  struct Step {
    /// One of these, with what it takes:
    ///   number (a), extent (name, axis a), argument (name), unknown, frozen (a), add, multiply, floor_divide, min,
    ///   max.
    /// An unknown depends on data. A frozen number holds only while every size is as in this call.
    std::string_view op;
    std::int64_t a = 0, b = 0;
    std::string name{};
  };

  /// Each output, for these very sizes. An extent that depends on data is a guess.
  std::vector<ArraySpec> results;
  /// Whether a run has checks, and whether it must learn something from the data first. Either may make it wait.
  bool has_checks = false, asks_about_data = false;
  std::vector<Step> steps;
  /// The steps that give each output's extents. They say nothing of a gradient, a batch or a fold.
  std::vector<std::vector<std::int64_t>> extents;
  /// The extents hold for any sizes that make these steps 0.
  std::vector<std::int64_t> zeros;
};

/// Reads no element and compiles nothing.
Forecast forecast(const Kernel& kernel, const ricci::Arguments& arguments);

/// The arguments that are factors of a sum such as a matrix product or a convolution, which autocasting narrows.
Names contraction_factors(const Kernel& kernel, const ricci::Arguments& arguments);

}  // namespace ricci::detail
