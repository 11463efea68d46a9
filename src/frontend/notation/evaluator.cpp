#include "frontend/notation/evaluator.hpp"

#include <algorithm>

#include "frontend/notation/constants.hpp"
#include "frontend/notation/functions.hpp"
#include "frontend/notation/order.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/library.hpp"

namespace ricci::notation {

using Kind = Node::Kind;
using trace::Setting;

namespace {

// Whether the result has the operands' common type, so that a weak operand is narrowed to it.
bool keeps_type(Operator op) {
  return op == Operator::add || op == Operator::subtract || op == Operator::multiply || op == Operator::bit_and ||
         op == Operator::bit_or || op == Operator::quotient || op == Operator::floor_quotient ||
         op == Operator::remainder;
}

bool fits_int64(DType type) { return type == bool_ || (is_integer(type) && type != uint64); }

bool keeps_type(std::string_view function) {
  constexpr std::string_view names[] = {"min", "max", "clamp", "div", "rem", "fld",
                                        "mod", "gcd", "lcm",   "xor", "fma", "clip"};
  return std::ranges::find(names, function) != std::end(names);
}

}  // namespace

Value apply(Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::less: return a < b;
    case Operator::less_equal: return a <= b;
    case Operator::greater: return a > b;
    case Operator::greater_equal: return a >= b;
    case Operator::equal: return a == b;
    case Operator::not_equal: return a != b;
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::bit_or: return a | b;
    case Operator::multiply: return a * b;
    case Operator::divide: return trace::true_divide(a, b);
    case Operator::quotient: return div(a, b);
    case Operator::floor_quotient: return fld(a, b);
    case Operator::remainder: return rem(a, b);
    case Operator::bit_and: return a & b;
    case Operator::shift_left: return a << b;
    case Operator::shift_right: return a >> b;
    case Operator::power: return pow(a, b);
    default: internal_error("not a binary operator");
  }
}

Value zero_of(const trace::ValueType& type) {
  ir::Exprs zeros;
  for (const ir::Type part : trace::node_types(type)) zeros.push_back(trace::Context::current().graph.integer(0, part));
  return trace::wrap(type, zeros);
}

Evaluator::Evaluator(const Analysis& analysis)
    : analysis_(analysis), context_(trace::Context::current()), graph_(context_.graph) {}

ir::CheckSite Evaluator::locate(ir::CheckSite site, Place place) const {
  return {site.kind, [excerpt = analysis_.statement.excerpt, message = std::move(site.message),
                      place](std::int64_t culprit) { return excerpt.annotate(message(culprit), {place}); }};
}

Value Evaluator::value(const Node& node) {
  const Value result = evaluate(node);
  const bool narrow = is_integer(result.dtype()) && size_of(result.dtype()) < size_of(int64);
  return exact_ && narrow ? cast(result, int64) : result;
}

Value Evaluator::evaluate(const Node& node) {
  switch (node.kind) {
    case Kind::integer: return detail::literal(node.integer);
    case Kind::real: return detail::literal(node.real);
    case Kind::name:
    case Kind::argument: return named(node);
    case Kind::index: return index_value(node);
    case Kind::local: return exact_ ? locals_.at(node.id).exact : locals_.at(node.id).plain;
    case Kind::blank: return blank_;
    case Kind::last:
      if (!axis_ && last_rank_ != nullptr) return trace::wrap(last_rank_, true);
      if (!axis_) analysis_.fail(ErrorKind::shape, {node.place}, "there is no axis here whose last index end could be");
      return trace::wrap(graph_.size(static_cast<std::int64_t>(axis_->last())), true);
    case Kind::size: return trace::wrap(graph_.size(value_of(queried_axis(analysis_, node)).extent), true);
    case Kind::element: return element(node);
    case Kind::unary: return unary(node);
    case Kind::chain: return chain(node);
    case Kind::conditional: return conditional(node);
    case Kind::call: return call(node);
    case Kind::cast: return cast_to_type(node);
    case Kind::reduction: return inner_reduction(node);
    case Kind::pick: return pick(node);
    case Kind::block: return block(node);
    default: internal_error("this part of a statement has no value");
  }
}

