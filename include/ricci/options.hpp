#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <ricci/device.hpp>
#include <ricci/dtype.hpp>
#include <ricci/overrides.hpp>
#include <ricci/shape.hpp>

namespace ricci {

/// When a failed bounds or arithmetic check on a GPU throws: in the call, or at the next wait.
enum class Checks : std::uint8_t { immediate, deferred };
inline constexpr Checks immediate = Checks::immediate, deferred = Checks::deferred;

/// `tf32` lets a GPU round the float32 factors of a sum of products to TF32.
enum class Precision : std::uint8_t { full, tf32 };

/// The values that `Options::trap` looks for: see docs/profiling.md.
enum class Trap : std::uint8_t { none, nan, nonfinite };

/// Memory that a call needs: a row-major result, or `uint8` scratch that it releases before it returns.
struct Allocation {
  Device device;
  Stream stream;
  DType dtype;
  const Shape& shape;
  std::size_t bytes;  // never 0
  bool temporary;
};

/// Gives memory aligned to 16 bytes, or null to leave this allocation to Ricci. It is called on the calling thread, and
/// may throw. On a GPU it must be stream-ordered, as PyTorch's is: Ricci may release a block while its work on that
/// block is still queued on the allocation's stream.
using Allocator = std::function<std::shared_ptr<void>(const Allocation&)>;

/// How an operation runs. Fields are only ever appended.
struct Options {
  /// Where work that has no array runs; the CPU by default. With arrays, it must be their device.
  std::optional<Device> device{};
  Stream stream{};
  /// The most CPU threads to use; 0 means all.
  int threads = 0;
  /// Makes floating-point scatters give the same bits on every run, as reductions and scans always do.
  bool deterministic = false;
  Checks checks = Checks::immediate;
  Overrides overrides{};
  /// Called on the calling thread with the fraction done, now and then during a long run. Throw to stop the run.
  std::function<void(double)> progress{};
  Precision precision = Precision::full;
  /// Supplies the memory of results and temporaries, in place of Ricci's own pools.
  Allocator allocator{};
  /// For debugging: the first NaN, or the first infinity too, that a statement makes is an `arithmetic` error.
  Trap trap = Trap::none;
};

}  // namespace ricci
