// The common steps of a call in PyTorch's autograd. They are not Python, since a small training step would feel that.
#pragma once

#include "module.hpp"

namespace ricci::python {

/// Runs a call through autograd. Results are as those of the Kernel, but always tensors.
nb::object record(nb::handle kernel, const nb::dict& arguments, nb::handle options);

/// A function of `_autograd`, which torch.compile will not trace.
nb::object from_autograd(const char* name);

}  // namespace ricci::python
