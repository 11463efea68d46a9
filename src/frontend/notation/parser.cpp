// Statements: their reducers, signs, ranges and options.
#include "frontend/notation/expression_parser.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/resolve.hpp"

namespace ricci::notation {
namespace {

class StatementParser {
 public:
  explicit StatementParser(Cursor& cursor) : in_(cursor), expressions_(cursor) {}

  Statement parse() {
    in_.begin_statement();
    statement_.reducer_place = in_.peek().begin;
    const bool reducer_given = reducer();
    const Token& head = in_.peek();
    if (head.kind != Token::Kind::name || head.is_word("_") || head.is_word("begin") || head.is_word("end")) {
      in_.expected(head.kind == Token::Kind::sign && head.after_line_end
                       ? "a statement (to carry one on, end the line before with the operator)"
                       : "the name of an array to make or update");
    }
    statement_.left = expressions_.element();
    sign(reducer_given);
    right_side();
    while (in_.continues() && !in_.at(";") && !in_.peek().is_word("end")) {
      in_.accept(",");
      in_.at_ranges() ? ranges() : option();
    }
    statement_.excerpt = in_.statement();
    return std::move(statement_);
  }

  StepBlock parse_header() {
    in_.begin_statement();
    Node& left = statement_.left;
    left.kind = Node::Kind::element;
    left.place = statement_.right.place = statement_.reducer_place = statement_.sign_place = in_.take().begin;
    left.name = "for";
    GivenRange& given = statement_.ranges.emplace_back(given_range());
    left.children.emplace_back().kind = Node::Kind::subscripts;
    left.children[0].children.push_back(given.index);
    const bool reverse = in_.accept_word("reverse");
    if (in_.continues() && !in_.at(";") && in_.peek().kind != Token::Kind::end)
      in_.expected("a new line or ';' after the range of a block");
    statement_.excerpt = in_.statement();
    return {std::move(statement_), 0, 0, reverse};
  }

 private:
  GivenRange given_range() {
    GivenRange given;
    given.index = expressions_.primed_name("an index");
    if (!in_.accept_word("in")) in_.expected("'in'");
    given.range = expressions_.range();
    return given;
  }

  bool reducer() {
    if (!in_.peek().is("(")) return false;
    Cursor::Bracket bracket(in_);
    const Token& token = in_.peek();
    if (token.kind != Token::Kind::name && !token.is("+") && !token.is("*") && !token.is("&") && !token.is("|")) {
      in_.expected("a reducer: +, *, &, |, or a name such as max");
    }
    statement_.reducer = in_.take().text;
    statement_.reducer_place = token.begin;
    bracket.close(")");
    return true;
  }

  void sign(bool reducer_given) {
    using Mode = Statement::Mode;
    const Token& token = in_.peek();
    statement_.sign_place = token.begin;
    if (!reducer_given) statement_.reducer_place = token.begin;
    if (in_.accept(":=")) return;
    if (in_.accept("=")) {
      statement_.mode = Mode::assign;
    } else if (in_.accept("^=")) {
      statement_.mode = Mode::combine;
      if (!reducer_given)
        in_.refuse(token.begin, "^= updates with the statement's reducer: name one, as in (max) m[i] ^= …");
    } else if (in_.accept("+=") || in_.accept("-=") || in_.accept("*=")) {
      statement_.mode = token.is("-=") ? Mode::subtract : Mode::combine;
      const std::string implied(1, token.is("*=") ? '*' : '+');
      if (reducer_given && statement_.reducer != implied) {
        in_.refuse(token.begin, fmt::format("{} reduces with {}: write ^= to update with {}", token.text, implied,
                                            statement_.reducer));
      }
      statement_.reducer = implied;
    } else {
      in_.expected("one of := = += -= *= ^=");
    }
  }

  void right_side() {
    Node right = expressions_.pipeline();
    if (!right.is(Node::Kind::pipeline)) {
      statement_.right = std::move(right);
      return;
    }
    statement_.right = std::move(right.children.front());
    right.children.erase(right.children.begin());
    statement_.finalisers = std::move(right.children);
  }

