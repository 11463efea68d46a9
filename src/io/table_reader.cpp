// Finds the table of numbers among a file's cells: below any title, perhaps with a header, in either decimal
// convention. Whatever could be read in two ways is an error that names its line.
#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include <ricci/record.hpp>

#include "base/container.hpp"
#include "base/fail.hpp"
#include "io/cells.hpp"
#include "io/formats.hpp"

namespace ricci::io {
namespace {

bool is_utf8(std::string_view text) {
  return utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), nullptr, 0,
                            utf8proc_option_t{}) >= 0;
}

bool holds_number(std::string_view cell) { return read_cell(cell, '.') || read_cell(cell, ','); }

// Such as "$12" or "1.2.3", which no one means as a name.
bool looks_numeric(std::string_view cell) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto is_letter = [](char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; };
  const bool is_spreadsheet_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  const bool is_fullwidth_digit = cell >= "０" && cell < "：";
  if (is_spreadsheet_error || is_fullwidth_digit) return true;
  if (cell.starts_with('\'') || std::ranges::none_of(cell, is_digit)) return false;
  const bool is_foreign_word = static_cast<unsigned char>(cell[0]) >= 0xC3 && !cell.starts_with("\xE2");
  return holds_number(cell) || (std::ranges::none_of(cell, is_letter) && !is_foreign_word);
}

DType joined_type(DType a, DType b) { return a == bool_ ? b : b == bool_ ? a : std::max(a, b); }

class TableReader {
 public:
  TableReader(std::string_view text, std::string path) : path_(std::move(path)), cells_(text, path_) {}

  Array read(Device host) {
    find_rows();
    find_columns();
    const std::size_t first_row = rows_.front();
    const std::optional<std::size_t> header = take_column_numbers() ? first_row : find_header();
    // With no names to go by, a column is known by its place, so an empty one inside the table stays.
    if (!header) {
      columns_.resize(columns_.back() - columns_.front() + 1);
      std::iota(columns_.begin(), columns_.end(), columns_.front());
    }
    const char mark = find_decimal_mark();
    const std::vector<DType> types = column_types(mark, header.has_value());

    constexpr std::size_t slot = 8;
    const auto rows = std::ssize(rows_), columns = std::ssize(columns_);
    RecordType record{slot * columns_.size()};
    for (std::size_t k = 0; header && k < columns_.size(); ++k) record.fields.push_back({"", slot * k, types[k]});
    if (header) name_fields(*header, record.fields);
    Array table =
        header ? empty({rows}, record, host) : empty(columns == 1 ? Shape{rows} : Shape{rows, columns}, types[0], host);
    const std::size_t step = header ? slot : size_of(types[0]);
    auto* next = static_cast<std::byte*>(table.data());
    for (const std::size_t row : rows_) {
      for (std::size_t k = 0; k < columns_.size(); ++k, next += step) {
        const CellNumber number = number_at(row, columns_[k], mark);
        std::memcpy(next, types[k] == float64 ? static_cast<const void*>(&number.real) : &number.integer, step);
      }
    }
    return table;
  }

 private:
  [[noreturn]] void refuse(std::size_t row, std::string_view why) const {
    fail(ErrorKind::io, "'{}', line {}: {}", path_, cells_.line(row), why);
  }

  [[noreturn]] void refuse_cell(std::size_t row, std::size_t column, std::string_view why) const {
    const std::string_view cell = cells_.at(row, column);
    fail(ErrorKind::io, "'{}', line {}, column {}: {} {}", path_, cells_.line(row), column + 1,
         is_utf8(cell) ? fmt::format("{:?}", fmt::format("{:.40}", cell)) : "text that is not UTF-8", why);
  }

  /// The first column of the row whose cell passes `test`, or the row's width.
  std::size_t find_cell(std::size_t row, bool (*test)(std::string_view)) const {
    std::size_t column = 0;
    while (column < cells_.width(row) && !test(cells_.at(row, column))) ++column;
    return column;
  }

  std::size_t first_text(std::size_t row) const {
    return find_cell(row, [](std::string_view cell) { return !holds_number(cell); });
  }

