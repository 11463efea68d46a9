#include "frontend/trace/reduction.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/promotion.hpp"
#include "ir/stabilised.hpp"
#include "ir/variance.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Prim;
using Kind = Reducer::Kind;

/// A Binder at a given level.
struct BinderAt {
  explicit BinderAt(unsigned level) : below(Context::current().level, level - 1) {}
  Setting<unsigned> below;
  Binder binder;
};

void require(bool fits, std::string_view reducers, std::string_view needed, const ValueType& type) {
  if (!fits) fail(ErrorKind::type, "{} needs {}, not {}", reducers, needed, to_string(type));
}

bool is_real_type(const ValueType& type) { return type.is_number() && !is_complex(type.dtype); }

// (m, s) stands for m + log(s), with m the greatest term, so no exponential overflows.
// For complex terms m is the greatest real part, and s has two parts.
ir::Monoid logsumexp_monoid(DType dtype, unsigned level) {
  ir::Graph& graph = Context::current().graph;
  const ir::Type type = node_type(dtype);
  const auto exponential = [&](Expr gap) { return node_of(detail::call_library("exp", {wrap(gap)}), type); };
  if (!is_complex(dtype)) return ir::stabilised_monoid(graph, ir::Reducer::logsumexp, type, 1, level, exponential);
  ir::Monoid monoid = ir::stabilised_monoid(graph, ir::Reducer::custom, type, 2, level, exponential);
  monoid.traits.stabilised = false;  // schedules expect a term's own weight to be real
  return monoid;
}

bool is_monoid_primitive(std::optional<Prim> prim) {
  constexpr Prim monoids[] = {Prim::add, Prim::mul, Prim::min, Prim::max, Prim::bit_and, Prim::bit_or, Prim::bit_xor};
  return prim && std::find(std::begin(monoids), std::end(monoids), *prim) != std::end(monoids);
}

/// The same operation as primitive monoids, if every part combines by one.
std::optional<ir::Monoid> as_primitives(ir::Graph& graph, const ir::Monoid& traced) {
  std::optional<ir::Monoid> whole;
  for (std::size_t k = 0; k < traced.size(); ++k) {
    if (!is_monoid_primitive(traced.primitive(k))) return std::nullopt;
    const ir::Monoid part =
        ir::primitive_monoid(graph, *traced.primitive(k), traced.identity->parts.subspan(k, 1), traced.level);
    whole = whole ? ir::product_monoid(graph, *whole, part, traced.level) : part;
  }
  return whole;
}

/// Adds a part that says whether a state holds a term, so that the operation never sees a made-up one.
ir::Monoid with_presence(ir::Graph& graph, const ir::Monoid& bare) {
  Exprs identity = graph.parts(bare.identity);
  identity.push_back(graph.boolean(false));
  const Expr empty = graph.tuple(identity);
  Exprs left = graph.parameters(bare.level, empty->parts),
        right = graph.parameters(bare.level, empty->parts, identity.size());
  const Expr has_left = left.back(), has_right = right.back();
  left.pop_back();
  right.pop_back();
  const Expr both = graph.tuple(ir::combine(graph, bare, left, right));
  for (std::size_t k = 0; k < left.size(); ++k) left[k] = graph.where(has_left, left[k], right[k]);
  Exprs combined = graph.parts(graph.if_(graph.both(has_left, has_right), both, graph.tuple(left)));
  combined.push_back(graph.either(has_left, has_right));
  return {bare.traits, bare.level, empty, graph.tuple(combined), graph.tuple(combined)};
}

}  // namespace

