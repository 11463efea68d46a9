// Each format's reader and writer. Arrays are read into host memory, and `files.cpp` chooses among them.
#pragma once

#include <memory>

#include <ricci/files.hpp>

#include "base/file.hpp"
#include "base/function_ref.hpp"
#include "io/npy_header.hpp"

namespace ricci::io {

/// A file of named arrays. It reads from an InputFile, which must outlive it.
class Archive {
 public:
  virtual ~Archive() = default;
  virtual const std::vector<std::string>& names() const = 0;
  virtual NpyHeader header(std::size_t member) = 0;
  virtual Array read(std::size_t member, Device host) = 0;
};

/// The array that a header describes, with its labels, from a file that is at its data.
Array read_stored(InputFile& file, const NpyHeader& header, Device host);
struct NpyContents {
  std::string header;
  Array data;
};
NpyContents npy_contents(const Array& array);

std::unique_ptr<Archive> open_npz(InputFile& file);
void write_npz(OutputFile& file, const std::string& path, const Results& arrays);

std::unique_ptr<Archive> open_safetensors(InputFile& file);
void write_safetensors(OutputFile& file, const std::string& path, const Results& arrays);

Array read_table(InputFile& file, Device host);
void write_table(OutputFile& file, const std::string& path, const Array& array, char delimiter);

Array read_png(InputFile& file, Device host);
void write_png(OutputFile& file, const std::string& path, const Array& image);

inline std::string_view bytes_of(const Array& contiguous) {
  return {static_cast<const char*>(contiguous.data()),
          static_cast<std::size_t>(contiguous.size()) * contiguous.item_size()};
}

}  // namespace ricci::io
