// What a traced Python function can do with arrays.
#pragma once

#include "module.hpp"

namespace ricci::python {

/// `array[key]` for any kind of array: an element, or a `ricci.Subarray` if some axes are left out or given as `:`.
nb::object traced_subscript(nb::handle array, nb::handle key);

void bind_bodies(nb::module_& module);

}  // namespace ricci::python
