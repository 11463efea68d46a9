// Arguments that have layouts but no elements, and what can be learnt from them.
#pragma once

#include "runtime/recipe.hpp"

namespace ricci::runtime {

/// A stand-in whose layout, and that of each of its fields, has been through `change`.
Array stand_in_like(const Array& array, FunctionRef<void(detail::Layout&)> change);

/// Stands for an array that a recipe updates and that its transform only copies, so the array may be read-only.
Array as_if_writable(const Array& array);

/// A Kernel's computation, made with a guess for whatever depends on data.
struct Rehearsal {
  ir::Computation computation;
  std::vector<ArraySpec> results{};
  bool asked_about_data = false;
};

/// As if the arguments were on `device`.
Rehearsal rehearse(const Kernel& kernel, const Arguments& arguments, Device device);

}  // namespace ricci::runtime
