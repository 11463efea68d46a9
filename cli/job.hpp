// From what was typed to a program with its arguments.
#pragma once

#include <functional>

#include <ricci/kernel.hpp>

#include "command_line.hpp"

namespace ricci::cli {

/// One NAME=VALUE, with what --origin and --axes say about it.
struct Binding {
  std::string name, value;
  std::optional<Shape> origin{};
  std::optional<std::vector<std::string>> axes{};

  /// `array` with this origin and these axis names.
  Array label(Array array) const;
};

/// Everything that can be checked before any data are read.
struct Job {
  /// Carries the options, which name the device.
  Kernel kernel;
  std::vector<Binding> bindings;

  Device device() const { return *kernel.options().device; }
  /// Reads or makes one argument, or every one, on `where`.
  Argument argument(std::size_t position, Device where) const;
  Arguments arguments(Device where) const;
};

Job prepare(const Request& request);

/// Runs `work`, waits for it, and if asked reports its time. With `repeatable` it may be run again, since a first
/// run also pays for fresh memory.
Results run_timed(const Request& request, Device device, std::int64_t bytes, bool repeatable,
                  const std::function<Results()>& work);

}  // namespace ricci::cli
