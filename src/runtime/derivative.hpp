// Lowers a derivative of a program: binds seeds to arguments and derivatives to results around the transform.
#pragma once

#include "frontend/notation/lower.hpp"

namespace ricci::runtime {

/// One differentiation of a Kernel.
struct Derivative {
  /// The last two follow a `reverse`, and choose one of its halves: see ricci/detail/tape.hpp.
  enum class Mode : std::uint8_t { reverse, reverse_with_values, forward, keeping, from_kept };
  Mode mode;
  Names wrt;
  /// The arguments that it adds: a cotangent for each output, a tangent for each of `wrt`, or the totals that were
  /// kept.
  Names seeds;
  /// Those of the program that it differentiates.
  Names outputs;
};

/// Replaces a program by its derivative. `request` holds the seeds too.
void differentiate(notation::Lowered& lowered, const notation::Request& request, const Derivative& derivative);

/// The script, differentiated by each of `derivatives` in turn. There may be none.
notation::Lowered lower(const notation::Script& script, std::span<const Derivative> derivatives,
                        const notation::Request& request, notation::Oracle oracle);

/// The halves of the last of `derivatives`. The second's last `count` arguments are what the first kept.
notation::Lowered lower_keeping(const notation::Script& script, std::span<const Derivative> derivatives,
                                notation::Request request, notation::Oracle oracle);
notation::Lowered lower_from_kept(const notation::Script& script, std::span<const Derivative> derivatives,
                                  std::size_t count, notation::Request request, notation::Oracle oracle);

/// Finds each result's position among the output slots.
void number_outputs(notation::Lowered& lowered);

}  // namespace ricci::runtime
