#include "output.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include <fmt/format.h>

#include <ricci/error.hpp>
#include <ricci/files.hpp>

namespace ricci::cli {
namespace {

bool is_shifted(const Shape& origin) {
  return std::ranges::any_of(origin, [](std::int64_t first) { return first != 0; });
}

/// Names come from files, and must not steer a terminal.
std::string shown(const std::string& name) {
  const bool is_plain = std::ranges::none_of(name, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; });
  return is_plain ? name : fmt::format("{:?}", name);
}

void print_heading(const ArrayInfo& array) {
  std::cout << shown(array.name) << ": " << array.dtype << ' ' << array.shape;
  if (is_shifted(array.origin)) std::cout << ", origin " << array.origin;
  const char* separator = ", axes ";
  for (const std::string& axis : array.axes) std::cout << std::exchange(separator, ",") << shown(axis);
  separator = ", fields ";
  for (const std::string& field : array.field_names) std::cout << std::exchange(separator, ",") << shown(field);
  std::cout << '\n';
}

/// A lone result with nothing else to say about it is printed bare, for other programs to read.
void print(const std::string& name, const Array& array, bool alone) {
  if (!alone || is_shifted(array.origin()) || !array.axes().empty())
    print_heading({name, array.dtype(), array.shape(), array.origin(), array.axes(), {}});
  std::cout << array << '\n';
}

bool is_standard_output(const Request& request) {
  return std::filesystem::path(request.destination).replace_extension() == "-";
}

}  // namespace

bool is_folder(const Request& request, std::size_t count) {
  using Format = detail::FileFormat;
  const std::filesystem::path destination = request.destination;
  if (destination.empty() || is_standard_output(request)) return false;
  if (std::error_code unused; !destination.has_filename() || is_directory(destination, unused)) return true;
  const Format format = detail::format_named(destination);
  return count > 1 && (format == Format::npy || format == Format::unknown);
}

void check_destination(const Request& request, std::size_t count) {
  using Format = detail::FileFormat;
  if (request.destination.empty() || is_folder(request, count)) return;
  const Format format = detail::require_format(request.destination);
  if (count > 1 && (format == Format::npy || format == Format::png))
    throw UsageError("several results need a folder, or a name that ends in .npz, .safetensors, .csv or .tsv");
  if (!is_standard_output(request)) return;
  if (request.json) throw UsageError("--json and -o - both write to standard output: choose one");
  if (format != Format::csv && format != Format::tsv && isatty(STDOUT_FILENO) != 0)
    throw UsageError("-o - writes binary data: send it to a pipe or a file, or write -o -.csv");
}

void print_info(const std::string& path) {
  for (const ArrayInfo& array : file_info(path)) print_heading(array);
}

std::string output_path(const Request& request, const std::string& name, std::size_t count) {
  const std::filesystem::path destination = request.destination;
  if (!is_folder(request, count)) return destination;
  std::error_code error;
  create_directories(destination, error);
  if (error) {
    throw Error(ErrorKind::io, fmt::format("cannot make the folder '{}': {}; with several results, -o names a folder",
                                           request.destination, error.message()));
  }
  return destination / (name + ".npy");
}

void emit(const Request& request, const Results& results) {
  if (request.json) std::cout << to_json(results) << '\n' << std::flush;
  if (!request.destination.empty() && !is_folder(request, results.size()))
    return save_all(request.destination, results);
  for (const auto& [name, array] : results) {
    if (request.destination.empty()) {
      if (!request.json) print(name, array, results.size() == 1);
      continue;
    }
    save(output_path(request, name, results.size()), array);
  }
}

}  // namespace ricci::cli
