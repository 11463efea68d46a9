// Lowers a derivative of a program: binds seeds to arguments and derivatives to results around the transform.
#pragma once

#include "frontend/notation/lower.hpp"

namespace ricci::runtime {

/// One differentiation of a Kernel.
struct Derivative {
  enum class Mode : std::uint8_t { reverse, reverse_with_values, forward };
  Mode mode;
  Names wrt;
  /// The arguments that it adds: a cotangent for each output, or a tangent for each of `wrt`.
  Names seeds;
  /// Those of the program that it differentiates.
  Names outputs;
};

/// The script, differentiated by each of `derivatives` in turn. There may be none.
notation::Lowered lower(const notation::Script& script, std::span<const Derivative> derivatives,
                        const notation::Request& request, notation::Oracle oracle);

}  // namespace ricci::runtime
