#include "module.hpp"

#include <atomic>

#include <nanobind/stl/string.h>

#include <ricci/cache.hpp>
#include <ricci/detail/sharing.hpp>
#include <ricci/device.hpp>
#include <ricci/memory.hpp>

#include "frameworks.hpp"
#include "wording.hpp"

namespace ricci::python {
namespace {

/// A stack with no lock, so that a fork at any moment leaves it usable.
struct Released {
  PyObject* object;
  Released* next;
};
std::atomic<Released*> released{nullptr};

void release(PyObject* object) {
  if (Py_IsInitialized() == 0) return;
  if (PyGILState_Check() != 0) {
    Py_DECREF(object);
    return;
  }
  auto* const node = new Released{object, nullptr};
  Released* top = released.load();
  do {
    node->next = top;
  } while (!released.compare_exchange_weak(top, node));
  if (top == nullptr) Py_AddPendingCall([](void*) { return release_held(), 0; }, nullptr);
}

void translate(const std::exception_ptr& thrown, void* classes) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle type = PyDict_GetItemString(static_cast<PyObject*>(classes), to_string(error.kind()).data());
    const std::string text = in_python_terms(error.what());
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

nb::dict cache_facts() {
  const CacheInfo info = cache_info();
  const CacheCounters counters = cache_counters();
  nb::dict facts;
  facts["directory"] = info.directory;
  facts["kernels"] = info.kernels;
  facts["bytes"] = info.bytes;
  facts["byte_limit"] = info.byte_limit;
  facts["problem"] = info.problem;
  facts["compiled"] = counters.compiled;
  facts["loaded_from_disk"] = counters.loaded_from_disk;
  facts["compile_seconds"] = counters.compile_seconds;
  return facts;
}

}  // namespace

std::shared_ptr<const void> hold(nb::handle object) { return {object.inc_ref().ptr(), release}; }

void release_held() {
  if (released.load(std::memory_order_relaxed) == nullptr) return;
  for (Released* top = released.exchange(nullptr); top != nullptr;) {
    const std::unique_ptr<Released> node(std::exchange(top, top->next));
    Py_DECREF(node->object);
  }
}

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_((std::string("ricci.") + module).c_str()).attr(name);
}

}  // namespace ricci::python

NB_MODULE(_core, module) {
  namespace ri = ricci;
  using namespace ricci::python;
  using WithoutGil = nb::call_guard<Unlocked>;

  watch_for_exit();
  // Caches hold Python objects for as long as the process lives.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate, from_package("_errors", "BY_KIND").release().ptr());
  module.attr("__version__") = RICCI_VERSION;
  bind_arrays(module);
  bind_values(module);
  bind_kernels(module);
  bind_gradients(module);
  bind_transforms(module);
  bind_xla(module);
  bind_recording(module);
  bind_compilers(module);
  bind_files(module);
  bind_profiler(module);
  bind_folds(module);

  module.def("doctor", &ri::doctor, WithoutGil(), "What was found on this machine, and how to mend what was not.");
  module.def(
      "best_device", [] { return to_string(ri::best_device()); }, WithoutGil(),
      "The name of a GPU if one works, else 'cpu'. RICCI_DEVICE overrides it.");
  module.def(
      "synchronize", [](const std::string& device) { ri::synchronize(ri::parse_device(device)); }, nb::arg("device"),
      WithoutGil(), "Waits for the work queued on a device, and raises what its deferred checks found.");
  module.def("release_memory", &ri::release_memory, WithoutGil(),
             "Returns the memory that Ricci keeps idle for reuse, on the host and on each GPU that it has used.");
  module.def("order_streams", [](int gpu, nb::handle first, nb::handle later) {
    ri::detail::order_streams(ri::cuda(gpu), to_stream(first), to_stream(later));
  });
  module.def("cache_info", cache_facts, "The state of the kernel cache, and what this process has compiled.");
  module.def("clear_cache", &ri::clear_cache, WithoutGil(), "Empties the kernel cache, on disk and in memory.");
}
