// Kernels' binaries on disk. A folder that is missing, full, read-only, corrupt or untrusted only costs time.
#pragma once

#include <optional>
#include <string>

#include "base/digest.hpp"

namespace ricci::cache {

std::optional<std::string> read_from_disk(const Digest& key);
void write_to_disk(const Digest& key, const std::string& binary);
/// Removes only files that the cache made.
void clear_disk();

}  // namespace ricci::cache
