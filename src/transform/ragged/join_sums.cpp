// The gradient of an array that a term reads twice is two scatters to the same places, and often of the same features.
// Joined, they need one pass and one coefficient for each point.
#include <algorithm>

#include "ir/monomials.hpp"
#include "transform/ragged/ragged.hpp"

namespace ricci::transform::ragged {
namespace {

using ir::Prim;

struct Addend {
  Expr mask;
  /// Its term is their product. `features` is null, or has a dense axis that `coefficient` lacks.
  Expr coefficient, features;
};

Addend as_addend(ir::Graph& graph, const RaggedKernel& ragged) {
  const auto& scatter = std::get<ir::Scatter>(ragged.kernel.sink);
  Expr term = scatter.term[0];
  if (scatter.mask != nullptr)
    term = schedule::within(graph, {nullptr, nullptr, {{scatter.mask, true}}}, Exprs{term})[0];
  for (std::size_t k = 0; k < 2 && term->is(Prim::mul); ++k) {
    const Expr coefficient = term->operands[k], features = term->operands[1 - k];
    if ((coefficient->axes >> ragged.axis & 1U) != 0 && (features->axes & ~coefficient->axes) >> ragged.axis > 1)
      return {scatter.mask, coefficient, features};
  }
  return {scatter.mask, term, nullptr};
}

Expr where_any(ir::Graph& graph, std::span<const Addend> addends) {
  Expr mask = graph.boolean(false);
  for (const Addend& one : addends) {
    if (one.mask == nullptr) return nullptr;
    mask = graph.either(mask, one.mask);
  }
  return mask;
}

// In an order of their own, so that the scatters of one gradient agree on the sum and can share it.
Expr sum_of_coefficients(ir::Graph& graph, std::span<const Addend> addends, Expr known) {
  Exprs all;
  for (const Addend& one : addends)
    all.push_back(guarded(graph, one.mask == known ? nullptr : one.mask, one.coefficient));
  std::ranges::sort(all, {}, &ir::Node::id);
  Expr sum = nullptr;
  for (const Expr one : all) sum = ir::add_if_any(graph, sum, one);
  return sum;
}

}  // namespace

bool adds_to_same_places(const RaggedKernel& one, const RaggedKernel& other) {
  const auto *const a = std::get_if<ir::Scatter>(&one.kernel.sink), *const b =
                                                                        std::get_if<ir::Scatter>(&other.kernel.sink);
  return a != nullptr && b != nullptr && one.length == other.length && one.axis == other.axis &&
         one.kernel.domain == other.kernel.domain && a->targets == b->targets && a->subscripts == b->subscripts &&
         a->term.size() == 1 && a->monoid.primitive(0) == Prim::add && b->monoid.primitive(0) == Prim::add &&
         !ir::is_half(a->term[0]->type);
}

RaggedKernel joined_sums(ir::Graph& graph, std::span<const RaggedKernel> sums) {
  RaggedKernel joined = sums.front();
  if (sums.size() == 1) return joined;
  std::vector<Addend> addends;
  for (const RaggedKernel& one : sums) {
    addends.push_back(as_addend(graph, one));
    joined.kernel.statements.insert(one.kernel.statements.begin(), one.kernel.statements.end());
  }
  auto& scatter = std::get<ir::Scatter>(joined.kernel.sink);
  scatter.mask = where_any(graph, addends);
  Expr total = nullptr;
  for (auto first = addends.begin(), last = first; first != addends.end(); first = last) {
    last = std::stable_partition(first + 1, addends.end(),
                                 [&](const Addend& one) { return one.features == first->features; });
    const Expr mask = where_any(graph, {first, last}), sum = sum_of_coefficients(graph, {first, last}, mask);
    const Expr term = first->features != nullptr ? graph.mul(sum, first->features) : sum;
    total = ir::add_if_any(graph, total, guarded(graph, mask == scatter.mask ? nullptr : mask, term));
  }
  scatter.term = {total};
  return joined;
}

}  // namespace ricci::transform::ragged
