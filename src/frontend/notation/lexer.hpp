#pragma once

#include "frontend/notation/diagnostics.hpp"

namespace ricci::notation {

struct Token {
  enum class Kind : std::uint8_t { name, argument, integer, real, sign, stray, end };
  Kind kind = Kind::end;
  /// A sign in its ASCII spelling (but for `÷`), `∈` as the name `in`, and `$c` without its `$`.
  std::string_view text;
  Place begin = 0, end = 0;
  bool after_line_end = false;

  bool is(std::string_view sign) const { return kind == Kind::sign && text == sign; }
  bool is_word(std::string_view word) const { return kind == Kind::name && text == word; }
};

/// The last token is the `end`, or the first `stray` character, which the parser reports when it gets there.
std::vector<Token> tokenize(std::string_view text);

/// The number that starts at `begin`, read as Python would: with `_` between digits, or in hexadecimal.
Token python_number(std::string_view text, Place begin);

}  // namespace ricci::notation
