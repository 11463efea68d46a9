// The cache of compiled kernels.
#pragma once

#include <cstdint>
#include <string>

namespace ricci {

/// What this process has done since it started.
struct CacheCounters {
  std::uint64_t compiled = 0;
  std::uint64_t loaded_from_disk = 0;
  /// Spent compiling, reading and loading kernels, summed over threads.
  double compile_seconds = 0;
  /// How many kernels the cache now holds in memory.
  std::uint64_t in_memory = 0;
};

CacheCounters cache_counters();

/// The cache on disk. RICCI_CACHE_DIR moves it, and RICCI_CACHE_MB bounds it.
struct CacheInfo {
  std::string directory;
  std::uint64_t kernels = 0;
  std::uint64_t bytes = 0;
  std::uint64_t byte_limit = 0;
  /// Why kernels are not being saved there, with the remedy; empty if they are.
  std::string problem;
};

CacheInfo cache_info();

/// Empties the cache, on disk and in memory. Kernels that are in use stay valid.
void clear_cache();

}  // namespace ricci
