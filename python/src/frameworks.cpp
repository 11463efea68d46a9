#include "frameworks.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include <nanobind/stl/string_view.h>

namespace ricci::python {
namespace {

template <class Managed>
constexpr const char* capsule_name = std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

/// Null if the capsule holds the other kind, or a consumer has renamed it to take the tensor over.
template <class Managed>
Managed* tensor_in(PyObject* capsule) {
  const char* const name = capsule_name<Managed>;
  return PyCapsule_IsValid(capsule, name) != 0 ? static_cast<Managed*>(PyCapsule_GetPointer(capsule, name)) : nullptr;
}

template <class Managed>
nb::object capsule_of(Managed* tensor) {
  return nb::steal(
      PyCapsule_New(tensor, capsule_name<Managed>, [](PyObject* self) { delete_dlpack(tensor_in<Managed>(self)); }));
}

Framework read_framework(nb::handle described) {
  constexpr std::array<std::string_view, 7> kinds = {"scalar", "function", "sequence", "array_like",
                                                     "numpy",  "dlpack",   "ricci"};
  const auto member = [&](const char* name) {
    nb::object value = described.attr(name);
    return value.is_none() ? nb::handle() : value.release();
  };
  const auto* const kind = std::ranges::find(kinds, nb::cast<std::string_view>(member("kind")));
  return {static_cast<Framework::Kind>(kind - kinds.begin()),
          member("export"),
          member("adopt"),
          member("adopt_capsule"),
          member("current_stream"),
          member("resolve"),
          member("is_grad_enabled"),
          member("before_update")};
}

}  // namespace

Stream Framework::stream_on(Device device) const {
  return current_stream.is_valid() && !device.is_host() ? to_stream(current_stream(device.index())) : Stream();
}

const Framework& framework_of(nb::handle object) {
  // The GIL guards both. Their keys are kept alive, so that no address comes to mean something else.
  static auto& by_type = *new std::unordered_map<PyObject*, const Framework*>;
  static auto& by_description = *new std::unordered_map<PyObject*, Framework>;
  if (const auto found = by_type.find(object.type().ptr()); found != by_type.end()) return *found->second;

  const nb::handle described = from_package("_frameworks", "classify")(object.type()).release();
  if (!by_description.contains(described.ptr())) by_description.emplace(described.ptr(), read_framework(described));
  return *by_type.emplace(object.type().inc_ref().ptr(), &by_description.at(described.ptr())).first->second;
}

Array view_capsule(nb::handle capsule, bool keep_alive) {
  std::shared_ptr<const void> owner = keep_alive ? hold(capsule) : nullptr;
  if (const auto* tensor = tensor_in<DLManagedTensor>(capsule.ptr())) return view_dlpack(*tensor, std::move(owner));
  if (const auto* tensor = tensor_in<DLManagedTensorVersioned>(capsule.ptr())) {
    return view_dlpack(*tensor, std::move(owner));
  }
  throw Error(ErrorKind::type, "its __dlpack__ did not give an unused DLPack capsule");
}

nb::object to_capsule(const Array& array, const Consumer& consumer, bool versioned) {
  return versioned ? capsule_of(to_dlpack(array, consumer)) : capsule_of(to_legacy_dlpack(array, consumer));
}

}  // namespace ricci::python
