#pragma once

#include "module.hpp"

namespace ricci::python {

void bind_debugging(nb::module_& module);

}  // namespace ricci::python
