// From Values to IR nodes and back, and casts.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "frontend/trace/unsigned.hpp"
#include "ir/evaluate.hpp"

namespace ricci::trace {
namespace {

using detail::ValueData;
using ir::Expr;
using ir::Type;

Expr stored_node(const Value& value, bool second = false) {
  Context::current().require_alive(value);
  return static_cast<Expr>((second ? value.detail_data().second : value.detail_data().first).pointer);
}

[[noreturn]] void fail_conversion(const Value& value, const ValueType& type) {
  fail(ErrorKind::type, "a {} cannot become a {}", to_string(type_of(value)), to_string(type));
}

// These shape the code. Any other number is passed in, so that changing it compiles nothing.
bool is_structural(double number) {
  return number == 0 || std::fabs(number) == 1 || number == 2 || number == 0.5 || !std::isfinite(number);
}

Expr host_node(const Value& value, Type type) {
  Context& context = Context::current();
  const ValueData& data = value.detail_data();
  const bool fixed = context.mode != Mode::user || data.literal || is_structural(detail::host_real(data));
  const ir::Bits bits = host_bits(value, type);
  return fixed ? context.graph.constant(type, bits) : context.scalar(type, bits);
}

// A choice between weak numbers is made in the type that they meet, so that float32 code holds no doubles.
Expr cast_choices(ir::Graph& graph, Expr node, Type type, int depth = 6) {
  if (node->type == type || depth == 0 || (node->op != ir::Op::where && node->op != ir::Op::if_)) {
    return graph.cast(node, type);
  }
  const Expr a = cast_choices(graph, node->operands[1], type, depth - 1);
  const Expr b = cast_choices(graph, node->operands[2], type, depth - 1);
  return node->op == ir::Op::where ? graph.where(node->operands[0], a, b) : graph.if_(node->operands[0], a, b);
}

Value take(const ValueType& type, ir::ExprSpan& nodes) {
  if (type.is_number()) {
    const std::size_t count = node_count(type);
    if (nodes.size() < count) internal_error("too few nodes for a Value's type");
    const Value number = make_number(type, nodes[0], count == 2 ? nodes[1] : nullptr);
    nodes = nodes.subspan(count);
    return number;
  }
  std::vector<Value> taken;
  taken.reserve(type.parts.size());
  for (const ValueType& part : type.parts) taken.push_back(take(part, nodes));
  return make_compound(type.form, taken, type.names);
}

Value complex_part(const Value& z, bool imaginary) {
  const ValueData& data = z.detail_data();
  if (data.form == Form::dual) return map_parts(z, [&](const Value& part) { return complex_part(part, imaginary); });
  if (!is_number(z)) fail(ErrorKind::type, "a {} has no real and imaginary parts", to_string(type_of(z)));
  if (!is_complex(data.dtype)) return !imaginary ? z : z.is_weak() ? Value(0) : convert(0, type_of(z));
  if (data.form == Form::node)
    return make_number(number_type(real_dtype(data.dtype), data.weak), stored_node(z, imaginary));
  const Value part = imaginary ? data.second.real : data.first.real;
  return data.literal ? detail::literal(part) : part;
}

}  // namespace

Value host_number(ir::Bits bits, Type type, bool literal) {
  const Value number = ir::is_float(type)      ? Value(ir::to_double(bits, type))
                       : type == Type::boolean ? Value(bits != 0)
                       : ir::is_signed(type)   ? Value(static_cast<std::int64_t>(bits))
                                               : Value(bits);
  return literal ? detail::literal(number) : number;
}

void require_fit(const Value& value, DType type) {
  const ValueData& data = value.detail_data();
  if (data.form != Form::integer || !is_integer(type)) return;
  const bool huge = data.dtype == uint64;
  const Int128 number = huge ? Int128{static_cast<std::uint64_t>(data.first.integer)} : Int128{data.first.integer};
  const ir::Range room = ir::full_range(ir::type_of(type));
  if (number < room.low || number > room.high) {
    fail(ErrorKind::type, "the number {} does not fit in {}; cast the array's values to a wider type first",
         huge ? std::to_string(static_cast<std::uint64_t>(number)) : std::to_string(data.first.integer),
         to_string(type));
  }
}

Value make_number(const ValueType& type, Expr first, Expr second) {
  Context& context = Context::current();
  context.just_decided = false;
  if (ir::is_float(first->type) && context.replay != nullptr) context.sees_floats = true;
  if (context.replay != nullptr && first->id > context.first_node + max_nodes) {
    fail(ErrorKind::limit,
         "a traced function has made {} nodes; the limit is {}. A native loop is written out in full: use ri::for_loop "
         "or ri::while_loop",
         first->id - context.first_node, max_nodes);
  }
  if (ir::is_half(first->type)) first = context.graph.cast(first, Type::float32);
  return Value(ValueData{.first{.pointer = first},
                         .second{.pointer = second},
                         .form = type.form,
                         .dtype = type.dtype,
                         .weak = type.weak,
                         .promoted = type.weak || second != nullptr ? type.promoted : Promoted::no,
                         .scope = context.scope});
}

Value wrap(Expr node, bool weak) { return make_number(number_type(ir::dtype_of(node->type), weak), node); }

Value wrap(const ValueType& type, ir::ExprSpan nodes) { return take(type, nodes); }

ir::Bits host_bits(const Value& value, Type type) {
  const ValueData& data = value.detail_data();
  if (data.form == Form::integer)
    return ir::convert(static_cast<ir::Bits>(data.first.integer), ir::type_of(data.dtype), type);
  if (data.bound != 0 && ir::is_integer(type)) return ir::from_double(data.bound * HUGE_VAL, type);
  const bool single = data.form != Form::real && ir::is_float(type) && type != Type::float64;
  return ir::from_double(single ? data.second.real : data.first.real, type);
}

Value lane(const Value& value, bool single) {
  const ValueData& data = value.detail_data();
  if (data.form == Form::twin) return wrap(stored_node(value, single), true);
  return data.form == Form::by_precision ? detail::literal(detail::host_real(data, single)) : value;
}

Value from_lanes(const Value& as_double, const Value& as_float) {
  if (as_double.dtype() != float64) return as_double;
  if (is_host(as_double) && is_host(as_float)) {
    return detail::literal(Value(detail::host_floats(Form::by_precision, detail::host_real(as_double.detail_data()),
                                                     detail::host_real(as_float.detail_data()))));
  }
  return make_number({.form = Form::twin, .weak = true}, node_of(as_double, Type::float64),
                     node_of(as_float, Type::float64));
}

Expr node_of(const Value& value, Type type) {
  if (!is_real(value)) fail_conversion(value, number_type(ir::dtype_of(type)));
  if (is_host(value)) return host_node(value, type);
  ir::Graph& graph = Context::current().graph;
  if (is_promoted(value) && (!ir::is_integer(type) || static_cast<std::size_t>(size_of(type)) > size_of(value.dtype())))
    return graph.cast(stored_node(require_unwrapped(value)), type);
  const Expr node = stored_node(value, form_of(value) == Form::twin && ir::is_float(type) && type != Type::float64);
  return value.is_weak() ? cast_choices(graph, node, type) : graph.cast(node, type);
}

Expr node_as(const Value& value, const ValueType& type) {
  require_fit(value, type.dtype);
  const bool is_weak_integer = value.is_weak() && form_of(value) == Form::node && value.dtype() == int64;
  return is_weak_integer ? narrowed_node(value, node_type(type.dtype)) : node_of(value, node_type(type.dtype));
}

Expr condition_of(const Value& value) { return node_of(value.dtype() == bool_ ? value : value != 0, Type::boolean); }

void flatten(const Value& value, const ValueType& type, ir::Exprs& out) {
  if (type.form == Form::twin) {
    for (const bool single : {false, true}) out.push_back(node_of(lane(value, single), Type::float64));
  } else if (is_complex(type.dtype)) {
    if (!is_number(value)) fail_conversion(value, type);
    for (const Value& part : {value.real(), value.imag()}) out.push_back(node_of(part, node_type(type.dtype)));
  } else if (type.is_number()) {
    out.push_back(node_as(value, type));
    if (node_count(type) == 2)
      out.push_back(is_host(value) ? Context::current().graph.cast(out.back(), Type::int64) : unwrapped_node(value));
  } else if (form_of(value) <= Form::dual && dual_depth(value) < dual_depth(type)) {
    flatten(value, type.parts[0], out);
    flatten(0, type.parts[1], out);
  } else {
    const Arguments given = parts(value);
    if (is_number(value) || given.size() != type.parts.size()) fail_conversion(value, type);
    for (std::size_t k = 0; k < given.size(); ++k) flatten(given[k], type.parts[k], out);
  }
}

ir::Exprs flatten(const Value& value, const ValueType& type) {
  ir::Exprs nodes;
  flatten(value, type, nodes);
  return nodes;
}

ir::Exprs flatten(const Value& value) { return flatten(value, type_of(value)); }

Value convert(const Value& value, const ValueType& type) { return wrap(type, flatten(value, type)); }

Value primitive(ir::Prim prim, const ValueType& type, Arguments operands) {
  const std::size_t count = operands.size();
  if (type.form == Form::twin) {
    const auto in_lane = [&](bool single) {
      std::array<Value, 3> plain;
      for (std::size_t k = 0; k < count; ++k) plain[k] = lane(operands[k], single);
      return primitive(prim, number_type(float64, true), Arguments(plain).first(count));
    };
    return from_lanes(in_lane(false), in_lane(true));
  }
  if (type.weak && std::all_of(operands.begin(), operands.end(), is_host)) {
    const Type computed = ir::type_of(type.dtype);
    std::array<ir::Bits, 3> bits{};
    bool literal = true;
    for (std::size_t k = 0; k < count; ++k) {
      bits[k] = host_bits(operands[k], computed);
      literal = literal && operands[k].detail_data().literal;
    }
    const Type result = ir::is_comparison(prim) ? Type::boolean : computed;
    return host_number(ir::evaluate(prim, computed, bits[0], bits[1], bits[2]), result, literal);
  }
  std::array<Expr, 3> nodes{};
  for (std::size_t k = 0; k < count; ++k) nodes[k] = node_as(operands[k], type);
  const Expr result = Context::current().graph.prim(prim, ir::ExprSpan(nodes).first(count));
  ValueType given = number_type(ir::is_comparison(prim) ? bool_ : type.dtype, type.weak);
  const auto must_fit = [](const Value& one) { return one.detail_data().promoted == Promoted::from_index; };
  if (given.dtype == int64 && std::ranges::any_of(operands, must_fit)) given.promoted = Promoted::from_index;
  return make_number(given, result);
}

}  // namespace ricci::trace

