// A vector or a matrix as CSV or TSV, and records under a header. Floats read back exactly.
#include <csv.h>

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"
#include "io/cells.hpp"
#include "io/formats.hpp"

namespace ricci::io {
namespace {

/// Row-major on the host, in one of the types that `append_cell` takes.
Array printable(const Array& array, const std::string& path) {
  const DType type = array.dtype();
  if (type == DType::record || is_complex(type)) {
    fail(ErrorKind::type, "cannot write '{}': a table's cells hold real numbers, not {}; save it as .npy", path,
         to_string(type));
  }
  const DType wide = type == bool_ || type == uint64 || type == float32 || type == float64 ? type
                     : is_float(type)                                                      ? float32
                                                                                           : int64;
  return to_stored(wide == type ? array : array.astype(wide), {.dtype = wide});
}

template <class T>
void append_number(std::string& text, const Array& array, std::int64_t position) {
  char digits[32];
  const std::string_view number(
      digits, std::to_chars(digits, std::end(digits), static_cast<const T*>(array.data())[position]).ptr);
  text += number == "-nan" ? "nan" : number;
  // So that it reads back as a float.
  if (std::is_floating_point_v<T> && number.find_first_of(".en") == std::string_view::npos) text += ".0";
}

void append_cell(std::string& text, const Array& array, std::int64_t position) {
  switch (array.dtype()) {
    case bool_: text += static_cast<const bool*>(array.data())[position] ? "true" : "false"; return;
    case uint64: return append_number<std::uint64_t>(text, array, position);
    case float32: return append_number<float>(text, array, position);
    case float64: return append_number<double>(text, array, position);
    default: return append_number<std::int64_t>(text, array, position);
  }
}

std::string header_cell(const std::string& name) {
  std::string cell = guarded_name(name);
  if (cell.find_first_of(",;\t\r\n\"| ") == std::string::npos) return cell;
  std::string quoted(csv_write(nullptr, 0, cell.data(), cell.size()), '\0');
  csv_write(quoted.data(), quoted.size(), cell.data(), cell.size());
  return quoted;
}

}  // namespace

void write_table(OutputFile& file, const std::string& path, const Array& array, char delimiter) {
  const bool of_records = array.dtype() == DType::record;
  std::string text;
  std::vector<Array> parts;
  for (const std::string& name : array.field_names()) {
    text += header_cell(name) + delimiter;
    parts.push_back(array.field(name));
  }
  if (of_records) {
    text.back() = '\n';
  } else {
    parts = {array};
  }
  for (Array& part : parts) {
    if (part.rank() > (of_records ? 1 : 2) || part.rank() != array.rank()) {
      fail(ErrorKind::shape,
           "cannot write '{}': a table holds a vector, a matrix or a vector of flat records, not the "
           "shape {}; save it as .npy",
           path, to_string(part.shape()));
    }
    part = printable(part, path);
  }
  const std::int64_t rows = array.rank() == 0 ? 1 : array.shape()[0],
                     columns = array.rank() == 2 ? array.shape()[1] : 1;
  for (std::int64_t row = 0; row < rows && columns > 0; ++row) {
    for (const Array& part : parts) {
      for (std::int64_t column = 0; column < columns; ++column) {
        append_cell(text, part, row * columns + column);
        text += delimiter;
      }
    }
    text.back() = '\n';
    if (text.size() > 1 << 20) file.write(std::exchange(text, {}));
  }
  file.write(text);
}

}  // namespace ricci::io
