// Gradients of programs given as text. Kernel has the same as members, and more: see docs/gradients.md.
#pragma once

#include <ricci/kernel.hpp>

namespace ricci {

/// The gradient, with respect to each argument in `wrt`, of the program's result weighted by `cotangent`.
Results vjp(std::string_view text, const Arguments& arguments, const Array& cotangent, const Names& wrt,
            const Options& options = {});

/// How the result changes as the arguments named in `tangents` change by them.
Array jvp(std::string_view text, const Arguments& arguments, const Arguments& tangents, const Options& options = {});

/// A 0-d result and its gradients, in one run.
ValueAndGrad value_and_grad(std::string_view text, const Arguments& arguments, const Names& wrt,
                            const Options& options = {});

}  // namespace ricci
