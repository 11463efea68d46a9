// Python's numbers and functions, as Ricci traces them.
#pragma once

#include <complex>

#include <ricci/function.hpp>

#include "module.hpp"

namespace ricci::python {

/// Gives `use` a Python or NumPy number as a bool, int64, uint64, double or complex.
template <class Use>
auto with_number(nb::handle number, const Use& use) -> decltype(use(true)) {
  PyObject* const object = number.ptr();
  if (PyFloat_Check(object)) return use(PyFloat_AS_DOUBLE(object));
  if (PyBool_Check(object)) return use(object == Py_True);
  if (PyComplex_Check(object)) return use(std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)));
  if (!PyLong_Check(object)) return with_number(from_package("interop.numpy", "plain_number")(number), use);
  if (std::int64_t integer = 0; nb::try_cast(number, integer)) return use(integer);
  if (std::uint64_t natural = 0; nb::try_cast(number, natural)) return use(natural);
  throw Error(ErrorKind::type, "an integer does not fit in 64 bits; pass a float");
}

/// A number, a Value, or tuples and lists of them.
Value to_value(nb::handle object);
nb::object from_value(const Value& value);

/// Whether this thread is inside `call_traced`.
bool is_tracing();
/// Takes the GIL for itself.
Value call_traced(nb::handle callable, std::span<const Value> arguments);
/// The same for a result that need not be a Value, which `use` gets while the GIL is held.
void call_traced(nb::handle callable, std::span<const Value> arguments, const std::function<void(nb::handle)>& use);

/// A `ricci.Function` is itself. Any other callable is traced afresh, so that it sees its captures' current values.
Function to_function(nb::handle callable);
/// The same for one call. The plan that a Kernel keeps of it does not keep the callable's captures alive.
Function borrowed_function(nb::handle callable);

/// From a name, or a dtype of any framework's.
DType to_dtype(nb::handle dtype);
/// NumPy's dtype; the name, where NumPy has none.
nb::object from_dtype(DType type);

}  // namespace ricci::python
