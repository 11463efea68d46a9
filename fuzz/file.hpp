// Any bytes either load as arrays, all of whose elements can be read, or get an `io` or `limit` error.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include <ricci/error.hpp>
#include <ricci/files.hpp>

/// `start` goes before the data, to choose their format.
inline int load_bytes(std::string start, const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  start.append(reinterpret_cast<const char*>(data), size);
  if (ftruncate(file, 0) != 0 || pwrite(file, start.data(), start.size(), 0) != std::ssize(start)) std::abort();
  try {
    for (const auto& [name, array] : ricci::load_all("/proc/self/fd/" + std::to_string(file), ricci::reference()))
      std::ostringstream() << array;
  } catch (const ricci::Error& error) {
    if (error.kind() != ricci::ErrorKind::io && error.kind() != ricci::ErrorKind::limit) throw;
  }
  return 0;
}
