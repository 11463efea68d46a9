// A zip archive, after its first mark.
#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return load_bytes("PK\3\4", data, size);
}
