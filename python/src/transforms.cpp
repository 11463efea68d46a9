// Kernels that are made from other Kernels. Each remembers how, so that it can be pickled: see _recipes.py.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <ricci/detail/adapters.hpp>
#include <ricci/detail/tape.hpp>

#include "kernel.hpp"

namespace ricci::python {
namespace {

using StepNames = std::vector<std::string>;

/// `step` is the name of a `_recipes.Step`.
Kernel after_step(const Kernel& kernel, const std::string& step, const Names& names) {
  if (step == "JVP") return kernel.jvp_kernel(names);
  if (step == "VJP") return kernel.vjp_kernel(names);
  if (step == "VMAP") return kernel.vmap_kernel(names);
  if (step == "OUTPUTS") return detail::with_outputs(kernel, names);
  if (step == "NO_UPDATES") return detail::without_updates(kernel);
  if (step == "WEAK") return detail::with_weak_arguments(kernel, names);
  if (step == "NARROW") return detail::with_narrow_outputs(kernel);
  throw Error(ErrorKind::name, "there is no transform " + step);
}

nb::object transformed(nb::pointer_and_handle<Kernel> self, const std::string& step, const StepNames& names) {
  nb::object made = nb::cast(without_gil([&] { return after_step(*self.p, step, names); }));
  made.attr("_recipe") = from_package("_recipes", "extended")(self.h.attr("_recipe"), step, to_tuple(names));
  return made;
}

auto transformed_by(const char* step) {
  return [step](nb::pointer_and_handle<Kernel> self, const StepNames& names) { return transformed(self, step, names); };
}

}  // namespace

void bind_transforms(nb::module_& module) {
  using namespace nb::literals;
  nb::borrow<nb::class_<Kernel>>(nb::type<Kernel>())
      .def("_transformed", transformed)
      .def("vjp_kernel", transformed_by("VJP"), "wrt"_a,
           "The backward program. Its inputs are this one's, and then a cotangent for each output.")
      .def("jvp_kernel", transformed_by("JVP"), "wrt"_a,
           "The forward-mode program. Its inputs are this one's, and then a tangent for each of `wrt`.")
      .def("vmap_kernel", transformed_by("VMAP"), "batched"_a,
           "The program for a batch. The arguments in `batched`, and all results, have a further first axis.");
  module.def("forward_half", detail::forward_half, "A vjp_kernel's forward run, which also gives residuals.");
  module.def("backward_half", detail::backward_half, "A vjp_kernel that takes those residuals last.");
}

}  // namespace ricci::python
