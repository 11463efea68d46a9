// The limits that Linux's control groups put on this process, which `sysconf` and oneTBB do not see.
#pragma once

#include <cstddef>
#include <limits>
#include <string>

namespace ricci {

struct ContainerLimits {
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
  /// The CPU quota, rounded up to whole cores.
  int cores = std::numeric_limits<int>::max();
};

/// The tightest limits of a process's groups and their ancestors, in version 1 or 2. `process` is its folder in /proc.
ContainerLimits read_container_limits(const std::string& process);

/// This process's, as they were when first asked for.
const ContainerLimits& container_limits();

/// The machine's memory, or the container's share of it.
std::size_t usable_memory();

}  // namespace ricci
