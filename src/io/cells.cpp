#include "io/cells.hpp"

#include <csv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <exception>
#include <limits>
#include <memory>
#include <utility>

#include "base/fail.hpp"

namespace ricci::io {
namespace {

constexpr std::string_view no_break_space = "\u00A0", narrow_space = "\u202F";

bool is_ascii_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view without_blanks(std::string_view cell) {
  for (std::size_t before = 0; std::exchange(before, cell.size()) != cell.size();) {
    for (const std::string_view blank : std::array<std::string_view, 5>{" ", "\t", "\r", "\n", no_break_space}) {
      take_prefix(cell, blank);
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return cell;
}

/// Takes the first line off `text`, with its end.
std::string_view take_line(std::string_view& text) {
  std::size_t length = 0;
  while (length < text.size() && text[length] != '\r' && text[length] != '\n') ++length;
  length += text.substr(length).starts_with("\r\n") ? 2 : 1;
  const std::string_view line = text.substr(0, length);
  text.remove_prefix(line.size());
  return line;
}

// Titles and headers hold any sign, so lines that start with a number decide. A comma may also be a decimal mark, and
// a space may follow any delimiter, so those come last.
char find_delimiter(std::string_view text) {
  constexpr std::string_view candidates = "\t;,| ";
  constexpr std::size_t most_lines = 1000;
  std::array<std::size_t, candidates.size()> votes{}, votes_of_all{};
  std::size_t numeric = 0, all = 0, outer_tabs = 0;
  while (!text.empty() && numeric < most_lines) {
    const std::string_view whole_line = take_line(text), line = without_blanks(whole_line);
    const std::size_t start = line.find_first_not_of("\t;,| \"+-.");
    if (start == std::string_view::npos) continue;
    std::array<bool, candidates.size()> seen{};
    bool quoted = false;
    for (const char letter : line) {
      quoted = quoted != (letter == '"');
      if (const std::size_t k = candidates.find(letter); !quoted && k != std::string_view::npos) seen[k] = true;
    }
    const bool counts = is_ascii_digit(line[start]);
    for (std::size_t k = 0; k < seen.size(); ++k) {
      votes[k] += counts && seen[k] ? 1 : 0;
      votes_of_all[k] += seen[k] ? 1 : 0;
    }
    outer_tabs += counts && !seen[0] && whole_line.find('\t') != std::string_view::npos ? 1 : 0;
    numeric += counts ? 1 : 0;
    ++all;
  }
  // A tab at either end of a line is an empty cell if tabs stand between cells too, and otherwise only white space.
  if (votes[0] > 0) votes[0] += outer_tabs;
  for (std::size_t k = 0; k < candidates.size(); ++k) {
    if (numeric > 0 ? 2 * votes[k] >= numeric : 2 * votes_of_all[k] >= all) return candidates[k];
  }
  return ',';
}

/// Moves the digits before a decimal mark to `out`. False if they are grouped other than in thousands.
bool take_whole_part(std::string_view& text, char mark, std::string& out) {
  const std::array<std::string_view, 6> separators{mark == '.' ? "," : ".", " ",         "'", "’",
                                                   no_break_space,          narrow_space};
  const bool leading_zero = text.starts_with('0');
  for (bool first = true;; first = false) {
    const auto run = static_cast<std::size_t>(std::ranges::find_if_not(text, is_ascii_digit) - text.begin());
    out += text.substr(0, run);
    text.remove_prefix(run);
    const bool goes_on = std::ranges::any_of(separators, [&](std::string_view one) { return take_prefix(text, one); });
    if (first ? goes_on && (run == 0 || run > 3 || leading_zero) : run != 3) return false;
    if (!goes_on) return true;
  }
}

template <class T>
std::errc read_whole(std::string_view text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

bool starts_formula(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \"");
  return first != std::string_view::npos && std::string_view("=+-@\t\r\n'").find(text[first]) != std::string_view::npos;
}

// A spreadsheet that expects another delimiter starts a cell after any of these.
bool may_end_a_cell(char letter) { return std::string_view(",;\t\r\n").find(letter) != std::string_view::npos; }

}  // namespace

Cells::Cells(std::string_view text, const std::string& path) {
  take_prefix(text, "\uFEFF");
  // Excel's way to name the delimiter.
  if (std::string_view rest = text;
      rest.size() > 5 && rest.starts_with("sep=") && (rest[5] == '\r' || rest[5] == '\n')) {
    delimiter_ = rest[4];
    take_line(text);
    ++open_.line;
  } else {
    delimiter_ = find_delimiter(text);
  }
  const bool is_one_column = text.find(delimiter_) == std::string_view::npos;
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(delimiter_));
  csv_set_blk_size(&parser, 1 << 14);

  // An exception must not cross C code.
  struct Receiver {
    Cells& cells;
    bool row_is_open = false, out_of_memory = false;
  } receiver{*this};
  static constexpr auto receive = [](void* data, auto work) {
    try {
      work(*static_cast<Receiver*>(data));
    } catch (const std::bad_alloc&) {
      static_cast<Receiver*>(data)->out_of_memory = true;
    }
  };
  const auto on_cell = [](void* cell, std::size_t bytes, void* data) {
    receive(data, [&](Receiver& own) { own.cells.add_cell({static_cast<const char*>(cell), bytes}); });
  };
  const auto on_row = [](int, void* data) {
    receive(data, [](Receiver& own) {
      own.row_is_open = false;
      own.cells.end_row();
    });
  };
  for (std::size_t line = open_.line; !text.empty() && !receiver.out_of_memory; ++line) {
    std::string_view next = take_line(text);
    if (!receiver.row_is_open && without_blanks(next).empty()) continue;
    // This is how a table of one column tells a missing value from an empty line.
    if (!receiver.row_is_open && without_blanks(next) == "\"\"" && is_one_column) next = "NA\n";
    if (!std::exchange(receiver.row_is_open, true)) open_.line = line;
    receiver.out_of_memory |= csv_parse(&parser, next.data(), next.size(), on_cell, on_row, &receiver) != next.size();
  }
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  if (receiver.out_of_memory) fail(ErrorKind::limit, "'{}' does not fit in memory", path);
  if (csv_fini(&parser, on_cell, on_row, &receiver) != 0)
    fail(ErrorKind::io, "'{}', line {}: a quotation mark is never closed", path, open_.line);
  if (receiver.out_of_memory) fail(ErrorKind::limit, "'{}' does not fit in memory", path);
}

void Cells::add_cell(std::string_view cell) {
  cell = without_blanks(cell);
  if (cell.empty() && delimiter_ == ' ') return;
  text_ += cell;
  ends_.push_back(text_.size());
  ++open_.width;
}

void Cells::end_row() {
  if (ends_[open_.first_cell] == text_.size()) {
    ends_.resize(open_.first_cell + 1);
  } else {
    rows_.push_back(open_);
  }
  open_.first_cell = ends_.size() - 1;
  open_.width = 0;
}

std::string_view Cells::at(std::size_t row, std::size_t column) const {
  if (column >= rows_[row].width) return {};
  const std::size_t cell = rows_[row].first_cell + column;
  return std::string_view(text_).substr(ends_[cell], ends_[cell + 1] - ends_[cell]);
}

std::optional<CellNumber> read_cell(std::string_view cell, char mark) {
  constexpr std::string_view missing[] = {"", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "<NA>"};
  if (std::ranges::count(missing, cell) != 0) return CellNumber{float64, 0, std::numeric_limits<double>::quiet_NaN()};
  if (cell == "true" || cell == "True" || cell == "TRUE") return CellNumber{bool_, 1, 1};
  if (cell == "false" || cell == "False" || cell == "FALSE") return CellNumber{bool_, 0, 0};

  std::string digits = take_prefix(cell, "-") || take_prefix(cell, "−") ? "-" : "";
  if (digits.empty()) take_prefix(cell, "+");
  if (cell.starts_with('-') || !take_whole_part(cell, mark, digits)) return std::nullopt;
  CellNumber number{int64};
  if (cell.empty() && read_whole(digits, number.integer) == std::errc()) {
    number.real = digits == "-0" ? -0.0 : static_cast<double>(number.integer);
    return number;
  }
  if (std::uint64_t large = 0; cell.empty() && read_whole(digits, large) == std::errc())
    return CellNumber{uint64, static_cast<std::int64_t>(large), static_cast<double>(large)};
  if (cell.starts_with(mark)) digits += '.';
  digits += cell.substr(cell.starts_with(mark) ? 1 : 0);
  number.type = float64;
  const std::errc error = read_whole(digits, number.real);
  if (error == std::errc::result_out_of_range && digits.find("e-") != digits.find("E-")) {
    number.real = digits.starts_with('-') ? -0.0 : 0.0;
    return number;
  }
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

std::string guarded_name(std::string_view name) {
  std::string cell;
  for (std::size_t k = 0; k < name.size(); ++k) {
    if ((k == 0 || may_end_a_cell(name[k - 1])) && starts_formula(name.substr(k))) cell += '\'';
    cell += name[k];
  }
  const auto is_letter = [](char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; };
  const bool misleads = read_cell(name, '.') || name.starts_with('#') || name.starts_with("sep=") ||
                        (!name.empty() && is_ascii_digit(name[0])) ||
                        (std::ranges::any_of(name, is_ascii_digit) && std::ranges::none_of(name, is_letter));
  return misleads && !cell.starts_with('\'') ? '\'' + cell : cell;
}

std::string unguarded_name(std::string_view cell) {
  std::string name;
  for (std::size_t k = 0; k < cell.size(); ++k) {
    const bool guards =
        cell[k] == '\'' && (k == 0 || (may_end_a_cell(cell[k - 1]) && starts_formula(cell.substr(k + 1))));
    if (!guards) name += cell[k];
  }
  return name;
}

}  // namespace ricci::io
