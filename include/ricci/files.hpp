// Arrays in files: .npy, .npz, safetensors, CSV, TSV and PNG. See docs/files.md.
#pragma once

#include <string>
#include <vector>

#include <ricci/arguments.hpp>
#include <ricci/array.hpp>

namespace ricci {

/// Reads a file or a pipe; "-" is standard input. "f.npz:X" names one array of several.
Array load(const std::string& path, Device device = cpu());
/// Every array of a file, by name. That of a format with no names is "array".
Results load_all(const std::string& path, Device device = cpu());

/// The format follows the name's ending, and is .npy if there is none; "-" is standard output. An old file at `path`
/// stays whole until all of the new one is on the disk.
void save(const std::string& path, const Array& array);
/// Several arrays: in an .npz or safetensors file, or vectors as the columns of a table.
void save_all(const std::string& path, const Results& arrays);

/// One array of a file, without its elements.
struct ArrayInfo {
  std::string name;
  DType dtype = float64;
  Shape shape, origin;
  std::vector<std::string> axes, field_names;
};

/// What a file holds. Of .npy, .npz and safetensors files only the headers are read.
std::vector<ArrayInfo> file_info(const std::string& path);

namespace detail {

enum class FileFormat : std::uint8_t { npy, npz, safetensors, csv, tsv, png, unknown };

/// The format that `save` gives a file of this name.
FileFormat format_named(const std::string& path);
/// The same, or an `io` error if it is unknown.
FileFormat require_format(const std::string& path);

}  // namespace detail

}  // namespace ricci
