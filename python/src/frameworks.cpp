#include "frameworks.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include <nanobind/stl/string_view.h>

#include "memory.hpp"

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

/// The start of DLPack's table of C functions.
struct Exchange {
  std::uint32_t major, minor;
  void *older, *allocate, *export_managed, *import_managed;
  decltype(Framework::describe) describe;
};

decltype(Framework::describe) find_describe(nb::handle capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* const table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return table->major == 1 ? table->describe : nullptr;
}

nb::handle member_of(nb::handle described, const char* name) {
  nb::object value = described.attr(name);
  return value.is_none() ? nb::handle() : value.release();
}

Autograd read_autograd(nb::handle hooks) {
  const auto member = [&](const char* name) { return member_of(hooks, name); };
  Autograd autograd{hooks,
                    member("is_grad_enabled"),
                    member("dual_level"),
                    member("inside_func"),
                    member("is_deterministic"),
                    member("is_zero"),
                    member("is_in_old_vmap"),
                    member("apply"),
                    member("compiler"),
                    member("is_autocasting"),
                    member("is_profiling"),
                    {}};
  for (const nb::handle watcher : member("watchers")) autograd.watchers.push_back(watcher);
  return autograd;
}

FrameworkAllocator read_allocator(nb::handle hooks) {
  const auto member = [&](const char* name) { return member_of(hooks, name); };
  return {member("empty"),        member("out_of_memory"),  member("empty_cache"), member("quick_on_host"),
          member("quick_on_gpu"), member("current_device"), member("dtype_named"), member("on_host").is(Py_True)};
}

Framework read_framework(nb::handle described) {
  constexpr std::array<std::string_view, 7> kinds = {"scalar", "function", "sequence", "array_like",
                                                     "numpy",  "dlpack",   "ricci"};
  const auto member = [&](const char* name) { return member_of(described, name); };
  const auto* const kind = std::ranges::find(kinds, nb::cast<std::string_view>(member("kind")));
  Framework framework{static_cast<Framework::Kind>(kind - kinds.begin()),
                      member("export"),
                      member("adopt"),
                      member("current_stream"),
                      member("before_update"),
                      find_describe(member("exchange"))};
  framework.stand_in = member("stand_in");
  framework.is_weak = member("is_weak");
  framework.stage = member("stage");
  framework.place = member("place");
  if (const nb::handle hooks = member("autograd")) framework.autograd = read_autograd(hooks);
  if (const nb::handle reason = member("refusal")) framework.refusal = nb::cast<std::string_view>(reason);
  if (const nb::handle hooks = member("allocator")) {
    framework.allocator = read_allocator(hooks);
    share_gpus_with(framework.allocator->empty_cache);
  }
  return framework;
}

}  // namespace

nb::object Autograd::untraced(nb::object function) const {
  // Asking torch.compile to keep out would import it, which takes seconds.
  if (PyDict_GetItem(PyImport_GetModuleDict(), compiler.ptr()) == nullptr) return function;
  static auto& disabled = *new nb::dict;
  if (!disabled.contains(function))
    disabled[function] = nb::module_::import_("torch.compiler").attr("disable")(function);
  return disabled[function];
}

bool Autograd::is_traced() const {
  const auto is_on = [](nb::handle watcher) { return PyObject_IsTrue(watcher().ptr()) == 1; };
  return std::ranges::any_of(watchers, is_on) && hook("is_traced")().is(Py_True);
}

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

Array view_borrowed(const Framework& framework, nb::handle tensor) {
  // A DLManagedTensor: the description, and then a null context and deleter.
  std::array<std::uint64_t, 8> managed{};
  if (framework.describe(tensor.ptr(), managed.data()) != 0) throw nb::python_error();
  return view_dlpack(reinterpret_cast<const DLManagedTensor&>(managed), nullptr);
}

nb::object to_capsule(const Array& array, const Consumer& consumer, bool versioned) {
  return versioned ? capsule_of(to_dlpack(array, consumer)) : capsule_of(to_legacy_dlpack(array, consumer));
}

}  // namespace ricci::python
