#include "values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <complex>
#include <filesystem>
#include <optional>

#include <fmt/core.h>

#include <ricci/create.hpp>
#include <ricci/error.hpp>
#include <ricci/files.hpp>
#include <ricci/random.hpp>

#include "command_line.hpp"

namespace ricci::cli {
namespace {

constexpr std::size_t max_rank = 64;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

template <class T>
std::optional<T> parse_all(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  if (error != std::errc()) {
    throw Error(ErrorKind::type, fmt::format("the number {} does not fit in {}", text, to_string(dtype_of<T>)));
  }
  return number;
}

/// The types are bool, int64, uint64, float64 and complex128, in the order in which a list promotes them.
struct Number {
  DType type;
  std::int64_t integer = 0;
  std::complex<double> value = 0;
};

std::optional<Number> parse_complex(std::string_view text) {
  const std::size_t unit = text.ends_with("im") ? 2 : text.ends_with('j') ? 1 : 0;
  if (unit == 0) return std::nullopt;
  text.remove_suffix(unit);
  if (const auto imag = parse_all<double>(text)) return Number{complex128, 0, {0, *imag}};
  for (std::size_t sign = text.find_first_of("+-", 1); sign != text.npos; sign = text.find_first_of("+-", sign + 1)) {
    const auto real = parse_all<double>(text.substr(0, sign)), imag = parse_all<double>(text.substr(sign));
    if (real && imag) return Number{complex128, 0, {*real, *imag}};
  }
  return std::nullopt;
}

std::optional<Number> parse_number(std::string_view text) {
  if (text == "true" || text == "True") return Number{bool_, 1, 1};
  if (text == "false" || text == "False") return Number{bool_};
  if (const auto natural = parse_all<std::uint64_t>(text)) {
    const auto bits = static_cast<std::int64_t>(*natural);
    return Number{bits < 0 ? uint64 : int64, bits, static_cast<double>(*natural)};
  }
  if (const auto integer = parse_all<std::int64_t>(text)) return Number{int64, *integer, static_cast<double>(*integer)};
  if (const auto real = parse_all<double>(text)) return Number{float64, 0, *real};
  return parse_complex(text);
}

Argument scalar(const Number& number) {
  switch (number.type) {
    case bool_: return number.integer != 0;
    case int64: return number.integer;
    case uint64: return static_cast<std::uint64_t>(number.integer);
    case float64: return number.value.real();
    default: return number.value;
  }
}

/// Whether it loses nothing but precision as a `type`.
bool fits(const Number& number, DType type) {
  if (is_complex(type)) return true;
  if (number.value.imag() != 0) return false;
  if (is_float(type)) return true;
  const long double exact = number.type > uint64 ? number.value.real()
                            : number.type == uint64
                                ? static_cast<long double>(static_cast<std::uint64_t>(number.integer))
                                : static_cast<long double>(number.integer);
  const int bits = type == bool_ ? 1 : static_cast<int>(8 * size_of(type)) - (is_signed_integer(type) ? 1 : 0);
  const long double end = std::ldexp(1.0L, bits);
  return exact == std::trunc(exact) && exact < end && exact >= (is_signed_integer(type) ? -end : 0);
}

DType named_type(std::string_view name, std::string_view context) {
  if (const auto type = parse_dtype(name)) return *type;
  throw UsageError(fmt::format("'{}' in '{}' is not an element type, such as float32 or int64", name, context));
}

/// Nested lists, with an optional `:type` after them.
class ListParser {
 public:
  explicit ListParser(std::string_view text) : text_(text), rest_(text) {}

  Array parse() {
    list(0);
    const bool typed = take(':');
    if (!typed && !rest_.empty()) expected("the end");
    const DType found = widest_type();
    const Array values = found == complex128 ? gather<std::complex<double>>([](const Number& n) { return n.value; })
                         : found == float64  ? gather<double>([](const Number& n) { return n.value.real(); })
                         : found == uint64   ? gather<std::uint64_t>(&Number::integer)
                         : found == int64    ? gather<std::int64_t>(&Number::integer)
                                             : gather<bool>(&Number::integer);
    const DType wanted = typed ? named_type(rest_, text_) : found;
    for (const Number& number : numbers_) {
      if (!fits(number, wanted)) {
        throw Error(ErrorKind::type, fmt::format("the list '{}' holds a number that is no {}; choose a wider type",
                                                 text_.substr(0, 80), to_string(wanted)));
      }
    }
    return wanted == found ? values : values.astype(wanted);
  }

