// The kinds of Python object that can be an argument, and how each one's arrays come in and go out.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <ricci/dlpack.hpp>

#include "module.hpp"

namespace ricci::python {

// These three mirror the classes of `_frameworks`, which say what each member is for. They live as long as the process.
// A handle is null where the framework has no such thing.

struct Autograd {
  nb::handle hooks, is_grad_enabled, dual_level, inside_func, is_deterministic, is_zero, is_in_old_vmap, apply,
      compiler, is_autocasting, is_profiling;
  std::vector<nb::handle> watchers;

  /// One of the hooks that are Python, which torch.compile will not trace.
  nb::object hook(const char* name) const { return untraced(hooks.attr(name)); }
  nb::object untraced(nb::object function) const;
  bool is_traced() const;
  bool in_forward_mode() const { return nb::cast<int>(dual_level()) >= 0; }
};

struct FrameworkAllocator {
  nb::handle empty, out_of_memory, empty_cache, quick_on_host, quick_on_gpu, current_device, dtype_named;
  bool on_host = false;
  mutable std::array<nb::handle, static_cast<std::size_t>(DType::record)> dtypes{};  // filled in on first use
};

struct Framework {
  /// From `array_like` on, a later kind decides the type of the results.
  enum class Kind : std::uint8_t { scalar, function, sequence, array_like, numpy, dlpack, ricci };

  Kind kind;
  nb::handle export_array, adopt, current_stream, before_update;
  /// DLPack's C function that describes a tensor without exporting it, or null.
  int (*describe)(void* object, void* tensor) = nullptr;
  std::optional<FrameworkAllocator> allocator{};
  std::optional<Autograd> autograd{};
  std::string refusal{};
  nb::handle stand_in{}, is_weak{}, stage{}, place{};

  bool is_torch() const { return autograd.has_value(); }
  /// Not given, if it has no current stream.
  Stream stream_on(Device device) const;
};

/// Decided once for each type.
const Framework& framework_of(nb::handle object);

/// Views the tensor in a capsule, and leaves the capsule to delete it.
Array view_capsule(nb::handle capsule, bool keep_alive);
/// Views a tensor for as long as the caller holds it, through its framework's `describe`.
Array view_borrowed(const Framework& framework, nb::handle tensor);
nb::object to_capsule(const Array& array, const Consumer& consumer, bool versioned);

/// DLPack's and CUDA's number for a stream.
inline Stream to_stream(nb::handle number) { return Stream(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(number))); }
inline nb::object from_stream(Stream stream) { return nb::cast(reinterpret_cast<std::uintptr_t>(stream.handle())); }

}  // namespace ricci::python
