// A PNG image, after its signature. Each chunk's checksum is mended, or libpng would refuse nearly every change.
#include <zlib.h>

#include <vector>

#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // A chunk is a length, a name, that many bytes, and a checksum of the last two. Its numbers are big-endian.
  std::vector<std::uint8_t> chunks(data, data + size);
  for (std::size_t start = 0; start + 12 <= size;) {
    std::size_t length = 0;
    for (std::size_t k = 0; k < 4; ++k) length = length << 8 | chunks[start + k];
    if (start + 12 + length > size) break;
    const uLong checksum = crc32_z(0, &chunks[start + 4], 4 + length);
    start += 12 + length;
    for (std::size_t k = 0; k < 4; ++k) chunks[start - 1 - k] = static_cast<std::uint8_t>(checksum >> 8 * k);
  }
  return load_bytes("\x89PNG\r\n\x1a\n", chunks.data(), size);
}
