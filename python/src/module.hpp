// What the parts of the extension module share.
#pragma once

#include <memory>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <ricci/error.hpp>

#include "gil.hpp"

namespace nb = nanobind;

namespace ricci::python {

/// Keeps a Python object alive from C++. The last copy may die on any thread, and never waits for the GIL.
std::shared_ptr<const void> hold(nb::handle object);

/// Lets go of what threads without the GIL have finished with.
void release_held();

/// An attribute of one of the package's own modules, such as "_frameworks".
nb::object from_package(const char* module, const char* name);

template <class T>
nb::tuple to_tuple(const std::vector<T>& items) {
  return nb::tuple(nb::cast(items));
}

void bind_arrays(nb::module_& module);
void bind_values(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_xla(nb::module_& module);
void bind_recording(nb::module_& module);
void bind_compilers(nb::module_& module);
void bind_files(nb::module_& module);
void bind_profiler(nb::module_& module);
void bind_folds(nb::module_& module);

}  // namespace ricci::python
