// Unknown names are reported before ranges are inferred, since a misspelling often leaves an index with no range.
#include <algorithm>
#include <iterator>

#include "frontend/notation/analysis.hpp"
#include "frontend/notation/constants.hpp"
#include "frontend/notation/expression_parser.hpp"
#include "frontend/notation/functions.hpp"
#include "frontend/notation/hints.hpp"
#include "frontend/notation/median.hpp"
#include "frontend/notation/order.hpp"
#include "frontend/trace/reduction.hpp"

namespace ricci::notation {
namespace {

using Kind = Node::Kind;

void check_scalar(const Analysis& analysis, const Node& node) {
  const Variable* variable = analysis.symbols.peek(node.name);
  const bool bare = node.is(Kind::name);
  if ((variable != nullptr && variable->is_scalar()) || (bare && find_constant(node.name))) return;
  if (variable == nullptr) {
    std::vector<std::string> others = bare ? constant_names() : std::vector<std::string>{};
    for (const Index& index : analysis.statement.indices) {
      if (bare && index.name == node.name) {
        analysis.fail(ErrorKind::name, {node.place}, "index {} has no value outside the reduction that binds it",
                      node.name);
      }
      if (bare) others.push_back(index.name);
    }
    if (const std::string hint = scalar_hint(node, *analysis.statement.excerpt.text); !hint.empty())
      analysis.fail(ErrorKind::name, {node.place}, "unknown name {}{}", node.name, hint);
    analysis.unknown_name(node, bare ? "name" : "scalar", std::move(others));
  }
  if (variable->kind == Variable::Kind::function) {
    analysis.fail(ErrorKind::name, {node.place}, "{0} is a function, not a scalar: call it as {0}(…)", node.name);
  }
  const std::string what =
      variable->kind == Variable::Kind::list ? "a list" : "an array of shape " + to_string(variable->arrays[0].shape());
  const std::size_t rank = variable->kind == Variable::Kind::list ? 1 : variable->arrays[0].rank();
  analysis.fail(bare ? ErrorKind::name : ErrorKind::shape, {node.place},
                "{0} is {1}, not a scalar: subscript it, as in {0}[{2}]", node.name, what,
                rank > 4 ? "..." : std::string_view("i,j,k,l").substr(0, 2 * rank - 1));
}

void check_function(const Analysis& analysis, const Node& call) {
  if (analysis.symbols.function(call.name) != nullptr || is_known_function(call.name)) return;
  if (analysis.symbols.peek(call.name) != nullptr) {
    analysis.fail(ErrorKind::name, {call.place},
                  "{0} is not a function: write {0}[…] for an element, or {0} * (…) for a product", call.name);
  }
  if (find_vector_operator(call.name) != nullptr) {
    analysis.fail(ErrorKind::name, {call.place}, "unknown function {0}: it names its index, as in {0}[k](x[k])",
                  call.name);
  }
  if (trace::find_reducer(call.name) || is_median(call.name)) {
    analysis.fail(ErrorKind::name, {call.place},
                  "unknown function {0}: a reduction names its indices, as in {0}[k](x[k])", call.name);
  }
  if (const std::string hint = function_hint(call.name); !hint.empty())
    analysis.fail(ErrorKind::name, {call.place}, "unknown function {}{}", call.name, hint);
  std::vector<std::string> known = analysis.symbols.function_names();
  for (const auto& more : {known_function_names(), type_names()}) known.insert(known.end(), more.begin(), more.end());
  analysis.fail(ErrorKind::name, {call.place}, "unknown function {}{}", call.name, suggestion(call.name, known));
}

void check_reducer(const Analysis& analysis, const std::string& name, Place place) {
  if (trace::find_reducer(name) || is_median(name)) return;
  if (find_vector_operator(name) != nullptr) {
    analysis.fail(ErrorKind::name, {place},
                  "{0} gives a vector, so it is no statement's reducer: write y[k] := {0}[k](x[k])", name);
  }
  if (analysis.symbols.peek(name) != nullptr) {
    analysis.fail(ErrorKind::name, {place},
                  "{} is not a reducer: a product needs *, and register_reducer makes a reducer", name);
  }
  std::vector<std::string> known = trace::reducer_names();
  std::ranges::copy(vector_operator_names(), std::back_inserter(known));
  analysis.fail(ErrorKind::name, {place}, "unknown reducer {}{}", name, suggestion(name, known));
}

void check_attribute(const Analysis& analysis, const Node& element) {
  const Variable* variable = analysis.symbols.peek(element.name);
  if (variable != nullptr && (variable->arrays.empty() || variable->arrays[0].dtype() == DType::record)) return;
  if (const std::string hint = attribute_hint(element, variable != nullptr); !hint.empty())
    analysis.fail(variable != nullptr ? ErrorKind::type : ErrorKind::name, {element.place}, "{}", hint);
}

void check(const Analysis& analysis, const Node& node, bool in_subscript) {
  if (is_search(analysis.symbols, node)) {
    searched_vector(analysis, node);
    return check(analysis, node.children[1], in_subscript);
  }
  if (node.is(Kind::element)) check_attribute(analysis, node);
  if (node.is(Kind::size) || node.is(Kind::axes)) {
    const Variable& array = analysis.require_array(node);
    const Node& axis = node.children[0];
    for (const std::string& name : array.arrays.empty() ? std::vector<std::string>{} : array.arrays[0].axes()) {
      if (axis.is(Kind::name) && axis.name == name) return;
    }
  }
  if (node.is(Kind::element) && (&node != &analysis.statement.left || analysis.statement.updates()))
    analysis.require_array(node);
  if (node.is(Kind::name) || node.is(Kind::argument)) check_scalar(analysis, node);
  if (node.is(Kind::call) && !(in_subscript && (node.is_pad() || node.is_wrap()))) check_function(analysis, node);
  if (node.is(Kind::reduction) && find_vector_operator(node.name) == nullptr)
    check_reducer(analysis, node.name, node.place);
  for (const Node& child : node.children) check(analysis, child, in_subscript || node.is(Kind::subscripts));
}

}  // namespace

void check_names(const Analysis& analysis) {
  const Statement& statement = analysis.statement;
  for (const Index& index : statement.indices) {
    const Variable* variable = analysis.symbols.peek(index.name);
    if (variable == nullptr || !variable->is_scalar()) continue;
    analysis.fail(ErrorKind::name, {index.place},
                  "{0} is both an index and a scalar: write ${0} for the scalar, or rename the index", index.name);
  }
  check_reducer(analysis, statement.reducer, statement.reducer_place);
  for (const Node* part : statement.parts()) check(analysis, *part, false);
}

}  // namespace ricci::notation