  std::size_t filled(std::size_t row) const {
    std::size_t count = 0;
    for (std::size_t column = 0; column < cells_.width(row); ++column) count += cells_.at(row, column).empty() ? 0 : 1;
    return count;
  }

  bool is_comment(std::size_t row) const { return cells_.at(row, 0) == "#" || cells_.at(row, 0).starts_with("# "); }

  void find_rows() {
    const auto is_numeric = [&](std::size_t row) { return first_text(row) == cells_.width(row); };
    // A year on a line of its own, above a header, is a title.
    const auto is_title = [&](std::size_t row) {
      return filled(row) == 1 && row + 1 < cells_.rows() && filled(row + 1) > 1 && !is_comment(row + 1) &&
             find_cell(row + 1, looks_numeric) == cells_.width(row + 1) && !is_numeric(row + 1);
    };
    // In a table of one column, an empty row between a title and the header looks like a missing value.
    const auto is_gap = [&](std::size_t row) {
      return cells_.width(row) == 1 && cells_.at(row, 0) == "NA" && row + 1 < cells_.rows() && !is_numeric(row + 1) &&
             !looks_numeric(cells_.at(row + 1, 0));
    };
    std::size_t row = 0;
    while (row < cells_.rows() && (!is_numeric(row) || is_title(row) || is_gap(row))) ++row;
    for (; row < cells_.rows(); ++row) {
      if (!is_comment(row)) rows_.push_back(row);
    }
    if (!rows_.empty()) return;
    for (row = 0; row < cells_.rows(); ++row) {
      const bool is_like_the_last = filled(row) == filled(cells_.rows() - 1);
      if (is_like_the_last && find_cell(row, looks_numeric) < cells_.width(row))
        refuse_cell(row, first_text(row), not_a_number);
    }
    fail(ErrorKind::io, "'{}' has no row of numbers, so it is neither a table nor a .npy file", path_);
  }

  // A spreadsheet writes the empty columns around a table too.
  void find_columns() {
    const std::size_t first = rows_.front();
    std::vector<bool> used;
    for (const std::size_t row : rows_) {
      used.resize(std::max(used.size(), cells_.width(row)));
      for (std::size_t column = 0; column < cells_.width(row); ++column)
        used[column] = used[column] || !cells_.at(row, column).empty();
    }
    const bool is_named = first > 0 && cells_.width(first - 1) == used.size() && filled(first - 1) > 1;
    for (std::size_t column = 0; column < used.size(); ++column) {
      if (used[column] || (is_named && !cells_.at(first - 1, column).empty())) columns_.push_back(column);
    }
    const auto is_short = [&](std::size_t row) { return cells_.width(row) <= columns_.back(); };
    const auto odd = std::ranges::find_if(rows_, [&](std::size_t row) { return is_short(row) != is_short(first); });
    if (odd == rows_.end()) return;
    if (first_text(*odd) < cells_.width(*odd)) refuse_cell(*odd, first_text(*odd), not_a_number);
    refuse(*odd, fmt::format("this row has {} cells, but line {} has {}; give every row the same number",
                             cells_.width(*odd), cells_.line(first), cells_.width(first)));
  }

  // pandas numbers the columns that have no names. Only the empty name of its index shows that this is no data.
  bool take_column_numbers() {
    const std::size_t first = rows_.front();
    const std::size_t unnamed = cells_.at(first, 0).empty() && columns_.front() == 0 ? 1 : 0;
    for (std::size_t k = unnamed; k < columns_.size(); ++k) {
      if (cells_.at(first, columns_[k]) != std::to_string(k - unnamed)) return false;
    }
    if (rows_.size() == 1 || (first > 0 && filled(first - 1) == columns_.size())) return false;
    if (unnamed == 1) {
      rows_.erase(rows_.begin());
      return true;
    }
    // A writer that puts ".0" after whole numbers would have put it in this row too, if it were data.
    bool all_floats = true, any_whole_float = false;
    for (std::size_t k = 1; k < rows_.size(); ++k) {
      for (const std::size_t column : columns_) {
        const std::string_view cell = cells_.at(rows_[k], column);
        all_floats = all_floats && (cell.empty() || cell == "NA" || cell.find_first_of(".,e") != cell.npos);
        any_whole_float = any_whole_float || cell.ends_with(".0") || cell.ends_with(",0");
      }
    }
    if (!all_floats || (columns_.size() < 3 && !any_whole_float)) return false;
    refuse(first,
           "this row may be data, or pandas' numbers for its columns; save with header=False, or if it is data, write "
           "its first cell as 0.0");
  }

