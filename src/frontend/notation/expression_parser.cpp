#include "frontend/notation/expression_parser.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "frontend/notation/functions.hpp"

namespace ricci::notation {
namespace {

using Kind = Node::Kind;

struct Infix {
  std::string_view sign;
  Operator op;
  int precedence;
};

constexpr Infix infixes[] = {
    {"||", Operator::logical_or, 1}, {"&&", Operator::logical_and, 2},  {"<", Operator::less, 3},
    {"<=", Operator::less_equal, 3}, {">", Operator::greater, 3},       {">=", Operator::greater_equal, 3},
    {"==", Operator::equal, 3},      {"!=", Operator::not_equal, 3},    {"+", Operator::add, 4},
    {"-", Operator::subtract, 4},    {"|", Operator::bit_or, 4},        {"*", Operator::multiply, 5},
    {"/", Operator::divide, 5},      {"÷", Operator::quotient, 5},      {"%", Operator::remainder, 5},
    {"&", Operator::bit_and, 5},     {"<<", Operator::shift_left, 6},   {">>", Operator::shift_right, 6},
    {"or", Operator::logical_or, 1}, {"and", Operator::logical_and, 2}, {"//", Operator::floor_quotient, 5}};
// `not` takes a whole comparison, as in Python.
constexpr int comparison_precedence = 3;

const Infix* next_infix(const Cursor& in) {
  for (const Infix& infix : infixes) {
    if (in.at(infix.sign) || (in.continues() && in.peek().is_word(infix.sign))) return &infix;
  }
  return nullptr;
}

bool is_ordering(Operator op) { return op >= Operator::less && op <= Operator::greater_equal; }

Node leaf(Kind kind, Place place, std::string_view name = {}) {
  Node node;
  node.kind = kind;
  node.place = place;
  node.name = name;
  return node;
}

Node over(Kind kind, Place place, Node&& child) {
  Node node = leaf(kind, place);
  node.children.push_back(std::move(child));
  return node;
}

Node unary(Operator op, Place place, Node&& operand) {
  Node node = over(Kind::unary, place, std::move(operand));
  node.op = op;
  return node;
}

Node chain_from(Node&& first) {
  const Place place = first.place;
  return over(Kind::chain, place, std::move(first));
}

void link(Node& chain, Operator op, Place place, Node&& operand) {
  operand.link = op;
  operand.link_place = place;
  chain.children.push_back(std::move(operand));
}

bool holds_blank(const Node& node) {
  if (node.is(Kind::subscripts)) {
    return std::any_of(node.children.begin(), node.children.end(),
                       [](const Node& subscript) { return !subscript.is(Kind::blank) && holds_blank(subscript); });
  }
  return node.is(Kind::blank) || std::any_of(node.children.begin(), node.children.end(), holds_blank);
}

// A call of a type, or of a rounding function with a type first, is a cast.
Node as_cast_if_typed(Node call) {
  std::vector<Node>& arguments = call.children;
  const bool rounds = call.name == "floor" || call.name == "ceil" || call.name == "round" || call.name == "trunc";
  std::optional<DType> type;
  if (arguments.size() == 1 && (type = type_named(call.name))) {
    call.name.clear();
  } else if (rounds && arguments.size() == 2 && arguments[0].is(Kind::name) && (type = type_named(arguments[0].name))) {
    arguments.erase(arguments.begin());
  }
  if (type) {
    call.kind = Kind::cast;
    call.type = *type;
  }
  return call;
}

Node with_type_of_draw(Node call) {
  std::vector<Node>& arguments = call.children;
  const bool named = !arguments.empty() && arguments[0].is(Kind::name);
  const std::optional<DType> type = named ? type_named(arguments[0].name) : std::nullopt;
  if (type) arguments.erase(arguments.begin());
  call.type = type.value_or(float32);
  return call;
}

// Whether a number that is out of a double's range is so by being too near to zero.
bool is_tiny(const std::string& digits) {
  const std::size_t mark = std::min(digits.find_first_of("eE"), digits.size());
  const long long exponent = mark < digits.size() ? std::strtoll(&digits[mark + 1], nullptr, 10) : 0;
  const auto point = static_cast<long long>(std::min(digits.find('.'), mark));
  return exponent < static_cast<long long>(digits.find_first_not_of("0.")) - point;
}

}  // namespace

std::optional<DType> type_named(std::string_view name) {
  if (name == "Int") return int64;
  const std::optional<DType> type = parse_dtype(name);
  return type == DType::record ? std::nullopt : type;
}

std::vector<std::string> type_names() {
  std::vector<std::string> names{"Int"};
  for (int k = 0; k < static_cast<int>(DType::record); ++k) names.emplace_back(to_string(static_cast<DType>(k)));
  return names;
}

Node ExpressionParser::pipeline() {
  Node value = conditional();
  if (!in_.at("<|") && !in_.at("|>")) return value;
  std::vector<Node> before;
  while (in_.accept("<|")) {
    before.push_back(finaliser(std::move(value)));
    value = conditional();
  }
  Node line = value.is(Kind::pipeline) ? std::move(value) : over(Kind::pipeline, 0, std::move(value));
  while (in_.accept("|>")) line.children.push_back(finaliser(conditional()));
  std::move(before.rbegin(), before.rend(), std::back_inserter(line.children));
  line.place = line.children[1].place;
  return line;
}

Node ExpressionParser::finaliser(Node function) const {
  if (function.is(Kind::name) && function.primes == 0) {
    function.kind = Kind::call;
    function.children.push_back(leaf(Kind::blank, function.place));
    return as_cast_if_typed(std::move(function));
  }
  if (!holds_blank(function))
    in_.refuse(function.place, "a finaliser is a function's name, or an expression that holds _");
  return function;
}

Node ExpressionParser::conditional() {
  Node first = binary(1);
  const bool as_in_python = in_.continues() && in_.peek().is_word("if");
  if (!as_in_python && !in_.at("?")) return first;
  Node choice = over(Kind::conditional, in_.take().begin, std::move(first));
  const Cursor::Operand deeper(in_);
  if (as_in_python) {
    choice.children.insert(choice.children.begin(), binary(1));
    if (!in_.accept_word("else")) in_.expected("'else'");
  } else {
    choice.children.push_back(conditional());
    in_.expect(":");
  }
  choice.children.push_back(conditional());
  return choice;
}

// Operators of one precedence make one flat chain, so that a long sum is not a deep tree.
Node ExpressionParser::binary(int least_precedence) {
  Node left = prefixed();
  const Infix* infix = next_infix(in_);
  while (infix != nullptr && infix->precedence >= least_precedence) {
    const int precedence = infix->precedence;
    left = chain_from(std::move(left));
    for (; infix != nullptr && infix->precedence == precedence; infix = next_infix(in_)) {
      const Place place = in_.take().begin;
      if (is_ordering(infix->op) && is_ordering(left.children.back().link)) {
        in_.refuse(place, "comparisons do not chain: write a < b && b < c");
      }
      link(left, infix->op, place, binary(precedence + 1));
    }
  }
  return left;
}

Node ExpressionParser::prefixed() {
  const Token& token = in_.peek();
  if (token.is("not") || token.is("√")) {
    in_.take();
    const Cursor::Operand deeper(in_);
    if (token.is("not")) return unary(Operator::logical_not, token.begin, binary(comparison_precedence));
    Node root = over(Kind::call, token.begin, prefixed());
    root.name = "sqrt";
    return root;
  }
  if (token.is("-") || token.is("+") || token.is("!") || token.is("~")) {
    in_.take();
    const Cursor::Operand deeper(in_);
    if (token.is("+")) return prefixed();
    return unary(token.is("-")   ? Operator::negate
                 : token.is("!") ? Operator::logical_not
                                 : Operator::bit_not,
                 token.begin, prefixed());
  }
  Node value = power();
  if (token.kind != Token::Kind::integer && token.kind != Token::Kind::real) return value;
  const Token& next = in_.peek();
  const bool factor = next.kind == Token::Kind::argument || (next.kind == Token::Kind::name && !next.is_word("in")) ||
                      (next.is("(") && !in_.at_ranges()) || next.is("√");
  if (!factor || next.begin != token.end) return value;
  Node product = chain_from(std::move(value));
  link(product, Operator::multiply, next.begin, next.is("√") ? prefixed() : power());
  return product;
}

Node ExpressionParser::power() {
  Node base = primary();
  const Place place = in_.peek().begin;
  bool conjugated = false;
  while (in_.accept("'")) conjugated = !conjugated;
  if (conjugated) base = unary(Operator::conjugate, place, std::move(base));
  if (!in_.at("^")) return base;
  const Place sign = in_.take().begin;
  const Cursor::Operand deeper(in_);
  Node raised = chain_from(std::move(base));
  link(raised, Operator::power, sign, prefixed());
  return raised;
}

Node ExpressionParser::primary() {
  const Token& token = in_.peek();
  if (token.kind == Token::Kind::integer || token.kind == Token::Kind::real) return number();
  if (token.is_word("begin")) return block();
  if (token.is_word("_")) return leaf(Kind::blank, in_.take().begin);
  if (token.is_word("end") && open_subscripts_ > 0) return leaf(Kind::last, in_.take().begin);
  if (token.kind == Token::Kind::argument || (token.kind == Token::Kind::name && !token.is_word("end"))) return named();
  if (!token.is("(") || in_.at_ranges()) in_.expected("a value");
  Cursor::Bracket bracket(in_);
  Node inner = pipeline();
  inner.bracketed = true;
  bracket.close(")");
  return inner;
}

Node ExpressionParser::number() {
  const Token& token = in_.take();
  std::string digits(token.text);
  constexpr std::string_view pasted_minus = "−";
  if (const std::size_t at = digits.find(pasted_minus); at != std::string::npos)
    digits.replace(at, pasted_minus.size(), "-");
  std::erase(digits, '_');
  const bool hexadecimal = digits.find_first_of("xX") != std::string::npos;
  const bool whole = token.kind == Token::Kind::integer;
  Node node = leaf(whole ? Kind::integer : Kind::real, token.begin);
  const char* const end = digits.data() + digits.size();
  const auto read =
      whole ? std::from_chars(digits.data() + (hexadecimal ? 2 : 0), end, node.integer, hexadecimal ? 16 : 10)
            : std::from_chars(digits.data(), end, node.real);
  if (read.ec != std::errc() && (whole || !is_tiny(digits))) {
    in_.rest_of_statement().fail(ErrorKind::type, {token.begin}, "the number {:.40} is too large for {}", digits,
                                 whole ? "any integer type: write it as a float" : "float64");
  }
  return node;
}

Node ExpressionParser::named() {
  const bool dollar = in_.peek().kind == Token::Kind::argument;
  Node node = element();
  const bool called = !dollar && in_.at("(") && !in_.at_ranges();
  if (!node.children.empty() && called) {
    const Place place = node.place;
    node = reduction(std::move(node));
    if (!in_.at("[")) return node;
    node = over(Kind::pick, place, std::move(node));
    node.children.push_back(subscripts());
  }
  if (!node.children.empty()) return node;
  if (called) return call(std::move(node));
  node.kind = dollar ? Kind::argument : Kind::name;
  if (!dollar) node.primes = in_.take_primes();
  return node;
}

Node ExpressionParser::primed_name(std::string_view what) {
  const Token& token = in_.expect_name(what);
  Node node = leaf(Kind::name, token.begin, token.text);
  node.primes = in_.take_primes();
  return node;
}

Node ExpressionParser::element() {
  const Token& head = in_.take();
  Node node = leaf(Kind::element, head.begin, head.text);
  while (in_.at("[") || in_.at(".")) {
    if (in_.accept(".")) {
      const Token& field = in_.expect_name("a field's name");
      node.children.push_back(leaf(Kind::field, field.begin, field.text));
    } else {
      node.children.push_back(subscripts());
    }
  }
  return node;
}

Node ExpressionParser::subscripts() {
  Node list = leaf(Kind::subscripts, in_.peek().begin);
  Cursor::Bracket bracket(in_);
  ++open_subscripts_;
  for (bool more = !in_.at("]"); more; more = in_.accept(",")) {
    if (in_.at("...")) {
      list.children.push_back(leaf(Kind::ellipsis, in_.take().begin, "..."));
      continue;
    }
    std::string_view label;
    const Place start = in_.peek().begin;
    if (in_.peek().kind == Token::Kind::name && in_.peek(1).is("=")) {
      label = in_.take().text;
      in_.take();
    }
    Node subscript = conditional();
    if (in_.accept_word("in")) {
      const Place place = subscript.place;
      subscript = over(Kind::within, place, std::move(subscript));
      subscript.children.push_back(range());
    }
    subscript.label = label;
    subscript.link_place = start;
    list.children.push_back(std::move(subscript));
  }
  --open_subscripts_;
  bracket.close("]");
  return list;
}

Node ExpressionParser::call(Node head) {
  if (head.name == "size") return axis_query(Kind::size, head.place);
  if (head.name == "axes") return axis_query(Kind::axes, head.place);
  Cursor::Bracket bracket(in_);
  head.kind = Kind::call;
  for (bool more = !in_.at(")"); more; more = in_.accept(",")) head.children.push_back(pipeline());
  bracket.close(")");
  if (is_random(head.name) && in_.keywords().claim(head.name)) return with_type_of_draw(std::move(head));
  const bool chooses =
      head.name == "ifelse" || (head.name == "where" && head.children.size() == 3 && in_.keywords().claim(head.name));
  if (!chooses) return as_cast_if_typed(std::move(head));
  if (head.children.size() != 3) in_.refuse(head.place, "ifelse takes a condition and two values");
  head.kind = Kind::conditional;
  return head;
}

Node ExpressionParser::axis_query(Kind kind, Place place) {
  Cursor::Bracket bracket(in_);
  Node query = leaf(kind, place);
  const Token& array = in_.peek().kind == Token::Kind::argument ? in_.take() : in_.expect_name("an array's name");
  query.name = array.text;
  if (!in_.accept(",")) in_.expected("',' and an axis, as in size(A, 0)");
  query.children.push_back(conditional());
  bracket.close(")");
  return query;
}

Node ExpressionParser::reduction(Node head) {
  const Node& list = head.children[0];
  const bool binds = head.children.size() == 1 && list.is(Kind::subscripts) && !list.children.empty() &&
                     std::all_of(list.children.begin(), list.children.end(), [](const Node& index) {
                       const bool has_range = index.is(Kind::within) && index.children[0].is(Kind::name);
                       return (index.is(Kind::name) || index.is(Kind::ellipsis) || has_range) && index.label.empty();
                     });
  if (!binds)
    in_.refuse(in_.peek().begin,
               in_.hint().value_or("expected an operator before '(', or a reduction such as sum[k](…)"));
  Node node = leaf(Kind::reduction, head.place, head.name);
  Cursor::Bracket bracket(in_);
  Node terms = over(Kind::terms, head.place, pipeline());
  while (in_.accept(",")) terms.children.push_back(pipeline());
  bracket.close(")");
  node.children.push_back(terms.children.size() > 1 ? std::move(terms) : std::move(terms.children[0]));
  for (const Node& index : list.children) {
    Node& binder = node.children.emplace_back(index.is(Kind::within) ? index.children[0] : index);
    if (index.is(Kind::within)) binder.children.push_back(index.children[1]);
  }
  return node;
}

Node ExpressionParser::block() {
  Node node = leaf(Kind::block, in_.peek().begin);
  Cursor::Bracket bracket(in_, true);
  const auto skip_separators = [&] {
    while (in_.peek().is(";")) in_.take();
  };
  for (skip_separators(); in_.peek().kind == Token::Kind::name && in_.peek(1).is("="); skip_separators()) {
    const Token& name = in_.take();
    if (name.is_word("_") || name.is_word("end") || name.is_word("begin"))
      in_.refuse(name.begin, "this cannot name a local");
    in_.take();
    node.children.push_back(over(Kind::definition, name.begin, pipeline()));
    node.children.back().name = name.text;
    if (in_.continues() && !in_.at(";")) in_.expected("';' or a line end, and then the block's value");
  }
  node.children.push_back(pipeline());
  skip_separators();
  bracket.close("end");
  return node;
}

Node ExpressionParser::range() {
  Node first = binary(1);
  if (first.is(Kind::axes)) return first;
  const Place place = first.place;
  Node node = over(Kind::range, place, std::move(first));
  if (!in_.accept(":")) in_.expected("':' in a range such as 0:n");
  node.children.push_back(binary(1));
  if (in_.at(":")) in_.refuse(in_.peek().begin, "a range has no step: scale the index in its subscripts, as in x[2i]");
  return node;
}

}  // namespace ricci::notation
