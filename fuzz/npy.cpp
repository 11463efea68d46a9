// A .npy file, after its magic.
#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return load_bytes("\x93NUMPY", data, size);
}
