// Arguments as they are written on the command line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ricci/arguments.hpp>

namespace ricci::cli {

/// Whether `text` is neither a scalar, nor a list, nor a generator such as rand:3x4.
bool is_path(std::string_view text);

/// A host scalar, or an array on `device`. `seed` serves a generator that names none.
Argument parse_value(const std::string& text, Device device, std::uint64_t seed);

/// Such as rand:3x4:float32.
struct Generator {
  std::string kind;
  Shape shape;
  DType type;
  std::uint64_t seed;

  Array make(Device device) const;
};

/// None if `text` is any other kind of value.
std::optional<Generator> parse_generator(const std::string& text, std::uint64_t seed);

/// No parts for an empty text.
std::vector<std::string> split(std::string_view text, char separator);

/// Integers between separators. Anything else is wrong usage, which is blamed on `context`.
Shape parse_integers(std::string_view text, char separator, std::string_view context);

}  // namespace ricci::cli