  // numpy.savetxt puts "# " before its header.
  std::string_view name_at(std::size_t row, std::size_t column) const {
    if (cells_.at(row, 0) == "#" && cells_.delimiter() == ' ') return cells_.at(row, column + 1);
    const std::string_view cell = cells_.at(row, column);
    return column == 0 && cell.starts_with("# ") ? cell.substr(2) : cell;
  }

  // Only rows above the header, and rows that are narrower than the table, may be passed over.
  std::optional<std::size_t> find_header() const {
    const std::size_t first = rows_.front(), width = columns_.size();
    for (std::size_t row = first; row-- > 0;) {
      const auto named = static_cast<std::size_t>(
          std::ranges::count_if(columns_, [&](std::size_t column) { return !name_at(row, column).empty(); }));
      const std::size_t cells = filled(row) - (cells_.at(row, 0) == "#" ? 1 : 0);
      const bool numeric = find_cell(row, looks_numeric) < cells_.width(row);
      // pandas leaves the name of its index empty.
      const bool fits = named == cells && (named == width || (named + 1 == width && name_at(row, columns_[0]).empty()));
      if (fits && !numeric) {
        require_only_header(row);
        return row;
      }
      if (is_comment(row)) continue;
      const bool touches = cells_.line(row) + 1 == cells_.line(row + 1);
      const bool is_labelled = fits && width > 2 && std::all_of(columns_.begin() + 1, columns_.end(), [&](auto column) {
                                 return holds_number(cells_.at(row, column));
                               });
      const bool is_prose = cells_.delimiter() == ' ' && !holds_number(cells_.at(row, 0)) && !is_labelled;
      if (numeric && !is_prose && (fits || (touches && cells > 1))) {
        refuse_cell(row, first_text(row), "is not a number, but the row is no header either, since it holds numbers");
      }
      // Any title has spaces, so between spaces only names above all but a column of row numbers look like a header.
      const bool may_be_header = cells_.delimiter() != ' ' || (cells + 1 == width && starts_with_row_numbers());
      if (touches && row + 1 == first && may_be_header) require_title(row, cells);
    }
    return std::nullopt;
  }

