#include "frontend/notation/hints.hpp"

#include <algorithm>

#include "frontend/notation/functions.hpp"
#include "frontend/notation/vectors.hpp"
#include "frontend/trace/reduction.hpp"

namespace ricci::notation {
namespace {

/// Names between spaces, and what to write for them.
constexpr std::pair<std::string_view, std::string_view> other_spellings[] = {
    {" len length numel shape ", "size(x, 0)"},
    {" maximum ", "max(a, b)"},
    {" minimum ", "min(a, b)"},
    {" amax nanmax ", "max[i](x[i])"},
    {" amin nanmin ", "min[i](x[i])"},
    {" average avg ", "mean[i](x[i])"},
    {" power ", "a^b"},
    {" square ", "a^2"},
    {" absolute ", "abs(a)"},
    {" ln ", "log(a)"},
    {" expit ", "sigmoid(a)"},
    {" gamma ", "tgamma(a)"},
    {" gammaln ", "lgamma(a)"},
    {" conjugate ", "conj(a)"},
    {" arctan2 ", "atan2(y, x)"},
    {" float double astype to ", "a cast, such as float64(a)"},
    {" int long ", "Int(a)"},
    {" complex ", "a + b * im"},
    {" dot inner vdot ", "sum[k](a[k] * b[k])"},
    {" matmul mm einsum ", "C[i,j] := A[i,k] * B[k,j]"},
    {" outer ", "C[i,j] := a[i] * b[j]"},
    {" transpose permute T ", "the subscripts in the other order, as in B[j,i] := A[i,j]"},
    {" range arange ", "the index itself, with its range, as in y[i] := i (i in 0:n)"},
    {" log_softmax ", "logsoftmax[k](x[k])"},
    {" random uniform ", "rand(seed, i)"},
    {" normal ", "randn(seed, i)"},
    {" leaky_relu ", "a > 0 ? a : 0.01 * a"},
    {" nan_to_num ", "isnan(a) ? 0 : a"},
    {" topk top_k ", "sort[j](x[j])[end-r] (r in 0:k)"}};

bool is_module(std::string_view name) {
  constexpr std::string_view modules[] = {"np", "numpy", "torch", "jnp", "jax", "cp",    "cupy",   "math",
                                          "F",  "nn",    "tf",    "xp",  "sp",  "scipy", "special"};
  return std::ranges::count(modules, name) != 0;
}

/// How the notation spells a function of another library's; empty if that is not known.
std::string spelling_of(std::string_view name) {
  for (const auto& [names, spelling] : other_spellings) {
    if (names.find(fmt::format(" {} ", name)) != std::string_view::npos) return std::string(spelling);
  }
  if (trace::find_reducer(name) || find_vector_operator(name) != nullptr) return fmt::format("{}[i](x[i])", name);
  if (is_random(name)) return fmt::format("{}(seed, i)", name);
  const std::string own = name.starts_with("arc") ? fmt::format("a{}", name.substr(3)) : std::string(name);
  return is_known_function(own) ? own + "(…)" : "";
}

std::string after_a_dot(std::span<const Token> before) {
  std::size_t head = before.size() - 1;
  while (head >= 2 && before[head - 1].is(".")) head -= 2;
  const std::string_view name = before.back().text;
  const std::string spelling = spelling_of(name);
  return fmt::format("the notation has no {}: write {}", is_module(before[head].text) ? "modules" : "methods",
                     spelling.empty() ? fmt::format("{}(…), and pass that function as an argument", name) : spelling);
}

}  // namespace

std::string syntax_hint(std::span<const Token> tokens, std::size_t first, std::size_t stuck) {
  const Token& found = tokens[stuck];
  const std::span<const Token> before = tokens.subspan(first, stuck - first);
  if (found.kind == Token::Kind::stray && found.text.starts_with('@'))
    return "there is no @: a matrix product names its indices, as in C[i,j] := A[i,k] * B[k,j]";
  const auto assigns = [](const Token& token) { return token.kind == Token::Kind::sign && token.text.ends_with('='); };
  if (first == 0 && std::ranges::none_of(tokens, assigns)) {
    const auto is_arrow = [](const Token& a, const Token& b) { return a.is("-") && b.is(">"); };
    if (std::adjacent_find(tokens.begin(), tokens.end(), is_arrow) != tokens.end())
      return "these are subscripts for einsum: call that, or name the arrays, as in C[i,k] := A[i,j] * B[j,k]";
    if (found.is("*") || found.is("+") || found.is("(")) return "a statement names its result, as in y[i] := 2 * x[i]";
  }
  if (before.size() < 2) return {};
  if (before.back().is("(") && before[before.size() - 2].is_word("float") && found.text.find_first_of("'\"") == 0)
    return "there are no strings: write inf, -inf or nan";
  // As in `, j in 0:n`, `where j in 0:n` and `for j in 0:n`.
  const std::size_t index = stuck + (found.is_word("where") || found.is_word("for") ? 1 : 0);
  const auto depth = std::ranges::count(before, "(", &Token::text) - std::ranges::count(before, ")", &Token::text);
  if (index + 1 < tokens.size() && tokens[index].kind == Token::Kind::name && tokens[index + 1].is_word("in") &&
      depth == 0 && std::ranges::any_of(before, assigns))
    return "a range goes in brackets after the statement, as in y[i] := x[i] (i in 0:n)";
  const bool after_a_name = before.back().kind == Token::Kind::name;
  if (found.is("(") && after_a_name && before[before.size() - 2].is(".")) return after_a_dot(before);
  if (found.is(".") && before.back().is(")") && stuck + 1 < tokens.size() &&
      tokens[stuck + 1].kind == Token::Kind::name)
    return after_a_dot(tokens.subspan(stuck + 1, 1));
  if (found.is_word("for"))
    return "there are no comprehensions: an index that the left side lacks is summed, as in s := x[i]^2";

  std::vector<std::size_t> open;
  std::size_t last_closed = 0;
  for (std::size_t k = 0; k < before.size(); ++k) {
    if (before[k].is("(") || before[k].is("[")) open.push_back(k);
    if ((before[k].is(")") || before[k].is("]")) && !open.empty()) {
      last_closed = open.back();
      open.pop_back();
    }
  }
  if (before.back().is(")") && last_closed >= 2 && before[last_closed - 1].is_word("range") &&
      before[last_closed - 2].is_word("in"))
    return "a range is written first:end, as in (i in 0:n)";
  if (open.empty()) return {};
  if (found.is(":") && before[open.back()].is("[")) {
    return "there are no slices: write an index in place of the colon, as in x[i,j], and for a part of the axis give "
           "it a range, as in (j in 1:5)";
  }
  if (found.is("=") && after_a_name && before[open.back()].is("(") && before[before.size() - 2].is(",")) {
    return "functions take no keyword arguments, and a reduction names its index in place of an axis, as in "
           "sum[j](x[i,j])";
  }
  return {};
}

std::string function_hint(std::string_view name) {
  const std::string spelling = spelling_of(name);
  return spelling.empty() ? "" : ": write " + spelling;
}

std::string scalar_hint(const Node& name, std::string_view text) {
  const char previous = name.place > 0 ? text[name.place - 1] : ' ';
  if ((name.name == "j" || name.name == "J") && ((previous >= '0' && previous <= '9') || previous == '.'))
    return ": the imaginary unit is im, as in 2im";
  if (name.name == "e") return ": write exp(1), or ℯ";
  return name.name == "None" ? ": write NaN for a missing value" : "";
}

std::string attribute_hint(const Node& element, bool is_array) {
  if (element.children.empty() || !element.children[0].is(Node::Kind::field)) return {};
  const std::string& field = element.children[0].name;
  if (!is_array) {
    if (!is_module(element.name)) return {};
    return fmt::format("the notation has no modules: write {}", field == "e" ? "ℯ" : field == "newaxis" ? "_" : field);
  }
  if (field == "shape" || field == "size") return fmt::format("an axis's length is size({}, 0)", element.name);
  if (field == "T" || field == "mT")
    return fmt::format("to transpose, swap the subscripts, as in {}[j,i]", element.name);
  if (field == "real" || field == "imag")
    return fmt::format("{0} is a function, as in {0}({1}[i])", field, element.name);
  return {};
}

}  // namespace ricci::notation
