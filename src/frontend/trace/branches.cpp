// Choices among outcomes, and the branches that need no replay.
#include <algorithm>

#include "frontend/trace/arms.hpp"
#include "frontend/trace/exceptions.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/quotients.hpp"
#include "frontend/trace/unsigned.hpp"

namespace ricci::trace {

using ir::Expr;

Arms::Arms(Context& context, std::span<const Outcome> outcomes) : context_(context) {
  for (std::size_t k = 0; k < context.locals.size(); ++k) {
    if (std::ranges::any_of(outcomes, [&](const Outcome& one) { return one.locals[k] != context.locals[k]; }))
      changed_locals_.push_back(k);
  }
  bool has_type = false;
  for (const Outcome& outcome : outcomes) {
    stores_ = stores_ || outcome.token != context.token;
    throws_ = throws_ || outcome.unthrown != nullptr;
    if (!outcome.result) continue;
    const InScope inside(context, outcome.scope);
    type_ = std::exchange(has_type, true) ? promote(type_, type_of(*outcome.result)) : type_of(*outcome.result);
  }
  for (const Outcome& outcome : outcomes) {
    const InScope inside(context, outcome.scope);
    ir::Exprs parts;
    if (outcome.result) {
      flatten(*outcome.result, type_, parts);
    } else {
      for (const ir::Type type : node_types(type_)) parts.push_back(context.graph.integer(0, type));
    }
    for (const std::size_t k : changed_locals_) parts.push_back(outcome.locals[k]);
    if (throws_) parts.push_back(outcome.unthrown != nullptr ? outcome.unthrown : context.graph.boolean(true));
    if (stores_) parts.push_back(outcome.token);
    nodes_.push_back(parts.size() == 1 ? parts.front() : context.graph.tuple(parts));
  }
}

Explored Arms::finish(Expr choice) const {
  // Reads inside an arm happen only if it is taken, so it is the choice that later stores must follow.
  if (choice->type != ir::Type::token) context_.note_read(choice);
  ir::Exprs parts = context_.graph.parts(choice);
  if (stores_) {
    context_.token = parts.back();
    parts.pop_back();
  }
  auto local = parts.end() - std::ssize(changed_locals_) - (throws_ ? 1 : 0);
  for (const std::size_t k : changed_locals_) context_.locals[k] = *local++;
  return {wrap(type_, parts), throws_ ? parts.back() : nullptr};
}

Value if_else(const Value& condition, FunctionRef<Value()> a, FunctionRef<Value()> b) {
  Context& context = Context::current();
  const Expr test = condition_of(condition), first_token = context.token;
  const Setting first_read(context.first_read, context.reads.size());
  const auto record = [&](FunctionRef<Value()> arm) {
    const Setting unthrown(context.unthrown, nullptr);
    const Setting locals(context.locals, context.locals);
    const Value result = arm();
    context.reads.resize(context.first_read);
    return Outcome{result, context.scope, std::exchange(context.token, first_token), context.unthrown, context.locals};
  };
  const Outcome outcomes[] = {record(a), record(b)};
  const Arms arms(context, outcomes);
  const Explored chosen = arms.finish(context.graph.if_(test, arms.nodes()[0], arms.nodes()[1]));
  return pass_on_exception(chosen.result, chosen.unthrown);
}

}  // namespace ricci::trace

namespace ricci {

Value where(const Value& condition, const Value& a, const Value& b) {
  if (trace::is_host(condition) && trace::is_host(a) && trace::is_host(b)) {
    const Value &chosen = condition ? a : b, &other = condition ? b : a;
    if (chosen.dtype() >= other.dtype()) return chosen;
    return is_complex(other.dtype()) ? detail::make_complex(chosen, 0)
                                     : chosen * (is_float(other.dtype()) ? Value(1.0) : Value(1));
  }
  trace::Context& context = trace::Context::current();
  const ir::Expr test = trace::condition_of(condition);
  trace::note_meeting(a, b);
  const trace::ValueType type = trace::promote(trace::type_of(a), trace::type_of(b));
  if (a.is_weak() && b.is_weak() && trace::is_integral(a.dtype()) && trace::is_integral(b.dtype())) {
    trace::require_in_range(a);
    trace::require_in_range(b);
  }
  ir::Exprs nodes = trace::flatten(a, type);
  const ir::Exprs others = trace::flatten(b, type);
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    const bool harmless = nodes[k]->speculatable && others[k]->speculatable;
    nodes[k] = harmless ? context.graph.where(test, nodes[k], others[k]) : context.graph.if_(test, nodes[k], others[k]);
  }
  return trace::with_sign_of(trace::wrap(type, nodes), a, b);
}

}  // namespace ricci
