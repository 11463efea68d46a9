// Results and large temporaries in a framework's own memory, so that its streams, caches and graphs know of them.
#pragma once

#include <ricci/options.hpp>

#include "frameworks.hpp"

namespace ricci::python {

/// A smaller temporary is not worth asking a framework for, which takes as long as a launch.
inline constexpr std::size_t least_temporary_bytes = 1 << 20;

Shape row_major_strides(const Shape& shape);

/// Has Ricci call `empty_cache` before it reports a shortage of GPU memory.
void share_gpus_with(nb::handle empty_cache);

/// The arrays that one call has had a framework make. It holds them until it dies.
class FrameworkMemory {
 public:
  /// `on_current_stream` says that the call runs on the framework's current stream.
  FrameworkMemory(const Framework& framework, bool on_current_stream)
      : framework_(framework), on_current_stream_(on_current_stream) {}

  /// As `Options::allocator`. It takes the GIL for itself.
  std::shared_ptr<void> allocate(const Allocation& wanted);
  /// Makes the framework's current stream wait for the call, if that ran on another. It needs no GIL.
  void join() const;
  /// The framework's array for a result, or null if its memory is Ricci's.
  nb::object find(const Array& result);

 private:
  struct Made {
    nb::object array;
    void* address;
    Shape shape;
  };
  struct Fork {
    Device gpu;
    Stream call, current;
  };

  bool serves(Device device) const { return !device.is_host() || framework_.allocator->on_host; }
  Made make(Device device, DType type, const Shape& shape, std::optional<Stream> other_stream) const;

  const Framework& framework_;
  bool on_current_stream_;
  std::vector<Made> made_;
  std::optional<Fork> fork_;
};

}  // namespace ricci::python
