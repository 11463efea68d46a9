// A safetensors file whose header ends at the first line feed, so that a change to the header keeps its length right.
#include <algorithm>

#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::int64_t length = std::find(data, data + size, '\n') - data;
  return load_bytes({reinterpret_cast<const char*>(&length), sizeof length}, data, size);
}
