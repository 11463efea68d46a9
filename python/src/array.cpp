// ricci.Array and ricci.asarray.
#include <sstream>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <ricci/detail/sharing.hpp>

#include "bodies.hpp"
#include "call.hpp"
#include "captures.hpp"
#include "numpy.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;
using Integers = std::vector<std::int64_t>;
using Strings = std::vector<std::string>;

/// A new array, made on the stream that `self` belongs to.
template <class Work>
PyArray derived(const PyArray& self, const Work& work) {
  Array made = Call(self).run(work);
  const Framework* const home = made.device().is_host() ? nullptr : self.home;
  return {std::move(made), home};
}

PyArray moved(const PyArray& self, nb::handle device) {
  const Device target = parse_device(nb::str(device).c_str());
  if (target == self.array.device()) return self;
  return derived(self, [&](const Options& options) { return self.array.to(target, options); });
}

PyArray converted(const PyArray& self, nb::handle dtype) {
  const DType type = to_dtype(dtype);
  return derived(self, [&](const Options& options) { return self.array.astype(type, options); });
}

PyArray copied(const PyArray& self) {
  return derived(self, [&](const Options& options) { return self.array.copy(options); });
}

nb::object on_host(const PyArray& self) {
  note_host_read(self);
  return to_numpy(self.array.device().is_host() ? self.checked() : moved(self, nb::str("cpu")).array);
}

nb::object item(const PyArray& self) {
  return on_host(self.array.dtype() == bfloat16 ? converted(self, nb::str("float32")) : self).attr("item")();
}

nb::object subscripted(nb::pointer_and_handle<PyArray> given, nb::handle key) {
  if (is_tracing()) return traced_subscript(given.h, key);
  const PyArray& self = *given.p;
  const nb::tuple subscripts = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  Array part = self.array;
  for (const nb::handle subscript : subscripts) {
    std::int64_t index = 0;
    if (!nb::try_cast(subscript, index)) {
      throw Error(ErrorKind::type, "a ricci.Array takes only integer subscripts; slice it before ricci.asarray");
    }
    part = part.select(0, index);
  }
  return nb::cast(self.with_view(part));
}

nb::object asarray(nb::handle data, const std::optional<Integers>& origin, const std::optional<Strings>& axes,
                   nb::handle dtype, nb::handle device) {
  if (!origin && !axes && dtype.is_none() && device.is_none()) {
    if (nb::object captured = as_captured_subarray(data); captured.is_valid()) return captured;
  }
  Call call;
  PyArray result = call.lasting_array("data", data);
  if (call.staging() != nullptr) {
    throw Error(ErrorKind::type,
                "a ricci.Array needs elements on one device, which a tracer, a spec or a sharded array lacks; pass the "
                "array itself");
  }
  if (call.needs_gradient()) {
    throw Error(ErrorKind::type, "a ricci.Array is outside autograd; pass the tensor itself, or detach() it");
  }
  if (call.is_traced())
    throw Error(ErrorKind::trace,
                "PyTorch is tracing this call, and cannot follow a ricci.Array; pass the tensor itself");
  if (!device.is_none()) result = moved(result, device);
  if (!dtype.is_none() && to_dtype(dtype) != result.array.dtype()) result = converted(result, dtype);
  if (origin) result.array = result.array.with_origin(*origin);
  if (axes) result.array = result.array.with_axes(*axes);
  return nb::cast(std::move(result));
}

std::pair<int, int> dlpack_device(const PyArray& self) {
  const Device device = self.array.device();
  return {device.is_host() ? 1 : 2, device.index()};
}

nb::object export_dlpack(const PyArray& self, std::optional<std::int64_t> stream,
                         std::optional<std::pair<int, int>> max_version, std::optional<std::pair<int, int>> device,
                         std::optional<bool> copy) {
  note_host_read(self);
  if (device && *device != dlpack_device(self)) {
    if (device->first != 1 || copy == false)
      throw nb::buffer_error("the array is on another device; move it with to()");
    return export_dlpack(moved(self, nb::str("cpu")), std::nullopt, max_version, device, false);
  }
  // None means the default stream. -1 asks for no ordering, which leaves the stream that the array is used on.
  Consumer consumer{Stream(reinterpret_cast<void*>(std::max<std::int64_t>(stream.value_or(0), 0)))};
  const Stream own = self.home != nullptr ? self.home->stream_on(self.array.device()) : Stream();
  if (stream == -1 && self.home != nullptr) consumer.stream = own;
  // The framework's own writes to its memory come first too.
  if (own.given()) detail::order_streams(self.array.device(), own, consumer.stream);
  try {
    return to_capsule(copy == true ? copied(self).array : self.checked(), consumer,
                      max_version && max_version->first >= 1);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::type) throw nb::buffer_error(error.what());
    throw;
  }
}

