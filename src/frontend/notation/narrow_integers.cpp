// Where narrow integers meet weak ones, and where they are computed in 64 bits, nothing wraps by surprise.
#include <algorithm>

#include "frontend/notation/evaluator.hpp"
#include "frontend/trace/library.hpp"
#include "ir/linear.hpp"

namespace ricci::notation {
namespace {

bool is_weak_integer(const Value& value) {
  return trace::is_number(value) && value.is_weak() && is_integer(value.dtype());
}

bool depends_on_index(ir::Expr integer) { return integer->contains(ir::Op::index) || integer->contains(ir::Op::step); }

// Any other expression's range may be wider than the values that it takes.
bool has_exact_range(ir::Expr integer) {
  return std::ranges::all_of(ir::linear_form(integer).terms, [](const ir::Linear::Term& term) {
    return term.atom->op == ir::Op::index || term.atom->op == ir::Op::step;
  });
}

template <class Number>
std::string misfit(Number number, DType type, bool is_index = true) {
  return fmt::format("{}{} does not fit in {}; cast the array's values to a wider type first", number,
                     is_index ? ", which comes from an index," : "", to_string(type));
}

}  // namespace

Value Evaluator::fitted(const Value& operand, const trace::ValueType& type, Place place) const {
  if (!type.is_number() || type.weak || !is_integer(type.dtype) || !is_weak_integer(operand)) return operand;
  if (trace::is_host(operand)) {
    at(place, [&] { return trace::convert(operand, type); });
    return operand;
  }
  const ir::Expr node = trace::node_of(operand, ir::type_of(operand.dtype()));
  const bool widened = trace::node_type(type.dtype) != ir::type_of(type.dtype);
  if (widened && depends_on_index(node))
    return is_unsigned_integer(type.dtype) && node->range.low < 0 ? cast(operand, int64) : operand;
  return trace::wrap(fitted_node(node, type.dtype, place, perhaps_unreached_), true);
}

ir::Expr Evaluator::fitted_node(ir::Expr integer, DType type, Place place, bool conditional) const {
  const ir::Range room = ir::full_range(ir::type_of(type));
  if (integer->range.within(room.low, room.high)) return integer;
  const bool is_index = depends_on_index(integer);
  if (!is_index && !analysis_.symbols.loads_integers()) {
    if (std::optional<HostInteger> host = HostInteger::of(integer, type, analysis_.statement.excerpt, place)) {
      analysis_.symbols.require_fit(std::move(*host));
      return integer;
    }
  }
  if (integer->op == ir::Op::where || integer->op == ir::Op::if_) {
    const auto is_leaf = [](ir::Expr arm) { return arm->operands.empty(); };
    if (std::ranges::all_of(integer->operands.subspan(1), is_leaf)) {
      return graph_.if_(integer->operands[0], fitted_node(integer->operands[1], type, place, true),
                        fitted_node(integer->operands[2], type, place, true));
    }
  }
  if (!conditional && has_exact_range(integer)) {
    analysis_.fail(ErrorKind::type, {place}, "{}",
                   misfit(integer->range.low < room.low ? integer->range.low : integer->range.high, type));
  }
  const ir::Range own = ir::full_range(integer->type);
  const auto bound = [&](Int128 number) {
    return graph_.constant(integer->type, static_cast<ir::Bits>(std::clamp(number, own.low, own.high)));
  };
  const ir::Expr fits = graph_.both(graph_.le(bound(room.low), integer), graph_.le(integer, bound(room.high)));
  const ir::CheckSite site{ErrorKind::type, [=](std::int64_t culprit) { return misfit(culprit, type, is_index); }};
  return require(fits, integer, graph_.cast(integer, ir::Type::int64), site, place);
}

void Evaluator::fit_arguments(std::span<Value> arguments, const Node& call) const {
  trace::ValueType met = trace::number_type(bool_, true);
  for (const Value& argument : arguments) {
    if (trace::is_number(argument) && !argument.is_weak())
      met = at(call.place, [&] { return trace::promote(met, trace::type_of(argument)); });
  }
  for (std::size_t k = 0; k < arguments.size(); ++k) arguments[k] = fitted(arguments[k], met, call.children[k].place);
}

// A function's body cannot see an index's range. So it is tried on indices that are int64: if its type stays, that is
// the exact answer, and if not, the index gave its value to a narrow integer and must fit.
Value Evaluator::apply_without_wrapping(const Function& function, std::span<Value> arguments, const Node& call) const {
  const auto apply = [&](std::span<const Value> given) {
    return at(call.place, [&] { return function.apply(given); });
  };
  const auto outgrows = [&](const Value& index) {
    if (!is_weak_integer(index) || trace::is_host(index)) return false;
    const ir::Expr node = trace::node_of(index, ir::type_of(index.dtype()));
    return depends_on_index(node) && std::ranges::any_of(arguments, [&](const Value& other) {
             if (!trace::is_number(other) || other.is_weak() || !is_integer(other.dtype())) return false;
             const ir::Range room = ir::full_range(trace::node_type(other.dtype()));
             return size_of(trace::node_type(other.dtype())) < 8 && !node->range.within(room.low, room.high);
           });
  };
  const Value result = apply(arguments);
  if (!trace::is_number(result) || std::ranges::none_of(arguments, outgrows)) return result;
  std::vector<Value> wide;
  for (const Value& argument : arguments) wide.push_back(outgrows(argument) ? cast(argument, int64) : argument);
  const Value exact = apply(wide);
  if (result.is_weak() || exact.dtype() == result.dtype()) return result.is_weak() ? result : exact;
  if (!is_integer(result.dtype())) return cast(exact, result.dtype());
  for (std::size_t k = 0; k < arguments.size(); ++k)
    arguments[k] = fitted(arguments[k], trace::type_of(result), call.children[k].place);
  return apply(arguments);
}

Value Evaluator::signed_if_widened(const Value& value) const {
  const bool widened = context_.widen_integers && is_unsigned_integer(value.dtype()) && value.dtype() != uint64;
  return widened ? cast(value, int64) : value;
}

Value Evaluator::narrow_again(const Value& result, std::string_view function, std::span<const Value> arguments) const {
  if (!context_.widen_integers || result.dtype() != uint64) return result;
  DType widest = uint8;
  for (const Value& argument : arguments) {
    if (is_unsigned_integer(argument.dtype())) widest = std::max(widest, argument.dtype());
  }
  const std::span<const trace::Row> rows = trace::library_rows();
  const bool is_librarys = std::ranges::find(rows, function, &trace::Row::name) != rows.end();
  return is_librarys ? trace::convert(result, trace::number_type(widest)) : result;
}

}  // namespace ricci::notation
