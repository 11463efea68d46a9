// Spellings that are the notation's own only while the user has no other meaning for them: `not`, `where`, `rand`, and
// the tails of `1_000` and `0xFF`, which could also be a number times a name.
#pragma once

#include <string>
#include <vector>

#include "frontend/notation/lexer.hpp"

namespace ricci::notation {

class SoftKeywords {
 public:
  /// `defined` names the caller's arguments and functions.
  explicit SoftKeywords(std::vector<std::string> defined) : defined_(std::move(defined)) {}

  /// Makes `not` a sign where it is the operator, and joins the pieces of `1_000` and `0xFF`.
  std::vector<Token> apply(std::string_view text, std::vector<Token> tokens);
  /// Whether the word has the notation's meaning, which is then noted.
  bool claim(std::string_view word);
  const std::vector<std::string>& claimed() const { return claimed_; }

 private:
  void mark_negations(std::vector<Token>& tokens);
  std::vector<Token> join_numbers(std::string_view text, const std::vector<Token>& tokens);

  std::vector<std::string> defined_, claimed_;
};

}  // namespace ricci::notation
