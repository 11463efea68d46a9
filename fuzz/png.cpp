// A PNG image, after the start of its signature.
#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return load_bytes("\x89PNG", data, size);
}