  /// From 0 as pandas prints them, or from 1 as R writes them.
  bool starts_with_row_numbers() const {
    const std::size_t start = cells_.at(rows_.front(), 0) == "0" ? 0 : 1;
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      if (cells_.at(rows_[k], 0) != std::to_string(start + k)) return false;
    }
    return true;
  }

  // Below a row of names, this one may hold units, or a number with a word beside it.
  void require_only_header(std::size_t row) const {
    if (row == 0 || cells_.line(row - 1) + 1 != cells_.line(row) || is_comment(row - 1) || is_comment(row) ||
        filled(row - 1) != columns_.size() || cells_.delimiter() == ' ')
      return;
    const std::string_view cell = cells_.at(row, columns_[0]);
    const bool has_a_number =
        looks_numeric(cell.substr(0, cell.find(' '))) || looks_numeric(cell.substr(cell.rfind(' ') + 1));
    if (columns_.size() == 1 && !has_a_number) return;
    refuse(row, "this row and the one above could each be the header; keep one, or put an empty line after a title");
  }

  void require_title(std::size_t row, std::size_t cells) const {
    if (cells > 1) {
      refuse(row, fmt::format("this header has {} names, but the table has {} columns; if it is a title, put an empty "
                              "line after it",
                              cells, columns_.size()));
    }
    const auto is_one_number = [&](std::size_t other) {
      return read_cell(fmt::format("{},{}", cells_.at(other, 0), cells_.at(other, 1)), ',').has_value();
    };
    if (cells_.delimiter() == ',' && cells_.width(row) == 1 && columns_.size() == 2 &&
        std::ranges::all_of(rows_, is_one_number)) {
      refuse(row,
             "this is either a title above two columns, or the header of one with decimal commas; put an empty "
             "line after a title, or write decimal points");
    }
  }

  // "1,234" and "1.234" may each be a thousand or a fraction, so the other cells decide.
  char find_decimal_mark() const {
    using Place = std::optional<std::pair<std::size_t, std::size_t>>;
    Place needs_point, needs_comma, unsure;
    const char usual = cells_.delimiter() == ';' ? ',' : '.';
    for (const std::size_t row : rows_) {
      for (const std::size_t column : columns_) {
        const std::string_view cell = cells_.at(row, column);
        const bool has_comma = cell.find(',') != cell.npos, has_point = cell.find('.') != cell.npos;
        if (!has_comma && (!has_point || needs_point)) continue;
        const bool by_point = read_cell(cell, '.').has_value(), by_comma = read_cell(cell, ',').has_value();
        if (!by_point && !by_comma) continue;
        Place& evidence = !by_comma ? needs_point : !by_point ? needs_comma : unsure;
        if (!evidence && (by_point != by_comma || has_comma != (usual == ','))) evidence.emplace(row, column);
      }
    }
    if (needs_point && needs_comma) {
      const bool comma_is_later = needs_comma > needs_point;
      const auto [row, column] = comma_is_later ? *needs_comma : *needs_point;
      refuse_cell(row, column,
                  fmt::format("has a decimal {}, unlike line {}; use one decimal mark throughout",
                              comma_is_later ? "comma" : "point",
                              cells_.line((comma_is_later ? needs_point : needs_comma)->first)));
    }
    if (needs_point || needs_comma) return needs_point ? '.' : ',';
    if (unsure) {
      refuse_cell(unsure->first, unsure->second,
                  "may be a fraction or be grouped in thousands; save the table with no thousands separators, and with "
                  "commas between cells and decimal points");
    }
    return usual;
  }

  CellNumber number_at(std::size_t row, std::size_t column, char mark) const {
    const std::optional<CellNumber> number = read_cell(cells_.at(row, column), mark);
    if (!number) refuse_cell(row, column, not_a_number);
    return *number;
  }

  /// Without a header all columns have one type.
  std::vector<DType> column_types(char mark, bool each_its_own) const {
    std::vector<DType> types(each_its_own ? columns_.size() : 1, bool_);
    std::vector<bool> negative(types.size());
    for (const std::size_t row : rows_) {
      for (std::size_t k = 0; k < columns_.size(); ++k) {
        const CellNumber number = number_at(row, columns_[k], mark);
        const std::size_t own = each_its_own ? k : 0;
        negative[own] = negative[own] || number.real < 0;
        types[own] = joined_type(types[own], number.type);
        if (types[own] == uint64 && negative[own]) types[own] = float64;
      }
    }
    types.resize(columns_.size(), types[0]);
    return types;
  }

  void name_fields(std::size_t header, std::vector<Field>& fields) const {
    std::set<std::string> names;
    for (std::size_t k = 0; k < fields.size(); ++k) {
      const std::string name = unguarded_name(name_at(header, columns_[k]));
      if (!is_utf8(name) || name.find('\0') != name.npos)
        refuse(header, "this header is not UTF-8; save the file as UTF-8");
      fields[k].name = name.empty() ? "index" : name;
      if (!names.insert(fields[k].name).second) refuse_cell(header, columns_[k], "names two columns; rename one");
    }
  }

  static constexpr std::string_view not_a_number = "is not a number; a table holds only numbers below its header";

  std::string path_;
  Cells cells_;
  std::vector<std::size_t> rows_, columns_;
};

}  // namespace

Array read_table(InputFile& file, Device host) {
  // The text, its cells and the array are all held at once.
  const std::size_t longest = usable_memory() / 8;
  std::string text;
  for (std::string block; !(block = file.read(1 << 14)).empty();) {
    if (block.find('\0') != std::string::npos)
      fail(ErrorKind::io, "'{}' is not UTF-8 text, since it holds zero bytes; save it as CSV in UTF-8", file.path());
    text += block;
    if (text.size() + file.remaining().value_or(0) > longest) {
      fail(ErrorKind::limit, "'{}' is longer than {} bytes, which is all the text that memory can take as a table",
           file.path(), longest);
    }
  }
  return TableReader(std::exchange(text, {}), file.path()).read(host);
}

}  // namespace ricci::io
