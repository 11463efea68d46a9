#include "schedule/nest.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <unordered_set>
#include <utility>

#include "ir/rewrite.hpp"

namespace ricci::schedule {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

bool touches_memory(Expr node) { return node->op == Op::load || node->op == Op::store || node->op == Op::atomic; }

// The vector that spans a buffer, and where an element lies in it.
std::pair<const ir::Buffer*, Expr> flat(ir::Graph& graph, const ir::Buffer& buffer, ir::ExprSpan subscripts) {
  ir::Linear offset;
  std::int64_t below = 0, span = 1;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    const std::int64_t reach = buffer.strides[axis] * std::max<std::int64_t>(buffer.shape[axis] - 1, 0);
    below -= std::min<std::int64_t>(reach, 0);
    span += std::abs(reach);
    offset.add(ir::linear_form(subscripts[axis]), buffer.strides[axis]);
    // A subscript that moves nothing must still be checked, so it stays in the sum as a term that is always 0.
    if (buffer.strides[axis] == 0 && subscripts[axis]->contains(Op::check)) {
      offset.add(ir::linear_form(graph.prim(ir::Prim::min, {subscripts[axis], graph.integer(0)})));
    }
  }
  offset.constant += below;
  const ir::Buffer vector{buffer.slot, buffer.type, buffer.byte_offset - below * size_of(buffer.type), {span}, {1}};
  return {graph.buffer(vector), build(graph, offset)};
}

void flatten(ir::Graph& graph, ir::Kernel& kernel) {
  rewrite(graph, kernel, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (!touches_memory(node)) return nullptr;
    const auto [buffer, offset] = flat(graph, *node->buffer, operands.last(node->subscripts().size()));
    if (node->op == Op::load) return graph.load(buffer, {&offset, 1}, operands[0]);
    if (node->op == Op::store) return graph.store(operands[0], buffer, {&offset, 1}, operands[1]);
    return graph.atomic(operands[0], node->prim, buffer, {&offset, 1}, operands[1]);
  });
  const auto flatten_one = [&](ir::Assignment& assignment) {
    const auto [buffer, offset] = flat(graph, *assignment.buffer, assignment.subscripts);
    assignment.buffer = buffer;
    assignment.subscripts = {offset};
  };
  if (auto* list = assignments(kernel)) std::ranges::for_each(*list, flatten_one);
  if (auto* reduce = std::get_if<ir::Reduce>(&kernel.sink)) std::ranges::for_each(reduce->side_outputs, flatten_one);
}

// The axes along which an assignment is made only once.
std::uint64_t row_axes(const ir::Kernel& kernel, const ir::Assignment& assignment) {
  std::uint64_t axes = 0;
  for (std::size_t axis = 0; assignment.per_row && axis + folded_axes(kernel) < kernel.domain.size(); ++axis)
    axes |= std::uint64_t{kernel.domain[axis] > 1} << axis;
  for (const Expr subscript : assignment.subscripts) axes &= ~subscript->axes;
  return axes;
}

void mask_row_results(ir::Graph& graph, ir::Kernel& kernel) {
  if (assignments(kernel) == nullptr) return;
  for (ir::Assignment& one : *assignments(kernel)) {
    const std::uint64_t axes = row_axes(kernel, one) & ~(one.mask != nullptr ? one.mask->axes : 0);
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
      if ((axes >> axis & 1U) == 0) continue;
      const Expr is_first = graph.eq(graph.index(0, axis, kernel.domain[axis]), graph.integer(0));
      one.mask = one.mask != nullptr ? graph.both(one.mask, is_first) : is_first;
    }
  }
}

bool is_linear(Expr node) {
  return node->type == ir::Type::int64 &&
         (node->is(ir::Prim::add) || node->is(ir::Prim::sub) || node->is(ir::Prim::neg) ||
          (node->is(ir::Prim::mul) && node->operands[1]->is_constant()));
}