Reduction::Reduction(const Reducer& reducer, const ValueType& term, unsigned level)
    : kind_(reducer.kind), term_type_(strengthen(term)) {
  ir::Graph& graph = Context::current().graph;
  const auto use = [&](Prim prim) { monoid_ = ir::primitive_monoid(graph, prim, node_types(term_type_), level); };
  switch (kind_) {
    case Kind::sum:
    case Kind::mean:
      term_type_ = kind_ == Kind::mean ? as_floating(term_type_) : as_arithmetic(term_type_);
      use(Prim::add);
      break;
    case Kind::variance:
    case Kind::deviation: {
      require(term.is_number(), "var or std", "numbers", term);
      term_type_ = as_floating(term_type_);
      const std::vector<ir::Type> components = node_types(term_type_);
      monoid_ = ir::variance_monoid(graph, components.front(), components.size(), level);
      break;
    }
    case Kind::product:
      term_type_ = as_arithmetic(term_type_);
      trace_custom({Kind::custom, [](Arguments pair) { return pair[0] * pair[1]; }, [] { return Value(1); }}, level);
      monoid_.traits.commutative = true;
      if (term_type_.is_number()) monoid_.traits.reducer = ir::Reducer::product;
      break;
    case Kind::min:
    case Kind::max:
      require(is_real_type(innermost_type(term)), "min or max", "real numbers", term);
      if (term.is_number()) {
        use(kind_ == Kind::min ? Prim::min : Prim::max);
      } else {
        const auto op = kind_ == Kind::min ? detail::Operator::min : detail::Operator::max;
        trace_custom({Kind::custom, [op](Arguments pair) { return detail::apply(op, pair[0], pair[1]); }}, level);
      }
      has_identity_ = false;
      break;
    case Kind::any:
    case Kind::all: term_type_ = number_type(bool_); [[fallthrough]];
    case Kind::bit_and:
    case Kind::bit_or:
      require(is_integral(term_type_.dtype), "a reduction by & or |", "bools or integers", term);
      use(kind_ == Kind::all || kind_ == Kind::bit_and ? Prim::bit_and : Prim::bit_or);
      break;
    case Kind::logsumexp:
      require(term.is_number(), "logsumexp", "real or complex numbers", term);
      term_type_ = as_floating(term_type_);
      monoid_ = logsumexp_monoid(term_type_.dtype, level);
      break;
    case Kind::argmin:
    case Kind::argmax:
      require(is_real_type(term), "argmin or argmax", "real numbers", term);
      monoid_ =
          ir::position_monoid(graph, kind_ == Kind::argmin ? ir::Reducer::argmin : ir::Reducer::argmax,
                              term.dtype == bool_ ? ir::Type::uint8 : node_type(term.dtype), ir::Type::int64, level);
      has_identity_ = false;
      break;
    case Kind::custom: trace_custom(reducer, level); break;
  }
}

void Reduction::trace_custom(const Reducer& reducer, unsigned level) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  const BinderAt binder(level);
  const Setting fusing(context.mode, context.mode == Mode::library ? Mode::notation : context.mode);
  has_identity_ = static_cast<bool>(reducer.identity);
  const Value identity = has_identity_ ? reducer.identity() : Value();
  if (has_identity_) term_type_ = strengthen(promote(term_type_, type_of(identity)));

  const Expr token = context.token;
  Exprs combined;
  for (int round = 0; combined.empty(); ++round) {
    const std::vector<ir::Type> types = node_types(term_type_);
    require(!types.empty() && round < 32, "a reducer", "a state of numbers whose type its operation keeps", term_type_);
    const Value pair[] = {wrap(term_type_, graph.parameters(level, types)),
                          wrap(term_type_, graph.parameters(level, types, types.size()))};
    const Value result = replay_on(reducer.operation, pair);
    if (context.token != token) fail(ErrorKind::trace, "a reducer must not store");
    const ValueType grown = strengthen(promote(term_type_, type_of(result)));
    if (grown == std::exchange(term_type_, grown)) combined = flatten(result, term_type_);
  }

  Exprs empty;
  if (has_identity_) {
    const Setting as_constants(context.mode, Mode::notation);
    empty = flatten(identity, term_type_);
  } else {
    for (const Expr part : combined) empty.push_back(graph.integer(0, part->type));
  }
  const bool exact = std::none_of(combined.begin(), combined.end(), [](Expr part) { return ir::is_float(part->type); });
  monoid_ = {
      {ir::Reducer::custom, false, exact}, level, graph.tuple(empty), graph.tuple(combined), graph.tuple(combined)};
  if (const std::optional<ir::Monoid> primitives = as_primitives(graph, monoid_)) {
    // The given identity may hold only for the user's data, as 0 does for the greatest of magnitudes.
    if (!has_identity_ || primitives->identity == monoid_.identity) {
      monoid_ = *primitives;
    } else {
      monoid_.traits = {ir::Reducer::custom, true, primitives->traits.exact};
    }
  } else if (reducer.as_call && term_type_.is_number()) {
    trace_custom({Kind::custom, reducer.as_call, reducer.identity}, level);
  } else if (!has_identity_) {
    monoid_ = with_presence(graph, monoid_);
    flagged_ = true;
  }
}

