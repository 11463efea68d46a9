// sort, argsort and top_k, each as one Sort.
#include <algorithm>

#include "frontend/fold/order.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/fold/subarray.hpp"
#include "frontend/trace/control.hpp"
#include "frontend/trace/keys.hpp"
#include "frontend/trace/memory.hpp"
#include "ir/order.hpp"

namespace ricci::fold {
namespace {

struct SortRequest {
  std::string_view name;
  bool gives_elements = false, gives_positions = false;
  /// If given, only so many elements are wanted, from the greatest down.
  std::optional<std::int64_t> greatest{};
};

Value replay_without_stores(detail::Body function, detail::Arguments arguments) {
  const ir::Expr before = trace::Context::current().token;
  const Value result = trace::replay_on(function, arguments);
  if (trace::Context::current().token != before)
    fail(ErrorKind::trace, "a key or a comparator may not store to an array");
  return result;
}

ir::Expr descending(ir::Expr key) { return graph().negation(key_code(graph(), key)); }

// A comparator of the form `f(a) < f(b)` or `f(a) > f(b)` is a key, and gets the faster sorts that keys have.
void set_comparator(ir::Sort& sort, ir::Expr less) {
  const std::size_t count = sort.keys.size();
  const auto with_sides = [&](ir::Expr value, ir::ExprSpan left, ir::ExprSpan right) {
    ir::Exprs parameters{nullptr};
    for (const ir::ExprSpan side : {left, right}) parameters.insert(parameters.end(), side.begin(), side.end());
    return ir::substitute(graph(), value, {0, {}, parameters});
  };
  const ir::Exprs left = key_parameters(graph(), sort.keys);
  const ir::Exprs right = graph().parameters(0, graph().tuple(left)->parts, 1 + count);
  for (std::size_t side = 0; less->is(ir::Prim::lt) && side < 2; ++side) {
    const ir::Expr of_left = less->operands[side], of_right = less->operands[1 - side];
    if (with_sides(of_left, left, left) != of_left || with_sides(of_left, right, right) != of_right) continue;
    const ir::Expr key = with_sides(of_left, sort.keys, sort.keys);
    sort.keys = {side == 0 ? key : descending(key)};
    return;
  }
  sort.less = less;
}

// Gives the element as the Sort's assignments should see it.
Value set_keys(ir::Sort& sort, const Value& element, const Ordering& ordering, const SortRequest& request) {
  const Value key = key_of(ordering, element);
  const trace::ValueType type = trace::strengthen(trace::type_of(key));
  require_numbers(type);
  sort.keys = ordering.less ? trace::flatten(key, type) : trace::keys_of(key, type, request.name);
  const ir::Exprs left = key_parameters(graph(), sort.keys);
  if (ordering.less) {
    const ir::Exprs right = graph().parameters(0, graph().tuple(left)->parts, 1 + left.size());
    set_comparator(sort, is_less(ordering, trace::wrap(type, left), trace::wrap(type, right)));
  }
  if (request.greatest) std::ranges::transform(sort.keys, sort.keys.begin(), descending);
  return ordering.key || ordering.less || request.greatest ? element : trace::wrap(type, left);
}

Array run_sort(Job& job, const Flow& source, const Ordering& ordering, const SortRequest& request) {
  const Flow flow = dense(job, source);
  const Shape given = shape_of(flow), extents = domain_of(flow);
  const std::int64_t rank = std::ssize(given), wanted = ordering.axis.value_or(0);
  const std::int64_t axis = wanted < 0 && wanted >= -rank ? wanted + rank : wanted;
  if (ordering.axis) require_axis(given, axis);
  const bool one_axis = ordering.axis && rank > 1;

  // The kernel's last axes are the sorted ones.
  Shape domain = extents;
  if (one_axis) std::rotate(domain.begin() + axis, domain.begin() + axis + 1, domain.end());
  const std::int64_t row_length = one_axis ? domain.back() : host_index(length(flow));
  ir::Sort sort{one_axis ? 1 : domain.size(), {}, 0, request.greatest.value_or(row_length), {}};
  if (sort.count < 0 || sort.count > row_length)
    fail(ErrorKind::bounds, "{} asks for {} elements, but there are {}", request.name, sort.count, row_length);
  Shape shape = one_axis ? extents : Shape{0}, origin = one_axis || rank == 1 ? flow.origin : Shape();
  const std::size_t sorted_axis = one_axis ? static_cast<std::size_t>(axis) : 0;
  shape[sorted_axis] = sort.count;
  const std::int64_t first = origin.empty() ? 0 : origin[sorted_axis];
  if (request.greatest && !origin.empty()) origin[sorted_axis] = 0;

  ir::Program program;
  Outputs outputs;
  {
    const trace::Context context(program);
    ir::Exprs indices = graph().indices(0, domain);
    const ir::Expr along = one_axis ? indices.back() : row_major_position(flow.extents, indices);
    if (one_axis) std::rotate(indices.begin() + axis, indices.end() - 1, indices.end());
    const Value element = set_keys(sort, flow.at(indices).value, ordering, request);
    const Value position = trace::wrap(graph().add(along, graph().size(first)));
    const Value result = !request.gives_positions ? element
                         : request.gives_elements ? make_pair(element, position)
                                                  : position;
    indices.resize(shape.size());
    indices[sorted_axis] = rank_parameter(graph());
    outputs = Outputs(trace::type_of(result), shape);
    sort.assignments = outputs.assignments(indices, result);
    program.kernels.push_back({domain, std::move(sort)});
  }
  return outputs.assemble_as(job.run(std::move(program)), shape, origin);
}

}  // namespace

Value key_of(const Ordering& ordering, const Value& element) {
  if (!ordering.key) return element;
  return replay_without_stores([&](detail::Arguments one) { return ordering.key(one[0]); }, {&element, 1});
}

ir::Expr is_less(const Ordering& ordering, const Value& a, const Value& b) {
  return trace::condition_of(replay_without_stores(ordering.less, std::array{a, b}));
}

Array sort(Job& job, const Flow& flow, const Ordering& ordering) {
  return run_sort(job, flow, ordering, {.name = "sort", .gives_elements = true});
}

Array argsort(Job& job, const Flow& flow, const Ordering& ordering) {
  return run_sort(job, flow, ordering, {.name = "argsort", .gives_positions = true});
}

Array top_k(Job& job, const Flow& flow, std::int64_t k, const Ordering& ordering) {
  return run_sort(job, flow, ordering, {"top_k", true, true, k});
}

Array sort_with_positions(Job& job, const Flow& flow) {
  Flow from_zero = flow;
  from_zero.origin = {};
  return run_sort(job, from_zero, {}, {"sort", true, true});
}

Flow stored_flow(Job& job, const Array& vector) {
  const std::function<void(const Array&)> adopt = [&](const Array& array) {
    if (array.dtype() != DType::record) return job.adopt(array);
    for (const std::string& name : array.field_names()) adopt(array.field(name));
  };
  adopt(vector);
  return {{vector.size()}, [vector](ir::ExprSpan at) { return Point{trace::load(vector, at)}; }};
}

}  // namespace ricci::fold
