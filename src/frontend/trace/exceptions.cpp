#include "frontend/trace/exceptions.hpp"

#include <new>
#include <stdexcept>

namespace ricci::trace {
namespace {

struct Thrown {
  ErrorKind kind;
  std::string message;
};

std::optional<Thrown> describe_current_exception() {
  if (!std::current_exception()) return std::nullopt;  // a thread is being cancelled
  try {
    throw;
  } catch (const Error& error) {
    // Only these depend on the numbers. The other kinds are faults of the function, on whichever path they lie.
    if (error.kind() != ErrorKind::bounds && error.kind() != ErrorKind::arithmetic) return std::nullopt;
    return Thrown{error.kind(), std::string(error.message())};
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  } catch (const std::out_of_range& error) {
    return Thrown{ErrorKind::bounds, error.what()};
  } catch (const std::exception& error) {
    return Thrown{ErrorKind::arithmetic, error.what()};
  } catch (const char* text) {
    return Thrown{ErrorKind::arithmetic, text};
  } catch (const std::string& text) {
    return Thrown{ErrorKind::arithmetic, text};
  } catch (...) {
    return Thrown{ErrorKind::arithmetic, "a traced function threw an exception that is not a std::exception"};
  }
}

}  // namespace

ir::Expr failure(Context& context, ErrorKind kind, const std::string& message) {
  const std::size_t site = context.check(Digest().mix(std::string_view("throw")).mix(kind).mix(message), [&] {
    return ir::CheckSite{kind, [message](std::int64_t) { return message; }};
  });
  const ir::Expr no = context.graph.boolean(false);
  return context.graph.check(no, no, no, context.graph.integer(0), site);
}

ir::Expr check_for_current_exception(Context& context) {
  const std::optional<Thrown> thrown = describe_current_exception();
  return thrown ? failure(context, thrown->kind, thrown->message) : nullptr;
}

ir::Expr both_unthrown(ir::Graph& graph, ir::Expr first, ir::Expr second) {
  if (first == nullptr || second == nullptr) return first != nullptr ? first : second;
  return graph.if_(first, second, graph.boolean(false));
}

void guard(ir::Graph& graph, ir::Expr unthrown, std::span<ir::Expr> nodes) {
  for (ir::Expr& node : nodes) node = graph.if_(unthrown, node, graph.integer(0, node->type));
}

Value guarded(const Value& result, ir::Expr unthrown) {
  if (unthrown == nullptr) return result;
  Context& context = Context::current();
  const ValueType type = type_of(result);
  ir::Exprs nodes = flatten(result, type);
  if (nodes.empty()) {
    context.token = context.graph.after(context.token, unthrown);
    context.token_has_checks = true;
  }
  guard(context.graph, unthrown, nodes);
  return wrap(type, nodes);
}

Value pass_on_exception(const Value& result, ir::Expr unthrown, bool prints) {
  if (unthrown == nullptr) return result;
  Context& context = Context::current();
  if (context.replay == nullptr || context.level != context.replay_level) return guarded(result, unthrown);
  context.note_read(unthrown);
  context.unthrown = prints && context.unthrown != nullptr ? context.graph.both(context.unthrown, unthrown)
                                                           : both_unthrown(context.graph, context.unthrown, unthrown);
  return result;
}

}  // namespace ricci::trace
