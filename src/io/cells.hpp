// The cells of a CSV or TSV file, and the numbers in them as people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ricci/dtype.hpp>

namespace ricci::io {

/// Rows of cells, without the white space around them.
class Cells {
 public:
  /// It finds the delimiter itself. `path` is for messages.
  Cells(std::string_view text, const std::string& path);

  /// A space stands for any run of white space.
  char delimiter() const { return delimiter_; }
  /// Rows that hold nothing are left out.
  std::size_t rows() const { return rows_.size(); }
  /// Counted from 1.
  std::size_t line(std::size_t row) const { return rows_[row].line; }
  std::size_t width(std::size_t row) const { return rows_[row].width; }
  /// Empty past the row's end.
  std::string_view at(std::size_t row, std::size_t column) const;

 private:
  struct Row {
    std::size_t first_cell, width, line;
  };

  void add_cell(std::string_view cell);
  void end_row();

  char delimiter_;
  std::string text_;
  std::vector<std::size_t> ends_{0};
  std::vector<Row> rows_;
  Row open_{0, 0, 1};
};

struct CellNumber {
  /// bool, int64, uint64 or float64.
  DType type = float64;
  std::int64_t integer = 0;
  double real = 0;
};

/// The number in a cell, if its decimal mark is `mark`. Thousands may be grouped. A missing value is NaN.
std::optional<CellNumber> read_cell(std::string_view cell, char mark);

/// A name as a header's cell holds it, so that it is neither a spreadsheet's formula nor a number; and the way back.
std::string guarded_name(std::string_view name);
std::string unguarded_name(std::string_view cell);

}  // namespace ricci::io
