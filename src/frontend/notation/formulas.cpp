#include "frontend/notation/formulas.hpp"

#include <algorithm>

namespace ricci::notation {
namespace {

using ir::Formula;

class FormulaReader {
 public:
  FormulaReader(const Analysis& analysis, const std::optional<Bounds>& axis, std::vector<Formula>& assumed)
      : analysis_(analysis), axis_(axis), assumed_(assumed) {}

  /// None if it has an operation that formulas lack.
  std::optional<Formula> read(const Node& node) {
    if (node.is(Node::Kind::integer)) return Formula(node.integer);
    if (std::optional<Formula> size = leaf(node)) return size;
    std::vector<Formula> operands;
    for (const Node& child : node.children) {
      std::optional<Formula> operand = read(child);
      if (!operand) return std::nullopt;
      operands.push_back(std::move(*operand));
    }
    if (node.op == Operator::negate) return operands[0] * -1;
    const bool is_library_call = node.is(Node::Kind::call) && analysis_.symbols.function(node.name) == nullptr;
    if (!is_library_call && !node.is(Node::Kind::chain)) return std::nullopt;
    if (operands.size() < 2)
      return operands.size() == 1 && node.name == "abs" ? std::optional(greatest(operands[0], operands[0] * -1))
                                                        : std::nullopt;
    std::optional<Formula> total = operands[0];
    for (std::size_t k = 1; total && k < operands.size(); ++k)
      total = combine(is_library_call ? node.name : name_of(node.children[k].link), *total, operands[k]);
    return total;
  }

  void assume_leaves(const Node& node) {
    if (std::optional<Formula> size = leaf(node)) return assumed_.push_back(std::move(*size));
    for (const Node& child : node.children) assume_leaves(child);
  }

 private:
  static std::string_view name_of(Operator link) {
    switch (link) {
      case Operator::add: return "+";
      case Operator::subtract: return "-";
      case Operator::multiply: return "*";
      case Operator::quotient: return "div";
      case Operator::floor_quotient: return "fld";
      case Operator::remainder: return "rem";
      default: return "";
    }
  }

  std::optional<Formula> leaf(const Node& node) const {
    if (node.is(Node::Kind::last) && axis_) return axis_->last();
    if (node.is(Node::Kind::size)) return queried_axis(analysis_, node).extent;
    if (!node.is(Node::Kind::name) && !node.is(Node::Kind::argument)) return std::nullopt;
    const Variable* variable = analysis_.symbols.peek(node.name);
    if (variable == nullptr || !variable->shaping) return std::nullopt;
    return Formula::argument(node.name, analysis_.symbols.argument(*variable).integer);
  }

  std::optional<Formula> combine(std::string_view operation, const Formula& a, const Formula& b) {
    if (operation == "+") return a + b;
    if (operation == "-") return a - b;
    if (operation == "*") return a * b;
    if (operation == "min") return least(a, b);
    if (operation == "max") return greatest(a, b);
    const bool truncates = operation == "div" || operation == "rem";
    if ((!truncates && operation != "fld" && operation != "mod") || b.value() <= 0) return std::nullopt;
    if (truncates && a.value() < 0) return std::nullopt;
    assumed_.push_back(least(b, 1));
    if (truncates) assumed_.push_back(least(a, 0));
    const Formula quotient = floor_quotient(a, b);
    return operation == "div" || operation == "fld" ? quotient : a - quotient * b;
  }

  const Analysis& analysis_;
  const std::optional<Bounds>& axis_;
  std::vector<Formula>& assumed_;
};

}  // namespace

Formula formula_of(const Analysis& analysis, const Node& node, const std::optional<Bounds>& axis, std::int64_t value,
                   std::vector<Formula>& assumed) {
  FormulaReader reader(analysis, axis, assumed);
  if (std::optional<Formula> formula = reader.read(node); formula && formula->value() == value) return *formula;
  reader.assume_leaves(node);
  return value;
}

}  // namespace ricci::notation