namespace ricci {

Value Value::real() const { return trace::complex_part(*this, false); }
Value Value::imag() const { return trace::complex_part(*this, true); }
Value real(const Value& z) { return z.real(); }
Value imag(const Value& z) { return z.imag(); }

Value conj(const Value& z) {
  if (detail::is_dual(z)) return trace::map_parts(z, [](const Value& part) { return conj(part); });
  return trace::is_real(z) ? z : detail::make_complex(z.real(), -z.imag());
}

Value detail::make_complex(const Value& real, const Value& imag) {
  if (const int depth = std::max(trace::dual_depth(real), trace::dual_depth(imag)); depth > 0) {
    const auto part = [&](const Value& whole, int k) {
      return trace::dual_depth(whole) == depth ? whole[k] : k == 0 ? whole : 0;
    };
    return make_dual(make_complex(part(real, 0), part(imag, 0)), make_complex(part(real, 1), part(imag, 1)));
  }
  if (trace::is_real(real) && trace::is_real(imag) && trace::is_host(real) && trace::is_host(imag)) {
    ValueData data = host_floats(Form::complex, host_real(real.detail_data()), host_real(imag.detail_data()));
    data.literal = real.detail_data().literal && imag.detail_data().literal;
    return Value(data);
  }
  const trace::ValueType parts = trace::promote(trace::type_of(real), trace::type_of(imag));
  const trace::ValueType type = trace::promote(parts, trace::number_type(complex128, true));
  const ir::Type half = trace::node_type(type.dtype);
  return trace::make_number(type, trace::node_of(real, half), trace::node_of(imag, half));
}

Value cast(const Value& value, DType type) {
  if (detail::is_dual(value)) {
    return trace::is_integral(type) ? cast(value[0], type)
                                    : trace::map_parts(value, [&](const Value& part) { return cast(part, type); });
  }
  if (type == DType::record || !trace::is_number(value)) trace::fail_conversion(value, trace::number_type(type));
  if (is_complex(type)) return trace::convert(value, trace::number_type(type));
  if (is_float(type) && value.detail_data().may_be_unsigned)
    return cast(trace::as_signed(trace::require_clear_sign(value)), type);
  const Value source = size_of(type) < 4 ? value : trace::require_unwrapped_counts(value);
  Value result =
      trace::wrap(type == bool_ ? trace::condition_of(source) : trace::node_of(source.real(), ir::type_of(type)));
  trace::note_possible_types(result);
  return result;
}

Value bit_cast(const Value& value, DType type) {
  if (!trace::is_real(value) || value.dtype() == bool_ || !(is_integer(type) || is_float(type)) ||
      size_of(type) != size_of(value.dtype())) {
    fail(ErrorKind::type, "bit_cast needs two integer or float types of one size, not {} and {}",
         to_string(trace::type_of(value)), to_string(type));
  }
  return trace::wrap(
      trace::Context::current().graph.bitcast(trace::node_of(value, ir::type_of(value.dtype())), ir::type_of(type)));
}

const detail::ValueData& detail::require_host_number(const Value& value) {
  if (!trace::is_host(value) || !trace::is_real(value)) {
    fail(ErrorKind::type, "a {} that is known only on the device cannot become a C++ number; declare it as ri::Value",
         to_string(trace::type_of(value)));
  }
  return value.detail_data();
}

}  // namespace ricci
