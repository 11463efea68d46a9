// Derivatives of a Program, as a Program. They are taken before calls are expanded, so that a function's own
// derivative wins and overrides change nothing. Complex numbers are pairs of reals, which is PyTorch's convention.
#pragma once

#include "ir/program.hpp"
#include "schedule/traits.hpp"

namespace ricci::transform {

/// What a derivative is taken of or by: a slot, or else a scalar, which is two of the program's if it is complex.
struct Variable {
  std::optional<std::uint32_t> slot{};
  std::vector<std::size_t> scalars{};
};

/// A cotangent or tangent: an expression for each real part of the variable, in a kernel's indices over its shape.
struct Seeded {
  Variable variable;
  ir::Exprs seed;
};

/// Asks for a variable's derivative in a new slot of its shape.
struct Wanted {
  Variable variable;
  std::uint32_t into;
};

/// Makes the program update temporary copies of its inputs instead. Gives, for each slot, the one that ends with its
/// value. Both modes need this first.
std::vector<std::uint32_t> protect_inputs(ir::Program& program);

/// Makes Scans of what the back end would run as such, so that the derivatives are Scans too. It leaves each one
/// assigning only parts of its state, as they are, at every point; Writes do the rest. Both modes need this next.
void prepare_scans(ir::Program& program, const schedule::Traits& traits);

/// Adds a last kernel that copies one slot to another.
void copy_slot(ir::Program& program, std::uint32_t to, std::uint32_t from);

/// Adds the gradients of Σ cotangent × result. Whatever no output slot needs is then dropped. Where the back end
/// optimises, a maximum that cancels out of the results counts as a constant.
void reverse_mode(ir::Program& program, std::span<const Seeded> cotangents, std::span<const Wanted> gradients,
                  const schedule::Traits& traits);

/// Adds the tangents of results, given those of arguments, and drops in the same way.
void forward_mode(ir::Program& program, std::span<const Seeded> tangents, std::span<const Wanted> results);

}  // namespace ricci::transform
