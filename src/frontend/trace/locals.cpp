// Local arrays. Each element is a node of its own, which the context follows as it does the token: branches choose
// between what their arms leave, and loops carry what they change. So they need no memory, and have gradients.
#include <ricci/local.hpp>

#include "base/fail.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"
#include "frontend/trace/quotients.hpp"

namespace ricci::trace {
namespace {

std::size_t nodes_per_element(DType type) { return is_complex(type) ? 2 : 1; }

/// One real part of an element. It takes a choice for each element, in a tree over the subscript's bits.
ir::Expr select_local(Context& context, const LocalElement& element, std::size_t part) {
  ir::Graph& graph = context.graph;
  const auto node_at = [&](std::size_t k) {
    return context.locals[element.first + k * nodes_per_element(element.dtype) + part];
  };
  if (element.subscript->is_constant()) return node_at(element.subscript->bits);
  ir::Exprs nodes;
  for (std::size_t k = 0; k < element.size; ++k) nodes.push_back(node_at(k));
  // Even a lone element needs its subscript checked.
  if (element.size == 1) nodes.push_back(nodes.front());
  for (std::int64_t bit = 1; nodes.size() > 1; bit *= 2) {
    const ir::Expr masked = graph.prim(ir::Prim::bit_and, {element.subscript, graph.integer(bit, ir::Type::int32)});
    const ir::Expr is_even = graph.eq(masked, graph.integer(0, ir::Type::int32));
    for (std::size_t k = 0; k < nodes.size(); k += 2)
      nodes[k / 2] = k + 1 < nodes.size() ? graph.where(is_even, nodes[k], nodes[k + 1]) : nodes[k];
    nodes.resize((nodes.size() + 1) / 2);
  }
  return nodes.front();
}

Value local_value(Context& context, const LocalElement& element) {
  const ir::Expr real = select_local(context, element, 0);
  return make_number(number_type(element.dtype), real,
                     is_complex(element.dtype) ? select_local(context, element, 1) : nullptr);
}

bool is_in_scope(const Context& context, std::uint32_t scope) {
  return context.is_alive(Value(detail::ValueData{.scope = scope}));
}

LocalElement find_local(DType type, std::size_t first, std::size_t size, std::uint32_t scope, const Value& index) {
  Context& context = Context::current();
  if (!is_in_scope(context, scope)) {
    fail(ErrorKind::trace,
         "a local array was used outside the run of the function that made it; make it inside the function that uses "
         "it, and do not keep it or capture it in a ri::Function");
  }
  const auto extent = static_cast<std::int64_t>(size);
  const ir::Expr subscript = checked_subscript(index, 0, 0, extent, "a local array");
  if (is_host(index) && !subscript->is_constant())
    fail(ErrorKind::bounds, "index {} is outside 0:{} of a local array", index.detail_data().first.integer, extent);
  return {type, first, size, context.graph.cast(subscript, ir::Type::int32)};
}

}  // namespace

void store_local(const LocalElement& element, const Value& value) {
  Context& context = Context::current();
  ir::Graph& graph = context.graph;
  if (element.first < context.first_writable) {
    fail(ErrorKind::trace,
         "a function given to a fold must not change a local array from outside it, since its elements come in any "
         "order; use ri::for_loop");
  }
  if (is_integer(element.dtype)) note_integer_use(value);
  const ir::Exprs nodes = stored_nodes(value, element.dtype);
  const bool is_known = element.subscript->is_constant();
  const std::size_t first = is_known ? element.subscript->bits : 0, end = is_known ? first + 1 : element.size;
  for (std::size_t k = first; k < end; ++k) {
    const ir::Expr chosen = graph.eq(element.subscript, graph.integer(static_cast<std::int64_t>(k), ir::Type::int32));
    for (std::size_t part = 0; part < nodes.size(); ++part) {
      ir::Expr& old = context.locals[element.first + k * nodes.size() + part];
      old = graph.where(chosen, graph.cast(nodes[part], old->type), old);
    }
  }
}

}  // namespace ricci::trace

namespace ricci {

detail::LocalArray::LocalArray(DType type, std::size_t size) : type_(type), size_(size) {
  trace::Context* const context = trace::Context::active();
  if (context == nullptr) fail(ErrorKind::trace, "a local array exists only inside a function that is being traced");
  if (type == DType::record) fail(ErrorKind::type, "a local array holds numbers; make one for each field");
  if (size < 1 || size > max_local_size) {
    fail(ErrorKind::limit, "a local array has 1 to {} elements, not {}; for more, give each element a row of an array",
         max_local_size, size);
  }
  first_ = context->locals.size();
  scope_ = context->scope;
  const ir::Type held = ir::is_half(ir::type_of(type)) ? ir::Type::float32 : ir::type_of(type);
  context->locals.resize(first_ + size * trace::nodes_per_element(type), context->graph.integer(0, held));
}

detail::LocalArray::LocalArray(const LocalArray& other) : LocalArray(other.type_, other.size_) { *this = other; }

detail::LocalArray& detail::LocalArray::operator=(const LocalArray& other) {
  if (this == &other) return *this;
  for (std::size_t k = 0; k < size_; ++k) element(k) = other.copy_of(k);
  return *this;
}

Value detail::LocalArray::element(const Value& index) {
  trace::Context& context = trace::Context::current();
  context.places.push_back({{}, 0, trace::find_local(type_, first_, size_, scope_, index)});
  ValueData data = trace::local_value(context, context.places.back().local).detail_data();
  data.place = static_cast<std::uint32_t>(context.places.size());
  return Value(data);
}

Value detail::LocalArray::copy_of(const Value& index) const {
  return trace::local_value(trace::Context::current(), trace::find_local(type_, first_, size_, scope_, index));
}

bool detail::LocalArray::is_writable() const {
  const trace::Context& context = trace::Context::current();
  return trace::is_in_scope(context, scope_) && first_ >= context.first_writable;
}

void swap(Value&& a, Value&& b) {
  trace::store(a, b);
  trace::store(b, a);
}

}  // namespace ricci
