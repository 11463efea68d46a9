// A CSV or TSV file.
#include "file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) { return load_bytes("", data, size); }