nb::object export_numpy(const PyArray& self, nb::handle dtype, nb::handle copy) {
  if (!self.array.device().is_host()) {
    throw Error(ErrorKind::device, "NumPy cannot see an array on " + to_string(self.array.device()) +
                                       "; copy it with to('cpu') or numpy()");
  }
  return from_package("interop.numpy", "as_asked")(on_host(self), dtype, copy);
}

std::string repr(const PyArray& self) {
  const Array& array = self.checked();
  std::ostringstream text;
  text << "ricci.Array(" << array.dtype() << ", shape " << array.shape() << ", origin " << array.origin() << ", "
       << array.device() << ")\n"
       << (array.device().is_host() ? array : moved(self, nb::str("cpu")).array);
  return text.str();
}

nb::tuple reduce_for_pickle(const PyArray& self) {
  const Array& array = self.array;
  const nb::object axes = array.axes().empty() ? nb::none() : nb::cast(array.axes());
  return nb::make_tuple(from_package("_numpy", "unpickle"),
                        nb::make_tuple(on_host(self), to_tuple(array.origin()), axes, to_string(array.device())));
}

void bind_properties(nb::class_<PyArray>& type) {
  type.def_prop_ro("shape", [](const PyArray& self) { return to_tuple(self.array.shape()); })
      .def_prop_ro(
          "strides", [](const PyArray& self) { return to_tuple(self.array.strides()); }, "Counted in elements.")
      .def_prop_ro(
          "origin", [](const PyArray& self) { return to_tuple(self.array.origin()); },
          "The first valid index of each axis.")
      .def_prop_ro(
          "axes", [](const PyArray& self) { return to_tuple(self.array.axes()); },
          "A name for each axis; empty if none has one.")
      .def_prop_ro("ndim", [](const PyArray& self) { return self.array.rank(); })
      .def_prop_ro("size", [](const PyArray& self) { return self.array.size(); })
      .def_prop_ro("dtype", [](const PyArray& self) { return from_dtype(self.array.dtype()); })
      .def_prop_ro("device", [](const PyArray& self) { return to_string(self.array.device()); })
      .def_prop_ro("read_only", [](const PyArray& self) { return self.array.read_only(); })
      .def_prop_ro("field_names", [](const PyArray& self) { return to_tuple(self.array.field_names()); });
}

}  // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<PyArray> type(module, "Array", "Strided memory on one device, with origins and axis names.");
  bind_properties(type);
  type.def("to", moved, "device"_a, "This array if it is on the device already, else a copy there.")
      .def("astype", converted, "dtype"_a, "A converted copy. Floats saturate into integers.")
      .def("copy", copied)
      .def(
          "field", [](const PyArray& self, const std::string& name) { return self.with_view(self.array.field(name)); },
          "name"_a, "A view of one field of the records.")
      .def("numpy", on_host, "The elements as a NumPy array: a view of host memory, or a copy from a GPU.")
      .def("item", item, "The only element, as a Python number.")
      .def("tolist", [](const PyArray& self) { return on_host(self).attr("tolist")(); })
      .def("__float__", [](const PyArray& self) { return nb::float_(item(self)); })
      .def("__int__", [](const PyArray& self) { return nb::int_(item(self)); })
      .def("__complex__", [](const PyArray& self) { return nb::handle(&PyComplex_Type)(item(self)); })
      .def("__format__",
           [](nb::pointer_and_handle<PyArray> self, const nb::str& style) -> nb::object {
             return nb::len(style) == 0 ? nb::str(self.h) : item(*self.p).attr("__format__")(style);
           })
      .def("__bool__", [](const PyArray& self) { return nb::bool_(item(self)); })
      .def("__len__",
           [](const PyArray& self) {
             if (self.array.rank() == 0) throw Error(ErrorKind::type, "a 0-d array has no length");
             return self.array.shape()[0];
           })
      .def("__getitem__", subscripted, "Indices count from the origin. In a traced function it gives one element.")
      .def("__iter__", [](const PyArray& self) { return nb::iter(on_host(self)); })
      .def("__repr__", repr)
      .def("__reduce__", reduce_for_pickle)
      .def("__array__", export_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none());

  module.def("asarray", asarray, "data"_a.none(), "origin"_a = nb::none(), "axes"_a = nb::none(),
             "dtype"_a = nb::none(), "device"_a = nb::none(),
             "Any array as a ricci.Array, with no copy unless `dtype` or `device` asks for one.");
}

}  // namespace ricci::python
