// The kinds of Python object that can be an argument, and how each one's arrays come in and go out.
#pragma once

#include <ricci/dlpack.hpp>

#include "module.hpp"

namespace ricci::python {

/// Mirrors `_frameworks.Framework`, which says what each member is for. It lives as long as the process.
struct Framework {
  /// From `array_like` on, a later kind decides the type of the results.
  enum class Kind : std::uint8_t { scalar, function, sequence, array_like, numpy, dlpack, ricci };

  Kind kind;
  /// Each is null where the framework has none.
  nb::handle export_array, adopt, adopt_capsule, current_stream, is_grad_enabled, forward_ad, inside_func,
      before_update;

  /// DLPack's C function that describes a tensor without exporting it, or null.
  int (*describe)(void* object, void* tensor) = nullptr;

  bool is_torch() const { return is_grad_enabled.is_valid(); }
  /// Whether this tensor requires grad while autograd records, or has a tangent.
  bool records(nb::handle tensor) const;
  /// Whether forward mode or torch.func is at work.
  bool is_transformed() const;
  /// Not given, if it has no current stream.
  Stream stream_on(Device device) const;
};

/// Decided once for each type.
const Framework& framework_of(nb::handle object);

/// `ricci.Array`. Work on one that views a framework's memory goes on that framework's current stream.
struct PyArray {
  Array array;
  const Framework* home = nullptr;
};

/// Views the tensor in a capsule, and leaves the capsule to delete it.
Array view_capsule(nb::handle capsule, bool keep_alive);
/// Views a tensor for as long as the caller holds it, through its framework's `describe`.
Array view_borrowed(const Framework& framework, nb::handle tensor);
nb::object to_capsule(const Array& array, const Consumer& consumer, bool versioned);

/// DLPack's and CUDA's number for a stream.
inline Stream to_stream(nb::handle number) { return Stream(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(number))); }

}  // namespace ricci::python
