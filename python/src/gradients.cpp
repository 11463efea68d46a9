// vjp, jvp and value_and_grad, as functions of a text and as methods of Kernel.
#include <optional>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernel.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;

/// A call whose `wrt` is one name or several.
struct GradientCall {
  GradientCall(nb::handle program, nb::handle arguments, nb::handle names, nb::handle options)
      : kernel(kernel_for(program)), inner(nb::cast<const Kernel&>(kernel), arguments, options) {
    wrt = nb::isinstance<nb::str>(names) ? nb::list(nb::make_tuple(names)) : nb::list(names);
    for (const nb::handle name : wrt) spelt.push_back(inner.spelling(name));
  }

  nb::dict to_dict(const Results& gradients) {
    nb::dict all;
    for (std::size_t k = 0; k != spelt.size(); ++k) all[wrt[k]] = inner.call.result(spelt[k], gradients.at(spelt[k]));
    return all;
  }

  nb::object kernel;
  KernelCall inner;
  nb::list wrt;
  Names spelt;
};

/// The like of a function here, made of plain calls that a framework can record.
nb::object through_calls(const Call& call, const char* name) {
  const nb::object function = from_package("_derivatives", name);
  return call.staging() != nullptr ? function : call.autograd().untraced(function);
}

nb::object vjp(nb::handle program, nb::handle arguments, nb::handle cotangent, nb::handle wrt,
               const nb::kwargs& options) {
  GradientCall gradient(program, arguments, wrt, options);
  Call& call = gradient.inner.call;
  const bool several = nb::cast<const Kernel&>(gradient.kernel).outputs().size() > 1;
  const bool is_sequence = nb::isinstance<nb::tuple>(cotangent) || nb::isinstance<nb::list>(cotangent);
  const nb::tuple given = several && is_sequence ? nb::tuple(cotangent) : nb::make_tuple(cotangent);
  std::vector<Array> cotangents;
  for (const nb::handle each : given) cotangents.push_back(call.array("cotangent", each));
  if (call.is_recorded()) {
    return through_calls(call, "vjp")(gradient.kernel, arguments, given, gradient.wrt, options);
  }
  return gradient.to_dict(gradient.inner.run(
      [&](const Kernel& ready, const Arguments& all) { return ready.vjp(all, cotangents, gradient.spelt); }));
}

nb::object jvp(nb::handle program, nb::handle arguments, nb::handle tangents, const nb::kwargs& options) {
  GradientCall gradient(program, arguments, tangents, options);
  Call& call = gradient.inner.call;
  Arguments changes;
  for (const nb::handle name : gradient.wrt) {
    const std::string& spelt = gradient.spelt[changes.size()];
    changes.emplace_back(spelt, call.argument(spelt, nb::object(tangents[name])));
  }
  if (call.is_recorded()) return through_calls(call, "jvp")(gradient.kernel, arguments, tangents, options);
  return call.result("tangent", gradient.inner.run([&](const Kernel& ready, const Arguments& all) {
    return ready.jvp(all, changes);
  }));
}

nb::object value_and_grad(nb::handle program, nb::handle arguments, nb::handle wrt, nb::handle cotangent,
                          const nb::kwargs& options) {
  GradientCall gradient(program, arguments, wrt, options);
  Call& call = gradient.inner.call;
  std::optional<Array> weights;
  if (!cotangent.is_none()) weights = call.array("cotangent", cotangent);
  if (call.is_recorded()) {
    return through_calls(call, "value_and_grad")(gradient.kernel, arguments, gradient.wrt, cotangent, options);
  }
  const ValueAndGrad both = gradient.inner.run([&](const Kernel& ready, const Arguments& all) {
    return weights ? ready.value_and_grad(all, *weights, gradient.spelt) : ready.value_and_grad(all, gradient.spelt);
  });
  return nb::make_tuple(call.result("value", both.value), gradient.to_dict(both.gradients));
}

/// For the module, which takes a text first, and for the class.
template <class Scope, class... Leading>
void define_all(Scope& scope, const Leading&... leading) {
  scope.def("vjp", vjp, leading..., "arguments"_a, "cotangent"_a, "wrt"_a, "options"_a,
            "A dict of the gradient, for each name in `wrt`, of the result weighted by `cotangent`.");
  scope.def("jvp", jvp, leading..., "arguments"_a, "tangents"_a, "options"_a,
            "How the result changes as the arguments named in `tangents` change by them.");
  scope.def("value_and_grad", value_and_grad, leading..., "arguments"_a, "wrt"_a, "cotangent"_a = nb::none(),
            "options"_a,
            "The result and a dict of its gradients, in one run. A result that is not 0-d needs a `cotangent`.");
}

}  // namespace

void bind_gradients(nb::module_& module) {
  auto kernel = nb::borrow<nb::class_<Kernel>>(nb::type<Kernel>());
  define_all(module, "text"_a);
  define_all(kernel);
}

}  // namespace ricci::python
