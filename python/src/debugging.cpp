// ricci.check, ricci.print and ricci.local.
#include "debugging.hpp"

#include <nanobind/stl/string_view.h>

#include <ricci/debug.hpp>
#include <ricci/local.hpp>

#include "values.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;
using detail::LocalArray;

std::vector<detail::Shown> shown_fields(const nb::args& objects) {
  std::vector<detail::Shown> fields;
  for (const nb::handle object : objects) {
    fields.push_back(nb::isinstance<nb::str>(object) ? detail::shown(nb::cast<std::string_view>(object))
                                                     : detail::shown(to_value(object)));
  }
  return fields;
}

/// A negative Python integer counts from the end, as in a list. A traced one does not.
Value local_index(const LocalArray& array, nb::handle index) {
  std::int64_t position = 0;
  if (!nb::try_cast(index, position, false) || position >= 0) return to_value(index);
  return position + static_cast<std::int64_t>(array.size());
}

void bind_local(nb::module_& module) {
  nb::class_<LocalArray>(module, "Local", "A small array that belongs to one element's run of a traced function.")
      .def_prop_ro("dtype", [](const LocalArray& self) { return from_dtype(self.dtype()); })
      .def("__len__", &LocalArray::size)
      .def("__getitem__",
           [](const LocalArray& self, nb::handle index) { return self.copy_of(local_index(self, index)); })
      .def("__setitem__", [](LocalArray& self, nb::handle index,
                             nb::handle value) { self.element(local_index(self, index)) = to_value(value); })
      .def("__iter__",
           [](const LocalArray& self) {
             nb::list elements;
             for (std::size_t k = 0; k < self.size(); ++k) elements.append(self.copy_of(k));
             return nb::iter(elements);
           })
      .def("copy", [](const LocalArray& self) { return self; });
  module.def(
      "local",
      [](std::int64_t size, nb::handle dtype) {
        if (size < 0) throw Error(ErrorKind::shape, "a local array cannot have a negative size");
        return LocalArray(to_dtype(dtype), static_cast<std::size_t>(size));
      },
      "size"_a, "dtype"_a = "float32", "In a traced function: an array of zeros that takes traced subscripts.");
}

}  // namespace

void bind_debugging(nb::module_& module) {
  bind_local(module);
  module.def(
      "check",
      [](nb::handle condition, std::string_view message, const nb::args& values) {
        detail::check_condition(to_value(condition), message, shown_fields(values));
      },
      "condition"_a, "message"_a = "a check has failed", "values"_a,
      "An ArithmeticError with this message, unless the condition holds. A `{}` in it may show one traced number.");
  module.def(
      "print",
      [](std::string_view format, const nb::args& values) { detail::print_line(format, shown_fields(values)); },
      "format"_a, "values"_a, "Writes a line, with a value for each `{}`, each time that a kernel comes to it.");
  module.def("as_value", [](nb::handle number) { return to_value(number); });
}

}  // namespace ricci::python
