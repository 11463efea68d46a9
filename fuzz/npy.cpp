// Any bytes either load as an array, all of whose elements can be read, or get an `io` or `limit` error.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include <ricci/error.hpp>
#include <ricci/files.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    std::ostringstream() << ricci::load("/proc/self/fd/" + std::to_string(file), ricci::reference());
  } catch (const ricci::Error& error) {
    if (error.kind() != ricci::ErrorKind::io && error.kind() != ricci::ErrorKind::limit) throw;
  }
  return 0;
}
