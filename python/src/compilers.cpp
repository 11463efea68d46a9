// What torch.compile needs: calls that it can read, and results' shapes with no data.
#include <array>

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ricci/detail/einsum.hpp>
#include <ricci/detail/forecast.hpp>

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

nb::tuple forecast(const Kernel& kernel, nb::handle arguments) {
  const detail::Forecast known = KernelCall(kernel, arguments, {}).run(detail::forecast);
  nb::list types, steps;
  for (const ArraySpec& result : known.results) types.append(to_string(result.dtype));
  for (const auto& [op, a, b, name] : known.steps) steps.append(nb::make_tuple(op, a, b, name));
  return nb::make_tuple(types, steps, known.extents, known.zeros);
}

PyArray stand_in(nb::handle dtype, const Integers& shape) {
  alignas(16) static std::array<std::byte, 16> zero{};
  return {view(zero.data(), to_dtype(dtype), shape, Integers(shape.size()), cpu(), true)};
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
  module.def("forecast", forecast, "Each result's dtype, and the steps, extents and zeros of their formulas.");
  module.def("stand_in", stand_in, "Zeros that take no memory.");
  module.def("einsum_notation", einsum_notation, "The program of an einsum. It names the operands x0, x1 and so on.");
}

}  // namespace ricci::python
