// For bindings that run an einsum as a Kernel, so that it has gradients.
#pragma once

#include <ricci/array.hpp>

namespace ricci::detail {

/// The program that does what `numpy.einsum` would with these operands, which it names x0, x1, … in order.
/// Axes of length 1 that NumPy would stretch are written `_`.
std::string einsum_to_notation(std::string_view subscripts, std::span<const Array> operands);

}  // namespace ricci::detail
