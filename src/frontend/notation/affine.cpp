// Subscripts as sums of multiples of indices, in arithmetic that never wraps.
#include <algorithm>
#include <limits>

#include "frontend/notation/evaluator.hpp"

namespace ricci::notation {
namespace {

using Kind = Node::Kind;

bool any_under(const Node& node, FunctionRef<bool(const Node&)> wanted) {
  return wanted(node) || std::any_of(node.children.begin(), node.children.end(),
                                     [&](const Node& child) { return any_under(child, wanted); });
}

class AffineReader {
 public:
  AffineReader(const Analysis& analysis, const std::optional<Interval>& axis) : analysis_(analysis), axis_(axis) {}

  std::optional<Affine> read(const Node& node) {
    if (node.is(Kind::index)) return Affine{.indices = {{node.id, 1}}};
    if (node.op == Operator::negate && !node.children[0].is(Kind::integer)) {
      const std::optional<Affine> operand = read(node.children[0]);
      return operand ? std::optional(scaled(*operand, -1, node)) : std::nullopt;
    }
    const auto links_are = [&](Operator a, Operator b) {
      return node.is(Kind::chain) &&
             std::all_of(node.children.begin() + 1, node.children.end(),
                         [&](const Node& operand) { return operand.link == a || operand.link == b; });
    };
    if (links_are(Operator::add, Operator::subtract)) return sum(node);
    if (links_are(Operator::multiply, Operator::multiply)) return product(node);
    return atom(node);
  }

 private:
  std::int64_t narrowed(Int128 value, const Node& node) const {
    using Limits = std::numeric_limits<std::int64_t>;
    if (value < Limits::min() || value > Limits::max()) {
      analysis_.fail(ErrorKind::bounds, {node.place}, "{} is too large for a subscript or a range, which have 64 bits",
                     value);
    }
    return static_cast<std::int64_t>(value);
  }

  Affine scaled(const Affine& form, std::int64_t scale, const Node& node) const {
    Affine result;
    add(result, form, scale, node);
    return result;
  }

  void add(Affine& total, const Affine& form, std::int64_t scale, const Node& node) const {
    total.constant = narrowed(total.constant + Int128{form.constant} * scale, node);
    for (const auto& term : form.indices) {
      auto same =
          std::find_if(total.indices.begin(), total.indices.end(), [&](const auto& t) { return t.atom == term.atom; });
      if (same == total.indices.end()) same = total.indices.insert(same, {term.atom, 0});
      same->coefficient = narrowed(same->coefficient + Int128{term.coefficient} * scale, node);
      if (same->coefficient == 0) total.indices.erase(same);
    }
    for (const auto& term : form.offsets)
      total.offsets.push_back({term.atom, narrowed(Int128{term.coefficient} * scale, node)});
  }

  std::optional<Affine> sum(const Node& node) {
    Affine total;
    for (const Node& operand : node.children) {
      const std::optional<Affine> form = read(operand);
      if (!form) return std::nullopt;
      add(total, *form, operand.link == Operator::subtract ? -1 : 1, operand);
    }
    return total;
  }

  std::optional<Affine> product(const Node& node) {
    Affine total{.constant = 1};
    for (const Node& operand : node.children) {
      const std::optional<Affine> form = read(operand);
      if (!form || (!form->is_constant() && !total.is_constant())) return std::nullopt;
      total = form->is_constant() ? scaled(total, form->constant, operand) : scaled(*form, total.constant, operand);
    }
    return total;
  }

  std::optional<Affine> atom(const Node& node) {
    const auto opaque = [](const Node& part) {
      return part.is(Kind::local) || part.is(Kind::reduction) || part.is(Kind::block);
    };
    const auto varies = [](const Node& part) {
      return part.is(Kind::index) || part.is(Kind::element) || part.is(Kind::blank) || part.is_wrap();
    };
    if (any_under(node, opaque)) return std::nullopt;
    const Affine offset{.offsets = {{&node, 1}}};
    if (node.is(Kind::element)) return offset;
    if (any_under(node, varies)) return std::nullopt;
    const ir::Expr value = Evaluator(analysis_).integer(node, axis_);
    return value->is_constant() ? Affine{.constant = value->integer()} : offset;
  }

  const Analysis& analysis_;
  const std::optional<Interval>& axis_;
};

}  // namespace

std::optional<Affine> affine_form(const Analysis& analysis, const Node& node, const std::optional<Interval>& axis) {
  return AffineReader(analysis, axis).read(node);
}

}  // namespace ricci::notation
