#include "frontend/notation/cursor.hpp"

#include <algorithm>

#include "frontend/notation/hints.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/unicode.hpp"

namespace ricci::notation {

const Token& Cursor::peek(std::size_t ahead) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }

const Token& Cursor::take() { return tokens_[next_++]; }

bool Cursor::accept(std::string_view sign) {
  if (!at(sign)) return false;
  take();
  return true;
}

bool Cursor::accept_word(std::string_view word) {
  if (!continues() || !peek().is_word(word)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view sign) {
  if (!accept(sign)) expected(fmt::format("'{}'", sign));
}

const Token& Cursor::expect_name(std::string_view what) {
  if (peek().kind != Token::Kind::name) expected(what);
  return take();
}

bool Cursor::at_ranges() const {
  if (!peek().is("(") || peek(1).kind != Token::Kind::name) return false;
  std::size_t ahead = 2;
  while (peek(ahead).is("'")) ++ahead;
  return peek(ahead).is_word("in");
}

std::uint32_t Cursor::take_primes() {
  std::uint32_t primes = 0;
  while (touches() && accept("'")) ++primes;
  return primes;
}

Excerpt Cursor::statement() const { return {text_, tokens_[statement_].begin, tokens_[next_ - 1].end}; }

Excerpt Cursor::rest_of_statement() const {
  std::size_t last = next_;
  while (last + 1 < tokens_.size() && !tokens_[last + 1].after_line_end && !tokens_[last + 1].is(";")) ++last;
  std::size_t end = tokens_[last].end;
  if (tokens_[last].kind == Token::Kind::stray) end = std::min(text_->find('\n', end), text_->size());
  return {text_, tokens_[statement_].begin, static_cast<Place>(end)};
}

std::optional<std::string> Cursor::hint() const {
  std::string text = syntax_hint(tokens_, statement_, std::min(next_, tokens_.size() - 1));
  return text.empty() ? std::nullopt : std::optional(std::move(text));
}

void Cursor::expected(std::string_view what, Places also) const {
  const Token& found = peek();
  if (const std::optional<std::string> instead = hint()) refuse(found.begin, *instead);
  if (found.kind == Token::Kind::stray) refuse(found.begin, describe_stray(found.text));
  constexpr std::size_t longest_shown = 40;
  const std::string_view written = std::string_view(*text_).substr(found.begin, found.end - found.begin);
  const std::string seen = found.kind == Token::Kind::end   ? "the end of the text"
                           : written.size() > longest_shown ? "a long word"
                                                            : fmt::format("'{}'", written);
  const std::size_t gap = next_ > 0 ? tokens_[next_ - 1].end : 0;
  if (!found.after_line_end && std::string_view(*text_).substr(gap, found.begin - gap).find('\r') != std::string::npos)
    refuse(found.begin, "a carriage return alone does not end a statement: save the program with line feeds");
  also.insert(also.begin(), found.begin);
  rest_of_statement().fail(
      ErrorKind::syntax, also, "expected {}, but found {}{}", what, seen,
      found.kind != Token::Kind::end && !continues() && next_ > statement_ ? " on a new line" : "");
}

void Cursor::refuse(Place place, std::string_view why) const {
  rest_of_statement().fail(ErrorKind::syntax, {place}, "{}", why);
}

std::size_t Cursor::deepest_bracket() const {
  std::size_t depth = brackets_, deepest = brackets_;
  for (std::size_t k = next_; k < tokens_.size() && depth > 0; ++k) {
    const Token& token = tokens_[k];
    if (token.is("(") || token.is("[")) deepest = std::max(deepest, ++depth);
    if (token.is(")") || token.is("]")) --depth;
  }
  return deepest;
}

void Cursor::deepen(std::size_t& depth) const {
  if (++depth <= max_nesting) return;
  rest_of_statement().fail(ErrorKind::limit, {tokens_[next_ - 1].begin},
                           "this expression nests at least {} deep, and the limit is {}: name its parts with locals",
                           std::max(depth, deepest_bracket()), max_nesting);
}

Cursor::Bracket::Bracket(Cursor& cursor, bool lines_matter)
    : cursor_(cursor), opened_at_(cursor.take().begin), lines_mattered_(cursor.lines_matter_) {
  cursor.deepen(cursor.brackets_);
  cursor.lines_matter_ = lines_matter;
}

Cursor::Bracket::~Bracket() {
  --cursor_.brackets_;
  cursor_.lines_matter_ = lines_mattered_;
}

void Cursor::Bracket::close(std::string_view sign) {
  if (!cursor_.peek().is(sign) && !cursor_.peek().is_word(sign))
    cursor_.expected(fmt::format("'{}'", sign), {opened_at_});
  cursor_.take();
}

}  // namespace ricci::notation