Value Evaluator::named(const Node& node) {
  const Variable* variable = analysis_.symbols.peek(node.name);
  if (variable != nullptr && variable->is_scalar()) return scalar(*analysis_.symbols.use(node.name), node);
  return *find_constant(node.name);
}

Value Evaluator::scalar(const Variable& variable, const Node& node) {
  Symbols& symbols = analysis_.symbols;
  if (variable.kind == Variable::Kind::array) return symbols.load(variable.arrays[0], {});
  if (variable.shaping && node.link == Operator::power) return symbols.host_number(variable);
  if (variable.shaping && exact_ && symbols.argument(variable).type == int64) {
    return trace::wrap(graph_.size(symbols.argument(variable).integer), true);
  }
  return symbols.scalar(variable);
}

ir::Expr Evaluator::bound_position(std::size_t index, Place place) const {
  const auto entry = positions_.find(index);
  if (entry != positions_.end()) return entry->second;
  analysis_.fail(ErrorKind::name, {place},
                 "index {} has no value here: a finaliser or init may use only indices that stand alone on the left",
                 analysis_.indices[index].name);
}

Value Evaluator::index_value(const Node& node) const {
  const ir::Expr position = bound_position(node.id, node.place);
  return trace::wrap(graph_.add(position, graph_.size(analysis_.range(node.id).first)), true);
}

Value Evaluator::unary(const Node& node) {
  const Value operand = value(node.children[0]);
  if (exact_ && node.op == Operator::negate && is_integer(operand.dtype()) && !node.children[0].is(Kind::integer)) {
    return exact_operation(Operator::subtract, 0, operand, node.place);
  }
  return at(node.place, [&] {
    return node.op == Operator::negate        ? -signed_if_widened(operand)
           : node.op == Operator::logical_not ? !operand
           : node.op == Operator::bit_not     ? ~operand
                                              : conj(operand);
  });
}

Value Evaluator::chain(const Node& node) {
  Value total = value(node.children[0]);
  for (std::size_t k = 1; k < node.children.size(); ++k) {
    const Node& operand = node.children[k];
    if (node.guards(k)) {
      const Value next = arm(operand, total, operand.link == Operator::logical_and);
      total = at(operand.link_place, [&] {
        const auto truth = [&] { return trace::wrap(trace::condition_of(next), next.is_weak()); };
        return operand.link == Operator::logical_and ? trace::if_else(total, truth, [] { return Value(false); })
                                                     : trace::if_else(total, [] { return Value(true); }, truth);
      });
      continue;
    }
    Value next = value(operand);
    if (exact_ && is_integer(total.dtype()) && is_integer(next.dtype())) {
      total = exact_operation(operand.link, total, next, operand.link_place);
      continue;
    }
    // A count or an exponent is taken as it is.
    const bool counts = operand.link == Operator::shift_left || operand.link == Operator::shift_right ||
                        operand.link == Operator::power;
    if (keeps_type(operand.link) || (counts && !trace::is_host(total)))
      total = fitted(total, trace::type_of(next), node.children[0].place);
    if (keeps_type(operand.link)) next = fitted(next, trace::type_of(total), operand.place);
    if (operand.link == Operator::subtract && fits_int64(total.dtype()) && fits_int64(next.dtype())) {
      total = signed_if_widened(total);
      next = signed_if_widened(next);
    }
    total = at(operand.link_place, [&] { return apply(operand.link, total, next); });
  }
  return total;
}

Value Evaluator::arm(const Node& node) {
  const Setting guarded(perhaps_unreached_, true);
  const Setting in_arm(in_arm_, true);
  return value(node);
}

Value Evaluator::arm(const Node& node, const Value& condition, bool truth) {
  const Setting outer_guards(guards_, guards_);
  guards_.emplace_back(condition, truth);
  return arm(node);
}

