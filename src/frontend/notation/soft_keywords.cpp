#include "frontend/notation/soft_keywords.hpp"

#include <algorithm>
#include <set>

#include "frontend/trace/library.hpp"

namespace ricci::notation {
namespace {

enum class Reading : std::uint8_t { keyword, name, either };

// `not x` can only be the operator and `not[i]` only a name, but `not -x` and `not(x)` may be either.
Reading reading_of_not(const Token& next, const Token& after, bool in_brackets) {
  if (next.after_line_end && !in_brackets) return Reading::name;
  if (next.kind == Token::Kind::name) {
    constexpr std::string_view followers[] = {"and", "or", "if", "else", "in", "end", "serial", "reverse"};
    const bool follows_a_value = std::ranges::count(followers, next.text) != 0 || after.is("=");
    return follows_a_value ? Reading::name : Reading::keyword;
  }
  if (next.is("(") || next.is("-") || next.is("+")) return Reading::either;
  const bool is_prefix = next.is("!") || next.is("~") || next.is("√");
  return is_prefix || (next.kind != Token::Kind::sign && next.kind != Token::Kind::end) ? Reading::keyword
                                                                                        : Reading::name;
}

bool is_number(const Token& token) { return token.kind == Token::Kind::integer || token.kind == Token::Kind::real; }

}  // namespace

bool SoftKeywords::claim(std::string_view word) {
  if (std::ranges::count(defined_, word) != 0 || trace::is_function(word)) return false;
  if (claimed_.empty() || claimed_.back() != word) claimed_.emplace_back(word);
  return true;
}

std::vector<Token> SoftKeywords::apply(std::string_view text, std::vector<Token> tokens) {
  mark_negations(tokens);
  return join_numbers(text, tokens);
}

void SoftKeywords::mark_negations(std::vector<Token>& tokens) {
  std::vector<std::size_t> ambiguous;
  bool is_a_name = false;
  int depth = 0;
  for (std::size_t k = 0; k + 1 < tokens.size(); ++k) {
    Token& token = tokens[k];
    depth += token.is("(") || token.is("[") ? 1 : token.is(")") || token.is("]") ? -1 : 0;
    if (!token.is_word("not") || (k > 0 && tokens[k - 1].is("."))) continue;
    const Reading reading = reading_of_not(tokens[k + 1], tokens[std::min(k + 2, tokens.size() - 1)], depth > 0);
    if (reading == Reading::keyword) token.kind = Token::Kind::sign;
    if (reading == Reading::either) ambiguous.push_back(k);
    is_a_name = is_a_name || reading == Reading::name;
  }
  if (ambiguous.empty() || is_a_name || !claim("not")) return;
  for (const std::size_t k : ambiguous) tokens[k].kind = Token::Kind::sign;
}

std::vector<Token> SoftKeywords::join_numbers(std::string_view text, const std::vector<Token>& tokens) {
  const auto is_tail = [&](std::size_t k) {
    return k > 0 && tokens[k].kind == Token::Kind::name && is_number(tokens[k - 1]) &&
           tokens[k - 1].end == tokens[k].begin;
  };
  std::set<std::string_view> names;
  for (std::size_t k = 0; k < tokens.size(); ++k) {
    if (tokens[k].kind == Token::Kind::name && !is_tail(k)) names.insert(tokens[k].text);
  }
  std::vector<Token> joined;
  for (std::size_t k = 0; k < tokens.size(); ++k) {
    joined.push_back(tokens[k]);
    if (k + 1 == tokens.size() || !is_tail(k + 1)) continue;
    const Token number = python_number(text, tokens[k].begin);
    std::size_t last = k;
    while (last + 2 < tokens.size() && tokens[last].end < number.end) ++last;
    const std::string_view tail = tokens[k + 1].text;
    const bool selects =
        tokens[last + 1].is("[") || tokens[last + 1].is(".") ||
        (tokens[last].is(".") && tokens[last + 1].kind == Token::Kind::name && tokens[last + 1].begin == number.end);
    if (last == k || tokens[last].end != number.end || selects || names.contains(tail) || !claim(tail)) continue;
    joined.back() = {number.kind, number.text, number.begin, number.end, tokens[k].after_line_end};
    k = last;
  }
  return joined;
}

}  // namespace ricci::notation
