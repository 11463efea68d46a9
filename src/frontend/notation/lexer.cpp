#include "frontend/notation/lexer.hpp"

#include "frontend/notation/unicode.hpp"

namespace ricci::notation {
namespace {

// Longer signs come before those that they start with.
constexpr std::string_view signs[] = {"...", ":=", "+=", "-=", "*=", "^=", "|>", "<|", "<<", ">>", "<=",
                                      ">=",  "==", "!=", "&&", "||", "//", "√",  "(",  ")",  "[",  "]",
                                      ",",   ";",  ":",  "?",  ".",  "'",  "=",  "+",  "-",  "*",  "/",
                                      "%",   "^",  "&",  "|",  "!",  "~",  "<",  ">",  "÷"};

struct Synonym {
  std::string_view written, meant;
};
constexpr Synonym synonyms[] = {{"**", "^"}, {"−=", "-="}, {"×=", "*="}, {"·=", "*="}, {"⋅=", "*="}, {"−", "-"},
                                {"×", "*"},  {"·", "*"},   {"⋅", "*"},   {"≤", "<="},  {"≥", ">="},  {"≠", "!="}};

bool digit_at(std::string_view text, std::size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; }

bool hex_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && std::string_view("0123456789abcdefABCDEF").find(text[at]) != std::string_view::npos;
}

std::size_t skip_digits(std::string_view text, std::size_t at, bool grouped = false,
                        decltype(digit_at) is_digit = digit_at) {
  while (is_digit(text, at)) {
    ++at;
    if (grouped && text.substr(at).starts_with('_') && is_digit(text, at + 1)) ++at;
  }
  return at;
}

std::size_t skip_while(std::string_view text, std::size_t at, bool (*wanted)(char32_t)) {
  while (at < text.size()) {
    const Character next = decode(text.substr(at));
    if (!wanted(next.code)) break;
    at += next.bytes;
  }
  return at;
}

std::size_t name_length(std::string_view text) {
  if (text.empty() || !is_letter(decode(text).code)) return 0;
  const std::size_t stem = skip_while(text, 0, [](char32_t c) { return is_letter(c) || (c >= '0' && c <= '9'); });
  return skip_while(text, stem, is_prime);
}

std::size_t number_length(std::string_view text, bool grouped = false) {
  std::size_t at = skip_digits(text, 0, grouped);
  if (text.substr(at).starts_with('.') && !text.substr(at).starts_with("..")) at = skip_digits(text, at + 1, grouped);
  if (at == text.size() || (text[at] != 'e' && text[at] != 'E')) return at;
  for (const std::string_view sign : {"", "+", "-", "−"}) {
    const std::size_t digits = at + 1 + sign.size();
    if (text.substr(at + 1).starts_with(sign) && digit_at(text, digits)) return skip_digits(text, digits, grouped);
  }
  return at;
}

// The token at the start of `rest`, with places counted from there.
Token first_token(std::string_view rest) {
  const auto token = [](Token::Kind kind, std::string_view text, std::size_t length) {
    return Token{kind, text, 0, static_cast<Place>(length)};
  };
  if (const std::size_t length = name_length(rest)) return token(Token::Kind::name, rest.substr(0, length), length);
  if (digit_at(rest, rest[0] == '.' ? 1 : 0)) {
    const std::size_t length = number_length(rest);
    return token(length == skip_digits(rest, 0) ? Token::Kind::integer : Token::Kind::real, rest.substr(0, length),
                 length);
  }
  if (rest[0] == '$') {
    const std::size_t length = name_length(rest.substr(1));
    if (length > 0) return token(Token::Kind::argument, rest.substr(1, length), length + 1);
  }
  if (constexpr std::string_view element_of = "∈"; rest.starts_with(element_of)) {
    return token(Token::Kind::name, "in", element_of.size());
  }
  for (const Synonym& synonym : synonyms) {
    if (rest.starts_with(synonym.written)) return token(Token::Kind::sign, synonym.meant, synonym.written.size());
  }
  for (const std::string_view sign : signs) {
    if (rest[0] == sign[0] && rest.starts_with(sign)) return token(Token::Kind::sign, sign, sign.size());
  }
  return token(Token::Kind::stray, rest, decode(rest).bytes);
}

}  // namespace

Token python_number(std::string_view text, Place begin) {
  const std::string_view rest = text.substr(begin);
  const bool hexadecimal = (rest.starts_with("0x") || rest.starts_with("0X")) && hex_digit_at(rest, 2);
  const std::size_t whole = hexadecimal ? skip_digits(rest, 2, true, hex_digit_at) : skip_digits(rest, 0, true);
  const std::size_t length = hexadecimal ? whole : number_length(rest, true);
  return {length == whole ? Token::Kind::integer : Token::Kind::real, rest.substr(0, length), begin,
          static_cast<Place>(begin + length)};
}

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  bool after_line_end = false;
  for (std::size_t at = skip_while(text, 0, is_blank); at < text.size(); at = skip_while(text, at, is_blank)) {
    if (text[at] == '#' || text[at] == '\n') {
      const std::size_t line_end = text.find_first_of("\r\n", at);
      at = line_end == std::string_view::npos ? text.size() : line_end + 1;
      after_line_end = true;
      continue;
    }
    Token token = first_token(text.substr(at));
    token.begin = static_cast<Place>(at);
    token.end += token.begin;
    token.after_line_end = after_line_end;
    tokens.push_back(token);
    if (token.kind == Token::Kind::stray) return tokens;
    at = token.end;
    after_line_end = false;
  }
  const Place last = tokens.empty() ? 0 : tokens.back().end;
  tokens.push_back({Token::Kind::end, {}, last, last, true});
  return tokens;
}

}  // namespace ricci::notation
