#include "inspector.hpp"

#include <algorithm>

#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "reach.hpp"

namespace ricci::mpi {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

// A slab is a message, and the table of shifts should stay in cache.
constexpr std::int64_t most_bins = 256;

// Whether it is sure to end, and to have the same value in another kernel. Floats may not: a sum may be grouped
// otherwise, a product fuse with an addition, a library function run on other lanes.
bool is_repeatable(Expr subscript) {
  bool multiplies = false, adds = false;
  for (const Expr node : ir::postorder({&subscript, 1})) {
    if (node->op == Op::while_ || node->op == Op::fold || node->op == Op::intrinsic) return false;
    multiplies = multiplies || (ir::is_float(node->type) && (node->is(ir::Prim::mul) || node->is(ir::Prim::div)));
    adds = adds || (ir::is_float(node->type) && (node->is(ir::Prim::add) || node->is(ir::Prim::sub)));
  }
  return !(multiplies && adds);
}

// The inspector runs at every point, even where a condition would keep the kernel away, so it must neither fail nor
// read out of bounds. The kernel itself reports what is wrong.
Expr harmless(ir::Graph& graph, Expr subscript) {
  return ir::rewrite(graph, {&subscript, 1}, [&](Expr node, ir::ExprSpan operands) -> Expr {
    if (node->op == Op::check) return operands[1];
    if (node->op != Op::load) return nullptr;
    Exprs inside;
    for (const std::int64_t extent : node->buffer->shape) {
      inside.push_back(clamped(graph, operands[inside.size() + 1], extent));
    }
    return graph.load(node->buffer, inside);
  })[0];
}

// The box around a ragged range holds every row beside every entry. Fetching the whole array costs less than visiting
// it.
bool has_too_many_points(Expr load, const Exprs& free) {
  constexpr std::int64_t most_for_element = 1024;
  std::int64_t elements = 1;
  for (const Expr node : ir::postorder({&load, 1})) {
    if (node->op == Op::load) elements = std::max(elements, ir::volume(node->buffer->shape));
  }
  return ir::volume(extents_of(free)) / most_for_element > elements;
}

}  // namespace

bool needs_inspector(Expr load, std::size_t axis) {
  const Expr subscript = load->subscripts()[axis];
  const auto is_index = [](const ir::Linear::Term& term) { return term.atom->op == Op::index; };
  if (std::ranges::all_of(ir::linear_form(subscript).terms, is_index) || !is_repeatable(subscript)) return false;
  const std::optional<Exprs> free = free_indices(subscript);
  if (!free || has_too_many_points(load, *free)) return false;
  // A range no longer than the sum of its indices would have is a halo already.
  std::int64_t shifted = 1;
  for (const std::int64_t extent : extents_of(*free)) shifted += extent - 1;
  return reach(load, axis).size() > (subscript->contains(Op::load) ? 1 : shifted);
}

Bins::Bins(std::int64_t extent) : count(extent) {
  for (; count > most_bins; ++bits) count = (count + 1) / 2;
}

Expr Bins::bin_of(ir::Graph& graph, Expr position) const {
  return graph.prim(ir::Prim::shr, {position, graph.size(bits)});
}

ir::Kernel inspector(ir::Graph& graph, Expr load, std::size_t axis, Share own, const ir::Buffer* least,
                     const ir::Buffer* most) {
  const std::int64_t extent = load->buffer->shape[axis];
  const Exprs free = *free_indices(load->subscripts()[axis]);
  const Expr position = clamped(graph, harmless(graph, lifted(graph, load->subscripts()[axis], free)), extent);
  return {free.empty() ? Shape{1} : extents_of(free),
          ir::Scatter{.monoid = ir::primitive_monoid(graph, ir::Prim::min, std::array{least->type, most->type}, 1),
                      .term = {position, graph.prim(ir::Prim::neg, {position})},
                      .targets = {least, most},
                      .subscripts = {Bins(extent).bin_of(graph, position)},
                      .mask = graph.negation(lies_in(graph, position, own))}};
}

Slabs::Slabs(std::span<const std::int64_t> least, std::span<const std::int64_t> most) : shifts(least.size()) {
  for (std::size_t bin = 0; bin < least.size(); ++bin) {
    if (least[bin] == unread) continue;
    const Share read{least[bin], 1 - most[bin]};
    shifts[bin] = size - read.first;
    size += read.size();
    if (runs.empty() || runs.back().end != read.first) runs.push_back(read);
    runs.back().end = read.end;
  }
}

}  // namespace ricci::mpi
