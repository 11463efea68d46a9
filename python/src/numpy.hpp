// NumPy's arrays, through its C interface: the protocols cost more than a small kernel does.
#pragma once

#include <ricci/array.hpp>

#include "module.hpp"

namespace ricci::python {

/// A view of an ndarray's memory. One that cannot be addressed in place is copied, and is read-only.
Array from_numpy(nb::handle array, Device host, bool keep_alive);

/// An ndarray that shares the memory of a host array.
nb::object to_numpy(const Array& array);

}  // namespace ricci::python
