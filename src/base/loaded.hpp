// The shared libraries that are loaded in this process.
#pragma once

#include <string_view>

namespace ricci {

/// The linker's hash of this library. Empty if it has none.
std::string_view build_id();

/// Makes `dlclose` leave in place the library that holds `address`, because Ricci may yet run its code.
void keep_loaded(const void* address);

}  // namespace ricci