  void ranges() {
    Cursor::Bracket bracket(in_);
    do {
      GivenRange given = given_range();
      const Place place = in_.peek().begin;
      if (in_.accept_word("serial")) {
        if (!statement_.updates())
          in_.refuse(place, "a serial recurrence updates an existing array: write = instead of :=");
        given.order = in_.accept_word("reverse") ? GivenRange::Order::backward : GivenRange::Order::forward;
      }
      statement_.ranges.push_back(std::move(given));
    } while (in_.accept(","));
    bracket.close(")");
  }

  void option() {
    const Token& name = in_.peek();
    if (name.kind != Token::Kind::name || !in_.peek(1).is("=")) in_.expected("an operator or the end of the statement");
    const auto begin_value = [&](bool seen) {
      if (seen) in_.refuse(name.begin, fmt::format("the option {} is given twice", name.text));
      in_.take();
      in_.take();
    };
    if (name.text == "init" || name.text == "pad") {
      std::optional<Node>& value = name.text == "init" ? statement_.init : statement_.pad;
      begin_value(value.has_value());
      value = expressions_.conditional();
    } else if (name.text == "dtype") {
      begin_value(statement_.dtype.has_value());
      const Token& type = in_.expect_name("a type, such as float64");
      statement_.dtype = type_named(type.text);
      if (!statement_.dtype) {
        in_.rest_of_statement().fail(ErrorKind::name, {type.begin}, "unknown type {}{}", type.text,
                                     suggestion(type.text, type_names()));
      }
    } else {
      in_.refuse(name.begin, fmt::format("unknown option {}: the options are init, pad and dtype", name.text));
    }
  }

  Cursor& in_;
  ExpressionParser expressions_;
  Statement statement_;
};

void parse_statements(Cursor& in, Script& script) {
  std::vector<std::size_t> open;
  while (in.peek().kind != Token::Kind::end) {
    if (in.peek().is(";")) {
      in.take();
    } else if (in.peek().is_word("for") && in.peek(1).kind == Token::Kind::name) {
      StepBlock& block = script.blocks.emplace_back(StatementParser(in).parse_header());
      block.first = script.statements.size();
      block.header.blocks = open;
      open.push_back(script.blocks.size() - 1);
      if (open.size() > max_loop_depth) {
        block.header.excerpt.fail(ErrorKind::limit, {block.header.left.place},
                                  "blocks of steps nest over {} deep, the limit", max_loop_depth);
      }
    } else if (in.peek().is_word("end") && !open.empty()) {
      in.begin_statement();
      in.take();
      if (in.continues() && !in.at(";") && !in.peek().is_word("end") && in.peek().kind != Token::Kind::end)
        in.expected("a new line or ';' after end");
      StepBlock& block = script.blocks[open.back()];
      block.last = script.statements.size();
      if (block.first == block.last)
        block.header.excerpt.fail(ErrorKind::syntax, {block.header.left.place}, "this block has no statement");
      open.pop_back();
    } else {
      script.statements.emplace_back(StatementParser(in).parse()).blocks = open;
    }
  }
  if (open.empty()) return;
  const Statement& header = script.blocks[open.back()].header;
  header.excerpt.fail(ErrorKind::syntax, {header.left.place},
                      "this block has no end: write end after its last statement");
}

}  // namespace

Script parse(std::string_view text, std::vector<std::string> defined) {
  if (text.size() > max_program_bytes) {
    fail(ErrorKind::limit, "the program has {} bytes, and the limit is {} (1 MiB): split it", text.size(),
         max_program_bytes);
  }
  Script script;
  script.text = std::make_shared<const std::string>(text);
  Cursor in(script.text, std::move(defined));
  parse_statements(in, script);
  if (script.statements.empty()) fail(ErrorKind::syntax, "the program has no statement, such as s := x[i]");
  if (script.statements.size() > max_statements) {
    fail(ErrorKind::limit, "the program has {} statements, and the limit is {}: split it, or use a block of steps",
         script.statements.size(), max_statements);
  }
  script.keywords = in.keywords().claimed();
  resolve(script);
  return script;
}

}  // namespace ricci::notation
