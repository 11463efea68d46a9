// The parser's view of the tokens: where lines matter, how deep it is, and what to say when it is stuck.
#pragma once

#include <optional>

#include "frontend/notation/soft_keywords.hpp"

namespace ricci::notation {

class Cursor {
 public:
  Cursor(std::shared_ptr<const std::string> text, std::vector<std::string> defined)
      : text_(std::move(text)), keywords_(std::move(defined)), tokens_(keywords_.apply(*text_, tokenize(*text_))) {}

  SoftKeywords& keywords() { return keywords_; }

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  /// Whether the next token could carry on a complete expression: a line end stops it, unless a bracket is open.
  bool continues() const { return !(lines_matter_ && peek().after_line_end); }
  /// Whether nothing stands between the last token and the next.
  bool touches() const { return peek().begin == tokens_[next_ - 1].end; }
  bool at(std::string_view sign) const { return continues() && peek().is(sign); }
  bool accept(std::string_view sign);
  bool accept_word(std::string_view word);
  void expect(std::string_view sign);
  const Token& expect_name(std::string_view what);
  /// At `(name in`.
  bool at_ranges() const;
  /// A name's apostrophes, which are taken.
  std::uint32_t take_primes();

  void begin_statement() { statement_ = next_; }
  /// From the statement's start to the last token taken.
  Excerpt statement() const;
  /// The same, on to where the statement seems to end.
  Excerpt rest_of_statement() const;
  /// What to write instead, if the next token shows a habit from another language.
  std::optional<std::string> hint() const;
  /// A syntax error at the next token.
  [[noreturn]] void expected(std::string_view what, Places also = {}) const;
  [[noreturn]] void refuse(Place place, std::string_view why) const;

  /// While it lives, the parser is one bracket or block deeper.
  class Bracket {
   public:
    Bracket(Cursor& cursor, bool lines_matter = false);
    Bracket(const Bracket&) = delete;
    ~Bracket();
    void close(std::string_view sign);

   private:
    Cursor& cursor_;
    Place opened_at_;
    bool lines_mattered_;
  };

  /// While it lives, the parser is in one more right-hand operand of `^`, `?:` or a prefix operator.
  class Operand {
   public:
    explicit Operand(Cursor& cursor) : cursor_(cursor) { cursor.deepen(cursor.operands_); }
    Operand(const Operand&) = delete;
    ~Operand() { --cursor_.operands_; }

   private:
    Cursor& cursor_;
  };

 private:
  void deepen(std::size_t& depth) const;
  std::size_t deepest_bracket() const;

  std::shared_ptr<const std::string> text_;
  SoftKeywords keywords_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0, statement_ = 0, brackets_ = 0, operands_ = 0;
  bool lines_matter_ = true;
};

}  // namespace ricci::notation
