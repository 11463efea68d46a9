// NumPy's .npy files. They hold no origins or axis names.
#pragma once

#include <string>

#include <ricci/array.hpp>

namespace ricci {

/// Reads a file or a pipe, of any version, order and endianness. Structured arrays become records.
Array load(const std::string& path, Device device = cpu());

/// An old file at `path` stays whole until all of the new one is written.
void save(const std::string& path, const Array& array);

}  // namespace ricci
