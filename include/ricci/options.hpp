#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <ricci/device.hpp>
#include <ricci/overrides.hpp>

namespace ricci {

/// When a failed bounds or arithmetic check on a GPU throws: in the call, or at the next wait.
enum class Checks : std::uint8_t { immediate, deferred };
inline constexpr Checks immediate = Checks::immediate, deferred = Checks::deferred;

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
};

}  // namespace ricci
