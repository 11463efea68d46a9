// Compiled kernels, kept in memory and on disk.
#pragma once

#include <memory>
#include <string>

#include "base/digest.hpp"
#include "base/function_ref.hpp"

namespace ricci::cache {

inline constexpr std::size_t most_kernels_in_memory = 1024;

using Compile = FunctionRef<std::string()>;
using Load = FunctionRef<std::shared_ptr<const void>(const std::string& binary)>;

/// The loaded kernel for `key`: from memory, else loaded from the disk's binary, else compiled, saved and loaded.
/// Threads that ask at once compile once. `key` must cover the compiler's version and the target's features; the
/// cache adds this library's build. An evicted kernel lives on while it is held.
std::shared_ptr<const void> obtain(const Digest& key, Compile compile, Load load);

}  // namespace ricci::cache
