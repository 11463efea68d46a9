// What torch.compile and jax.jit need: calls that it can read, and results' shapes with no data.
#include <array>
#include <optional>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ricci/detail/einsum.hpp>
#include <ricci/detail/forecast.hpp>
#include <ricci/detail/tape.hpp>

#include "kernel.hpp"
#include "values.hpp"

#include <structmember.h>

namespace ricci::python {
namespace {

using Integers = std::vector<std::int64_t>;

/// Passes every call on to `function`, with no Python frame. Its subclasses last as long as the process.
struct Forwarder {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
};

PyObject* forward(PyObject* self, PyObject* const* arguments, std::size_t count, PyObject* keywords) {
  return PyObject_Vectorcall(reinterpret_cast<Forwarder*>(self)->function, arguments, count, keywords);
}

nb::object make_forwarder_type() {
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Forwarder, call), READONLY, nullptr}, {}}};
  static std::array<PyType_Slot, 2> slots{{{Py_tp_members, members.data()}, {}}};
  static PyType_Spec spec{"ricci._core.Forwarder", sizeof(Forwarder), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                          slots.data()};
  return nb::steal(PyType_FromSpec(&spec));
}

// torch.compile reads a class's `__call__`, while the interpreter uses its C slot. Setting the slot afterwards lets
// `__call__` be Python at no cost to other callers.

nb::object forwarder(nb::type_object subclass, nb::object function) {
  nb::object self = subclass();
  auto* const fields = reinterpret_cast<Forwarder*>(self.ptr());
  fields->call = forward;
  fields->function = function.release().ptr();
  auto* const type = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  type->tp_call = PyVectorcall_Call;
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  return self;
}

PyObject* call_kernel(PyObject* self, PyObject* positional, PyObject* keywords) {
  static const nb::handle name = PyUnicode_InternFromString("_run");
  const nb::object run = nb::steal(PyObject_GetAttr(self, name.ptr()));
  return run.is_valid() ? PyObject_Call(run.ptr(), positional, keywords) : nullptr;
}

void spell_out_kernel_call(const nb::callable& method) {
  const nb::handle type = nb::type<Kernel>();
  type.attr("__call__") = method;
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_call = call_kernel;
}

nb::list to_specs(const std::vector<ArraySpec>& specs) {
  nb::list all;
  for (const ArraySpec& spec : specs) all.append(to_python(spec));
  return all;
}

/// Gives `ask(kernel, arguments)`, which reads no element.
template <class Ask>
auto asking(const Kernel& kernel, nb::handle arguments, const Ask& ask) {
  const KernelCall given(kernel, arguments, {});
  return without_gil([&] { return ask(kernel, given.arguments()); });
}

nb::object forecast(const Kernel& kernel, nb::handle arguments) {
  const detail::Forecast known = asking(kernel, arguments, detail::forecast);
  nb::list steps;
  for (const auto& [op, a, b, name] : known.steps) steps.append(nb::make_tuple(op, a, b, name));
  return from_package("_specs", "Forecast")(to_specs(known.results), known.has_checks, known.asks_about_data, steps,
                                            known.extents, known.zeros);
}

nb::tuple contraction_factors(const Kernel& kernel, nb::handle arguments) {
  return to_tuple(asking(kernel, arguments, detail::contraction_factors));
}

nb::list residual_specs(const Kernel& backward, nb::handle arguments, std::string_view device) {
  return to_specs(asking(backward, arguments, [&](const Kernel& kernel, const Arguments& all) {
    return detail::residual_specs(kernel, all, parse_device(device));
  }));
}

PyArray stand_in(nb::handle dtype, const Integers& shape, const std::optional<Integers>& strides,
                 const std::optional<Integers>& origin) {
  Array array = placeholder(shape, to_dtype(dtype));
  if (strides) array = view(array.data(), array.dtype(), shape, *strides, cpu(), true);
  return {origin ? array.with_origin(*origin) : array};
}

std::string einsum_notation(std::string_view subscripts, const std::vector<PyArray>& operands) {
  std::vector<Array> arrays;
  for (const PyArray& operand : operands) arrays.push_back(operand.array);
  return detail::einsum_to_notation(subscripts, arrays);
}

}  // namespace

void bind_compilers(nb::module_& module) {
  module.attr("Forwarder") = make_forwarder_type();
  module.def("forwarder", forwarder, "The one instance of a subclass of Forwarder. Calling it calls the function.");
  module.def("spell_out_kernel_call", spell_out_kernel_call, "Sets Kernel.__call__ to the like of Kernel._run.");
  module.def("forecast", forecast, "What is known of a call before there is any data.");
  module.def("contraction_factors", contraction_factors, "The arguments that autocasting narrows.");
  module.def("residual_specs", residual_specs, "What the forward run of a vjp_kernel would save on a device.");
  module.def("stand_in", stand_in, nb::arg("dtype"), nb::arg("shape"), nb::arg("strides") = nb::none(),
             nb::arg("origin") = nb::none(), "Zeros that take no memory. Given strides, they must never be read.");
  module.def("einsum_notation", einsum_notation, "The program of an einsum. It names the operands x0, x1 and so on.");
}

}  // namespace ricci::python