Value Evaluator::conditional(const Node& node) {
  const Value condition = value(node.children[0]);
  Value a = arm(node.children[1], condition, true), b = arm(node.children[2], condition, false);
  const Setting guarded(perhaps_unreached_, true);
  a = fitted(a, trace::type_of(b), node.children[1].place);
  b = fitted(b, trace::type_of(a), node.children[2].place);
  return at(node.place, [&] { return trace::if_else(condition, [&] { return a; }, [&] { return b; }); });
}

Value Evaluator::call(const Node& node) {
  if (node.is_wrap() && axis_) {
    return trace::wrap(graph_.add(wrapped_position(node, *axis_), graph_.size(axis_->first)), true);
  }
  if (node.is_wrap() && exact_) {
    analysis_.fail(ErrorKind::shape, {node.place},
                   "{0} needs an axis to keep to: give a new one its range, as in y[{0}(i) in 0:n]", node.name);
  }
  if (is_search(analysis_.symbols, node)) {
    const Value wanted = value(node.children[1]);
    return at(node.place, [&] { return search_sorted(analysis_.symbols, searched_vector(analysis_, node), wanted); });
  }
  const Function* own = analysis_.symbols.function(node.name);
  std::vector<Value> arguments;
  for (const Node& child : node.children) arguments.push_back(value(child));
  if (own == nullptr && keeps_type(node.name)) fit_arguments(arguments, node);
  const Value result = own != nullptr ? apply_without_wrapping(*own, arguments, node)
                                      : at(node.place, [&] { return call_by_name(node, arguments); });
  return at(node.place, [&] {
    if (context_.token != graph_.start())
      fail(ErrorKind::trace, "{} stores to an array, which a function in the notation may not", node.name);
    if (trace::form_of(result) == trace::Form::tuple || trace::form_of(result) == trace::Form::array) {
      fail(ErrorKind::type, "{} gives {} results, but the notation takes functions that give one", node.name,
           result.size());
    }
    return own == nullptr ? narrow_again(result, node.name, arguments) : result;
  });
}

Value Evaluator::cast_to_type(const Node& node) {
  const Value operand = value(node.children[0]);
  const bool rounds = !node.name.empty() && !is_integer(operand.dtype()) && operand.dtype() != bool_;
  const Value result =
      at(node.place, [&] { return cast(rounds ? trace::call(node.name, {&operand, 1}) : operand, node.type); });
  if (!exact_ || !is_float(operand.dtype()) || !is_integer(node.type)) return result;
  const Value infinity = std::numeric_limits<double>::infinity();
  const ir::CheckSite site{
      ErrorKind::bounds, [](std::int64_t sign) {
        return fmt::format("{} cannot be a subscript", sign == 0 ? "NaN" : sign > 0 ? "Inf" : "-Inf");
      }};
  return trace::wrap(require(trace::condition_of(abs(operand) < infinity),
                             trace::node_of(result, ir::type_of(node.type)), trace::node_of(operand, ir::Type::int64),
                             site, node.place));
}

// A local that a subscript depends on is also evaluated as part of one, so that it does not wrap there.
Value Evaluator::block(const Node& node) {
  for (const Node& item : node.children) {
    if (!item.is(Kind::definition)) break;
    const Value plain = value(item.children[0]);
    const bool again = !exact_ && analysis_.statement.local_in_subscript[item.id];
    locals_[item.id] = {plain, again ? exact_value(item.children[0], std::nullopt) : plain};
  }
  return value(node.children.back());
}

Value Evaluator::finalised(Value total, std::span<const Node> finalisers) {
  for (const Node& finaliser : finalisers) {
    const Setting blank(blank_, total);
    total = value(finaliser);
  }
  return total;
}

bool Evaluator::any_empty(const IndexIds& ids) const { return ir::volume(analysis_.extents(ids)) == 0; }

void Evaluator::bind_serial(std::size_t index, ir::Expr position) { serial_positions_[index] = position; }

Points Evaluator::enter_kernel(const IndexIds& ids) {
  positions_ = serial_positions_;
  perhaps_unreached_ = false;
  for (const auto& [id, position] : positions_)
    perhaps_unreached_ = perhaps_unreached_ || analysis_.range(id).extent == 0;
  return open_indices(ids, 0);
}

}  // namespace ricci::notation