// Every use of the kernel's indices lies in one of these sums.
std::vector<ir::Linear> index_uses(const ir::Kernel& kernel) {
  std::vector<ir::Linear> uses;
  std::unordered_set<Expr> seen;
  const auto note = [&](Expr value) {
    if (value->axes != 0 && (is_linear(value) || value->op == Op::index) && seen.insert(value).second) {
      uses.push_back(ir::linear_form(value));
    }
  };
  const Exprs all = roots(kernel);
  std::for_each(all.begin(), all.end(), note);
  for (const Expr node : postorder(all, [](Expr node) { return node->axes != 0; })) {
    if (!is_linear(node)) std::for_each(node->operands.begin(), node->operands.end(), note);
  }
  return uses;
}

// How far an access moves along an axis. Where that picks rows, as in `x[p[e],h,f]`, it moves by whole rows.
std::int64_t step_along(const Access& access, std::size_t axis) {
  for (const auto& [atom, coefficient] : access.offset.terms) {
    if (access.strides[axis] == 0 && atom->axes == std::uint64_t{1} << axis && atom->contains(Op::load) &&
        coefficient > 1)
      return coefficient;
  }
  return std::abs(access.strides[axis]);
}

// For each axis, its stride in the weightiest access that moves along it: writes first, then the widest reads.
std::vector<std::int64_t> leading_strides(const ir::Kernel& kernel) {
  std::vector<Access> all = accesses(kernel);
  const auto weight = [&](const Access& access) {
    double points = 1;
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
      if (access.uses(axis)) points *= static_cast<double>(kernel.domain[axis]);
    }
    return std::pair(access.writes, points);
  };
  std::stable_sort(all.begin(), all.end(), [&](const Access& a, const Access& b) { return weight(a) > weight(b); });
  std::vector<std::int64_t> strides(kernel.domain.size(), std::numeric_limits<std::int64_t>::max());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const auto first = std::find_if(all.begin(), all.end(), [&](const Access& a) { return step_along(a, axis) != 0; });
    if (first != all.end()) strides[axis] = step_along(*first, axis);
    // Nothing moves along the rows of a kernel that has only row results, and yet they belong last.
    const auto is_row_axis = [&](const ir::Assignment& one) { return (row_axes(kernel, one) >> axis & 1U) != 0; };
    if (first == all.end() && assignments(kernel) != nullptr && std::ranges::any_of(*assignments(kernel), is_row_axis))
      strides[axis] = 0;
  }
  return strides;
}

// Which axes may be put in another order.
struct Freedom {
  bool parallel = false, folded = false;
  /// The monoid meets terms from along every axis, not only the folded ones.
  bool terms_span_domain = false;
};

Freedom freedom_of(const ir::Kernel& kernel) {
  return match(
      kernel, [](const ir::OneOf<ir::Write, ir::Scan, ir::Sort> auto&) { return Freedom{true, false}; },
      [](const ir::Reduce& reduce) { return Freedom{true, reduce.monoid.traits.commutative}; },
      [](const ir::Scatter& scatter) { return Freedom{scatter.monoid.traits.commutative, false, true}; },
      [](const ir::Select&) { return Freedom{}; });
}

