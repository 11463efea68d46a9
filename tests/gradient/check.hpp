// Checks a program's derivatives against finite differences and against each other.
#pragma once

#include <random>

#include <ricci/kernel.hpp>

#include "support/devices.hpp"

namespace gradient {

/// A host array of float64 or complex128 with parts between `low` and `high`.
ri::Array random_array(std::mt19937_64& random, const ri::Shape& shape, ri::DType type = ri::float64, double low = 0.5,
                       double high = 2);

/// Fresh copies of the arrays on a device, which a program may update.
ri::Arguments copies_on(ri::Device device, const ri::Arguments& arguments);

/// For a random direction v and cotangent w, ⟨vjp(w), v⟩ must equal ⟨w, jvp(v)⟩, and jvp(v) a central difference.
/// Every float64 and complex128 array among `arguments`, which are on the host, varies. With `order` 2, the same must
/// hold for the backward program.
testing::AssertionResult derivatives_agree(const ri::Kernel& kernel, const ri::Arguments& arguments, ri::Device device,
                                           int order = 1);

}  // namespace gradient