Exprs Reduction::lift(const Value& term, Expr position) const {
  ir::Graph& graph = Context::current().graph;
  if (kind_ == Kind::any || kind_ == Kind::all) return {condition_of(term)};
  if (kind_ == Kind::logsumexp && is_complex(term_type_.dtype)) {
    const Value z = convert(term, term_type_);
    return {flatten(z.real()).front(), flatten(detail::call_library("cos", {z.imag()})).front(),
            flatten(detail::call_library("sin", {z.imag()})).front()};
  }
  const bool compares = kind_ == Kind::min || kind_ == Kind::max || kind_ == Kind::argmin || kind_ == Kind::argmax;
  Exprs state = flatten(compares ? require_unwrapped(term) : term, term_type_);
  for (std::size_t k = 0; k < state.size(); ++k) state[k] = graph.cast(state[k], monoid_.identity->parts[k]);
  if (kind_ == Kind::argmin || kind_ == Kind::argmax) state.push_back(position);
  if (kind_ == Kind::logsumexp) state.push_back(graph.real(0, state.front()->type));
  if (monoid_.traits.reducer == ir::Reducer::variance) return ir::variance_state(graph, state);
  if (flagged_) state.push_back(graph.boolean(true));
  return state;
}

Exprs Reduction::identity() const { return Context::current().graph.parts(monoid_.identity); }

Exprs Reduction::append(ir::ExprSpan left, ir::ExprSpan right) const {
  return ir::append(Context::current().graph, monoid_, left, right);
}

Value Reduction::finish(ir::ExprSpan state, Expr count) const {
  if (kind_ == Kind::argmin || kind_ == Kind::argmax) return wrap(state[1]);
  if (monoid_.traits.reducer == ir::Reducer::variance) {
    const Value variance =
        make_number(number_type(real_dtype(term_type_.dtype)), ir::variance_of(Context::current().graph, state));
    return kind_ == Kind::variance ? variance : detail::call_library("sqrt", {variance});
  }
  if (kind_ == Kind::logsumexp && is_complex(term_type_.dtype))
    return wrap(state[0]) + detail::call_library("log", {wrap(term_type_, state.subspan(1))});
  const Value total = wrap(term_type_, state);
  if (kind_ == Kind::logsumexp) {
    // A state with no terms is -Inf already, and log1p(-1) would put NaN in second derivatives.
    const Value sum = wrap(term_type_, state.subspan(1));
    const bool has_terms = count != nullptr && count->range.low > 0;
    return total + detail::call_library("log1p", {has_terms ? sum : where(sum == -1, 0, sum)});
  }
  if (kind_ != Kind::mean) return total;
  ir::Graph& graph = Context::current().graph;
  Exprs means(state.begin(), state.end());
  for (Expr& part : means) part = graph.prim(Prim::div, {part, graph.cast(count, part->type)});
  return wrap(term_type_, means);
}

Value Reduction::winner(ir::ExprSpan state) const {
  return make_number(term_type_, Context::current().graph.cast(state[0], node_type(term_type_.dtype)));
}

}  // namespace ricci::trace