// Sorts, drops and merges axes.
void arrange(ir::Graph& graph, ir::Kernel& kernel) {
  const std::vector<std::int64_t> extents = kernel.domain, strides = leading_strides(kernel);
  const std::size_t parallel = extents.size() - folded_axes(kernel);
  ir::Monoid* const monoid = sink_monoid(kernel);
  const Freedom free = freedom_of(kernel);

  std::vector<std::size_t> order;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] != 1) order.push_back(axis);
  }
  const auto first_folded = std::lower_bound(order.begin(), order.end(), parallel);
  const auto outer = [&](std::size_t a, std::size_t b) { return strides[a] > strides[b]; };
  if (free.parallel) std::stable_sort(order.begin(), first_folded, outer);
  if (free.folded) std::stable_sort(first_folded, order.end(), outer);
  // Terms now come in another order than the one that `append` may rely on.
  if (monoid != nullptr && !std::is_sorted(free.terms_span_domain ? order.begin() : first_folded, order.end())) {
    monoid->append = monoid->combine;
  }

  // Where every use is a multiple of `a * extent + b`, making a 0 and letting b run on visits the same points.
  const std::vector<ir::Linear> uses = order.size() > 1 ? index_uses(kernel) : std::vector<ir::Linear>();
  const auto walk_as_one = [&](std::size_t a, std::size_t b) {
    return (a < parallel) == (b < parallel) && std::all_of(uses.begin(), uses.end(), [&](const ir::Linear& use) {
             return Int128{use.coefficient(0, a)} == Int128{use.coefficient(0, b)} * extents[b];
           });
  };
  Exprs indices(extents.size(), graph.integer(0));
  kernel.domain.clear();
  std::size_t folded = 0;
  std::int64_t merged = 1;
  for (std::size_t k = 0; k < order.size(); ++k) {
    merged = ir::volume(std::array{merged, extents[order[k]]});
    if (k + 1 < order.size() && walk_as_one(order[k], order[k + 1])) continue;
    indices[order[k]] = graph.index(0, kernel.domain.size(), merged);
    kernel.domain.push_back(std::exchange(merged, 1));
    folded += order[k] >= parallel ? 1 : 0;
  }
  substitute_indices(graph, kernel, indices);
  set_folded_axes(kernel, folded);
}

Access access_of(const ir::Kernel& kernel, const ir::Buffer* buffer, Expr offset) {
  Access access;
  access.buffer = buffer;
  access.offset = ir::linear_form(offset);
  access.irregular = access.offset.irregular_axes();
  for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis)
    access.strides.push_back(access.offset.coefficient(0, axis));
  return access;
}

}  // namespace

std::uint64_t Access::axes() const {
  std::uint64_t used = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) used |= std::uint64_t{uses(axis)} << axis;
  return used;
}

Nest make_nest(const ir::Kernel& kernel) {
  Nest nest{std::make_shared<ir::Graph>(), kernel};
  if (ir::Monoid* monoid = sink_monoid(nest.kernel); monoid != nullptr && monoid->append == nullptr) {
    monoid->append = monoid->combine;
  }
  mask_row_results(*nest.graph, nest.kernel);
  flatten(*nest.graph, nest.kernel);
  arrange(*nest.graph, nest.kernel);
  flatten(*nest.graph, nest.kernel);  // puts the offsets back in canonical form
  return nest;
}

std::vector<Access> accesses(const ir::Kernel& nest_kernel) {
  Exprs terms = roots_of(side_outputs(nest_kernel));
  terms.insert(terms.end(), sink_term(nest_kernel).begin(), sink_term(nest_kernel).end());
  const Exprs under_terms = postorder(terms);
  const std::unordered_set<Expr> in_term(under_terms.begin(), under_terms.end());

  std::vector<Access> all;
  for (const Expr node : postorder(roots(nest_kernel))) {
    if (!touches_memory(node)) continue;
    Access& access = all.emplace_back(access_of(nest_kernel, node->buffer, node->subscripts().front()));
    access.node = node;
    access.writes = node->op != Op::load;
    access.in_term = in_term.contains(node);
  }
  if (const auto* list = assignments(nest_kernel)) {
    for (const ir::Assignment& assignment : *list) {
      all.emplace_back(access_of(nest_kernel, assignment.buffer, assignment.subscripts.front())).writes = true;
    }
  }
  for (const ir::Assignment& assignment : side_outputs(nest_kernel)) {
    Access& access = all.emplace_back(access_of(nest_kernel, assignment.buffer, assignment.subscripts.front()));
    access.writes = access.in_term = true;
  }
  return all;
}

}  // namespace ricci::schedule
