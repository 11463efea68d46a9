#include "frontend/trace/quotients.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/fail.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::trace {
namespace {

using ir::Expr;
using NodeSet = std::unordered_set<Expr>;

/// Null for a host number.
Expr traced_node(const Value& number) {
  return form_of(number) == Form::node ? static_cast<Expr>(number.detail_data().first.pointer) : nullptr;
}

Digest operands_digest(const Value& a, const Value& b) {
  Digest digest;
  for (const Value* number : {&a, &b})
    is_host(*number) ? digest.mix(number->detail_data().first.integer) : digest.mix(traced_node(*number)->digest);
  return digest;
}

/// Adds `root` and what it is computed from, as far as `follows` allows. A load's subscripts are no part of its value.
template <class Follows>
void add_sources(Expr root, NodeSet& sources, Follows follows) {
  for (ir::Exprs pending{root}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    if (!follows(node) || !sources.insert(node).second || node->op == ir::Op::load) continue;
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
}

void add_integer_sources(Expr root, NodeSet& sources) {
  add_sources(root, sources, [](Expr node) { return ir::is_integer(node->type) || node->type == ir::Type::tuple; });
}

/// As `v > 0 ? T(1) : T(-1)` does, which an earlier function of a pipeline may have given.
bool depends_on_floats(const Value& number) {
  if (is_host(number)) return false;
  NodeSet sources;
  add_sources(traced_node(number), sources, [](Expr) { return true; });
  return std::any_of(sources.begin(), sources.end(), [](Expr node) { return ir::is_float(node->type); });
}

Context* cpp_context() {
  Context* const context = Context::active();
  return context != nullptr && context->runs_cpp() ? context : nullptr;
}

constexpr std::string_view overflow_message =
    "integers overflow int64, and may have been meant as floats: T(1) and T(i) stay integers when T is ri::Value. "
    "Trace "
    "with C++'s own rules, as in ri::map<double>(f); or start from T(1.0), or from ri::cast<std::int64_t>(1) to wrap";

/// For each node of a Value of this type, whether it is a weak integer.
void add_weak_integers(const ValueType& type, std::vector<bool>& weak) {
  if (type.is_number()) weak.insert(weak.end(), node_count(type), type.weak && type.dtype == int64);
  for (const ValueType& part : type.parts) add_weak_integers(part, weak);
}

}  // namespace

void require_no_overflow(detail::Operator op, const Value& a, const Value& b) {
  const detail::ValueData &x = a.detail_data(), &y = b.detail_data();
  const bool are_longs = x.promoted == detail::Promoted::to_long && y.promoted == detail::Promoted::to_long;
  if (x.dtype != int64 || y.dtype != int64 || are_longs) return;
  const Int128 exact = detail::host_result<Int128>(op, x.first.integer, y.first.integer);
  if (exact == static_cast<std::int64_t>(exact)) return;
  if (const Context* const context = cpp_context(); context != nullptr && context->sees_floats)
    throw Error(ErrorKind::type, overflow_message);
}

void check_products_in_state(const ValueType& type, ir::ExprSpan parameters, std::span<Expr> next) {
  Context* const context = cpp_context();
  if (context == nullptr || !context->sees_floats) return;
  ir::Graph& graph = context->graph;
  std::vector<bool> weak;
  add_weak_integers(type, weak);
  for (std::size_t k = 0; k < weak.size(); ++k) {
    if (!weak[k] || !next[k]->is(ir::Prim::mul) || std::ranges::count(next[k]->operands, parameters[k]) == 0) continue;
    const auto factor = [&](std::size_t which) { return graph.cast(next[k]->operands[which], ir::Type::float64); };
    const Expr size = graph.prim(ir::Prim::abs, {graph.mul(factor(0), factor(1))});
    const std::size_t site = context->check(Digest().mix(overflow_message), [] {
      return ir::CheckSite{ErrorKind::arithmetic, [](std::int64_t) { return std::string(overflow_message); }};
    });
    const Expr zero = graph.integer(0);
    next[k] = graph.check(graph.lt(size, graph.real(0x1p63, ir::Type::float64)), next[k], zero, zero, site);
  }
}

void note_input(const Value& value, int count) {
  Context* const context = cpp_context();
  if (context == nullptr || value.is_weak()) return;
  if (is_number(value)) (is_integral(value.dtype()) ? context->divisions.integers : context->divisions.floats) += count;
  for (const Value& part : parts(value)) note_input(part, count);
}

Value host_quotient(const Value& a, const Value& b) {
  if (Context* const context = cpp_context()) {
    Divisions& noted = context->divisions;
    if (noted.integers > 0 && noted.floats == 0 && b != 0 && rem(a, b) == 0) return div(a, b);
    noted.has_fraction = true;
  }
  return apply_to_reals(detail::Operator::divide, a, b);
}

void note_quotient(const Value& quotient, const Value& a, const Value& b) {
  Context* const context = cpp_context();
  const auto is_unit = [](const Value& one) {
    return is_host(one) && (one.detail_data().first.integer == 1 || one.detail_data().first.integer == -1);
  };
  if (context == nullptr || is_unit(b)) return;
  const auto is_untyped = [](const Value& one) { return one.is_weak() || one.dtype() == bool_; };
  bool near_floats = context->sees_floats;
  if (is_untyped(a) && is_untyped(b)) {
    near_floats = near_floats || depends_on_floats(a) || depends_on_floats(b);
  } else if (!near_floats) {
    return;
  } else if (context->generic.is_generic && context->generic.may_be_float) {
    if (a.detail_data().bare && b.detail_data().bare) return;
  } else if (!is_unit(a) && !(is_host(b) && !b.detail_data().bare)) {
    // With no `T` in sight, only `Value(k) / Value(4)` and `1 / k` show what was meant. Any other quotient of an
    // integer with a type of its own is in doubt only if it meets a float, and one of `ri::cast<int>(v)` never is.
    if (!is_host(a) && !a.is_weak() && traced_node(a)->op == ir::Op::cast) return;
    near_floats = false;
  }
  context->divisions.quotients.push_back({traced_node(quotient), operands_digest(a, b), near_floats});
}

void note_remainder(const Value& a, const Value& b) {
  if (Context* const context = cpp_context()) context->divisions.remainders.push_back(operands_digest(a, b));
}

void note_integer_use(const Value& number) {
  const Expr node = traced_node(number);
  if (node == nullptr || node->op == ir::Op::index) return;
  if (Context* const context = cpp_context()) context->divisions.integer_uses.push_back(node);
}

void note_meeting(const Value& a, const Value& b) {
  if (is_integral(a.dtype()) == is_integral(b.dtype())) return;
  const Value &whole = is_integral(a.dtype()) ? a : b, &real = is_integral(a.dtype()) ? b : a;
  if (form_of(whole) != Form::node || !is_integer(whole.dtype()) || real.is_weak()) return;
  Context* const context = cpp_context();
  if (context != nullptr && !context->divisions.quotients.empty())
    context->divisions.float_uses.push_back(traced_node(whole));
}

void note_loop_state(ir::ExprSpan parameters, ir::ExprSpan next) {
  Context* const context = cpp_context();
  if (context == nullptr || context->divisions.quotients.empty()) return;
  for (std::size_t k = 0; k < parameters.size(); ++k) context->divisions.states.emplace_back(parameters[k], next[k]);
}

void require_clear_quotients(Context& context) {
  Divisions& noted = context.divisions;
  if (noted.has_fraction && noted.integers > 0 && noted.floats <= 0) {
    fail(
        ErrorKind::type,
        "a quotient such as T(1) / 2 is a fraction when T is ri::Value, but this function works on integers, for which "
        "the host would truncate it. Trace with C++'s own rules, as in ri::map<int>(f); or write ri::div(a, b) to "
        "truncate, or T(1.0) / 2 for the fraction");
  }
  if (!noted.quotients.empty()) {
    NodeSet as_integers, as_floats;
    for (const Expr use : noted.integer_uses) add_integer_sources(use, as_integers);
    for (const Expr use : noted.float_uses) add_integer_sources(use, as_floats);
    for (std::size_t known = 0; known != as_integers.size();) {
      known = as_integers.size();
      for (const auto& [parameter, next] : noted.states) {
        if (as_integers.contains(parameter)) add_integer_sources(next, as_integers);
      }
    }
    for (const Divisions::Quotient& quotient : noted.quotients) {
      const bool has_remainder = std::ranges::find(noted.remainders, quotient.operands) != noted.remainders.end();
      const bool in_doubt = as_floats.contains(quotient.node) || (quotient.near_floats && !has_remainder);
      if (in_doubt && !as_integers.contains(quotient.node)) {
        fail(ErrorKind::type,
             "a division of integers truncates, but these may have been meant as floats: T(1) and T(k) stay integers "
             "when T is ri::Value. Trace with C++'s own rules, as in ri::map<float>(f); or write ri::div(a, b) to "
             "truncate, or a * 1.0 / b for the fraction");
      }
    }
  }
  noted = {};
}

}  // namespace ricci::trace