 private:
  bool take(char sign) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    throw Error(ErrorKind::syntax,
                fmt::format("expected {} at '{}' in the list '{}'", what, rest_.substr(0, 20), text_.substr(0, 80)));
  }

  [[noreturn]] void ragged() const {
    throw Error(ErrorKind::shape, fmt::format("the rows of '{}' differ in length or depth", text_.substr(0, 80)));
  }

  void list(std::size_t depth) {
    if (depth == max_rank) throw Error(ErrorKind::limit, fmt::format("a list has more than {} axes", max_rank));
    take('[');
    if (depth == shape_.size()) {
      if (!numbers_.empty()) ragged();
      shape_.push_back(-1);
    }
    std::int64_t count = 0;
    for (bool open = true; !take(']'); open = take(','), ++count) {
      if (!open) expected("',' or ']'");
      if (rest_.starts_with('[')) {
        list(depth + 1);
      } else {
        number(depth);
      }
    }
    if (shape_[depth] >= 0 && shape_[depth] != count) ragged();
    shape_[depth] = count;
  }

  void number(std::size_t depth) {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(",] \t\r\n"));
    const std::optional<Number> found = parse_number(word);
    if (!found) expected("a number");
    if (depth + 1 != shape_.size()) ragged();
    numbers_.push_back(*found);
    rest_.remove_prefix(word.size());
  }

  DType widest_type() const {
    if (numbers_.empty()) return float64;
    const DType widest = std::ranges::max(numbers_, {}, &Number::type).type;
    const auto is_negative = [](const Number& number) { return number.value.real() < 0; };
    return widest == uint64 && std::ranges::any_of(numbers_, is_negative) ? float64 : widest;
  }

  template <class T>
  Array gather(const auto& part) const {
    std::vector<T> elements;
    for (const Number& number : numbers_) elements.push_back(static_cast<T>(std::invoke(part, number)));
    return array<T>(shape_, elements);
  }

  std::string_view text_, rest_;
  Shape shape_;
  std::vector<Number> numbers_;
};

bool is_generator(std::string_view text) {
  return std::ranges::any_of(std::array{"rand:", "randn:", "zeros:", "ones:"},
                             [&](const char* prefix) { return text.starts_with(prefix); });
}

bool is_list(std::string_view text) {
  std::error_code unused;
  return trimmed(text).starts_with('[') && (!text.ends_with(".npy") && !std::filesystem::exists(text, unused));
}

}  // namespace

bool is_path(std::string_view text) { return !is_list(text) && !is_generator(text) && !parse_number(trimmed(text)); }

std::optional<Generator> parse_generator(const std::string& text, std::uint64_t seed) {
  if (!is_generator(text)) return std::nullopt;
  const std::vector<std::string> parts = split(text, ':');
  const Shape shape = parse_integers(parts[1], 'x', text);
  const DType type = parts.size() > 2 ? named_type(parts[2], text) : float64;
  if (parts.size() > 3) {
    const auto given = parse_all<std::uint64_t>(parts[3]);
    if (!given || parts.size() > 4) throw UsageError(fmt::format("'{}' is not {}:SHAPE:TYPE:SEED", text, parts[0]));
    seed = *given;
  }
  return Generator{parts[0], shape, type, seed};
}

Array Generator::make(Device device) const {
  if (kind == "zeros") return zeros(shape, type, device);
  if (kind == "ones") return full(shape, array<bool>({}, {true}).astype(type), device);
  return kind == "rand" ? rand(shape, type, seed, device) : randn(shape, type, seed, device);
}

Argument parse_value(const std::string& text, Device device, std::uint64_t seed) {
  if (is_path(text)) return load(text, device);
  if (is_list(text)) return ListParser(text).parse().to(device);
  if (const std::optional<Generator> generator = parse_generator(text, seed)) return generator->make(device);
  return scalar(*parse_number(trimmed(text)));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

Shape parse_integers(std::string_view text, char separator, std::string_view context) {
  Shape numbers;
  for (const std::string& part : split(text, separator)) {
    const auto number = parse_all<std::int64_t>(part);
    if (!number) {
      throw UsageError(fmt::format("'{}' needs integers such as 3{}4, but has '{}'", context, separator, part));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace ricci::cli
