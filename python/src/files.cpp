// ricci.load and ricci.save.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <ricci/files.hpp>

#include "call.hpp"

namespace ricci::python {
namespace {

using Path = std::filesystem::path;

template <class Loaded>
Loaded read_file(Loaded (*read)(const std::string&, Device), const Path& path, nb::handle device) {
  const Device where = parse_device(nb::str(device).c_str());
  const Unlocked unlocked;
  return read(path, where);
}

void save_arrays(const Path& path, nb::handle data) {
  Call call;
  Results arrays;
  if (PyDict_Check(data.ptr())) {
    for (const auto [name, value] : nb::borrow<nb::dict>(data))
      arrays.emplace_back(nb::str(name).c_str(), call.array(nb::str(name).c_str(), value));
  } else {
    arrays.emplace_back("array", call.array("data", data));
  }
  if (call.is_recorded())
    throw Error(ErrorKind::type, "an array that is being traced or requires grad cannot be saved; detach() it");
  call.run([&](const Options& options) {
    for (auto& [name, array] : arrays) array = array.device().is_host() ? array : array.to(cpu(), options);
    save_all(path, arrays);
    return true;
  });
}

}  // namespace

void bind_files(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "load", [](const Path& path, nb::handle device) { return PyArray{read_file(load, path, device)}; }, "path"_a,
      "device"_a = "cpu",
      "The array in a .npy, .npz, safetensors, CSV, TSV or PNG file. 'f.npz:X' names one of several.");
  module.def(
      "load_all",
      [](const Path& path, nb::handle device) {
        nb::dict arrays;
        for (const auto& [name, array] : read_file(load_all, path, device))
          arrays[nb::steal(PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "replace"))] = PyArray{array};
        return arrays;
      },
      "path"_a, "device"_a = "cpu", "Every array in a file, by name.");
  module.def("save", save_arrays, "path"_a, "data"_a,
             "Writes an array, or a dict of them, in the format that the name's ending gives.");
}

}  // namespace ricci::python
