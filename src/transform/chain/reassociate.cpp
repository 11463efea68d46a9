// The gradient of a softmax needs Σ_j P[i,j] dP[i,j], with dP[i,j] = Σ_e dO[i,e] V[j,e]. That is Σ_e dO[i,e] O[i,e],
// which takes no pass over the pairs.
#include <algorithm>

#include "ir/monomials.hpp"
#include "ir/rewrite.hpp"
#include "transform/chain/chain.hpp"

namespace ricci::transform::chain {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Monomial;

std::optional<Monomial> as_one_monomial(ir::Graph& graph, Expr term) {
  const auto sum =
      monomials(graph, term, [](Expr node) { return !node->is(ir::Prim::add) && !node->is(ir::Prim::sub); });
  return sum && sum->size() == 1 ? std::optional(sum->front()) : std::nullopt;
}

// The term of a tiled kernel that stores one sum as it is.
std::optional<Monomial> stored_sum(ir::Graph& graph, const ir::Kernel& kernel) {
  if (!is_tiled(kernel)) return std::nullopt;
  const auto& reduce = std::get<ir::Reduce>(kernel.sink);
  const bool is_plain = reduce.term.size() == 1 && reduce.monoid.primitive(0) == ir::Prim::add &&
                        reduce.assignments.size() == 1 && reduce.assignments[0].value->op == ir::Op::parameter;
  return is_plain ? as_one_monomial(graph, reduce.term[0]) : std::nullopt;
}

// A guard that only keeps a factor of 0 from meeting an infinity changes nothing where the known sum is finite.
bool same_but_for_sign(Monomial a, Monomial b) {
  for (Monomial* monomial : {&a, &b}) {
    std::erase_if(monomial->guards, [](Expr guard) { return guard->contains(ir::Op::fold); });
  }
  return std::ranges::is_permutation(a.guards, b.guards) && std::ranges::is_permutation(a.factors, b.factors) &&
         std::ranges::is_permutation(a.divisors, b.divisors);
}

/// `wanted`'s total as a sum over the features of `known`'s results, in `known`'s indices; null if it is not one.
Expr from_known_sums(ir::Graph& graph, const ir::Kernel& wanted, const ir::Kernel& known) {
  const Monomial outer = stored_sum(graph, wanted).value(), theirs = stored_sum(graph, known).value();
  const ir::Assignment &result = assignments(wanted)->front(), &stored = assignments(known)->front();
  std::uint64_t feature = ~folded_bits(known) & ((std::uint64_t{1} << known.domain.size()) - 1);
  for (const Expr subscript : result.subscripts) feature &= ~subscript->axes;
  if (!std::has_single_bit(feature)) return nullptr;
  const auto axis = static_cast<std::size_t>(std::countr_zero(feature));

  for (std::size_t k = 0; k < outer.factors.size(); ++k) {
    const Expr fold = outer.factors[k]->op == ir::Op::get ? outer.factors[k]->operands[0] : outer.factors[k];
    if (fold->op != ir::Op::fold || fold->traits.reducer != ir::Reducer::sum || fold->extents().size() != 1 ||
        !has_fixed_extents(fold) || fold->extents()[0]->integer() != known.domain[axis]) {
      continue;
    }
    std::optional<Monomial> of_row =
        as_one_monomial(graph, substitute(graph, fold->operands[0]->operands[outer.factors[k]->position],
                                          {fold->level, {graph.index(0, axis, known.domain[axis])}}));
    if (!of_row) continue;
    Monomial ours = extract(*of_row, [&](Expr node) { return (node->axes & folded_bits(known)) != 0; });
    for (const auto list : {&Monomial::guards, &Monomial::factors, &Monomial::divisors}) {
      (ours.*list).insert((ours.*list).end(), (outer.*list).begin(), (outer.*list).end());
    }
    ours.factors.erase(std::ranges::find(ours.factors, outer.factors[k]));
    if (!same_but_for_sign(ours, theirs)) continue;

    of_row->negative = (of_row->negative != outer.negative) != theirs.negative;
    of_row->factors.push_back(graph.load(stored.buffer, stored.subscripts));
    ir::Binding binding{0, Exprs(axis + 1)};
    binding.indices[axis] = graph.index(1, 0, known.domain[axis]);
    const Expr term = substitute(graph, build(graph, *of_row, result.value->type), binding);
    const ir::Monoid sum = primitive_monoid(graph, ir::Prim::add, {&term->type, 1}, 1);
    return graph.get(graph.fold(sum, fold->extents(), {&term, 1}), 0);
  }
  return nullptr;
}

// What the first reads and writes is as it left it when the last runs.
bool still_holds(const ir::Program& program, std::size_t first, std::size_t last) {
  std::vector<const ir::Buffer*> used = buffers_read(program.kernels[first]);
  std::ranges::copy(buffers_written(program.kernels[first]), std::back_inserter(used));
  for (std::size_t k = first + 1; k < last; ++k) {
    for (const ir::Buffer* target : buffers_written(program.kernels[k])) {
      if (std::ranges::any_of(used,
                              [&](const ir::Buffer* one) { return program.may_overlap(one->slot, target->slot); }))
        return false;
    }
  }
  return true;
}

}  // namespace

void reassociate_sums(ir::Program& program) {
  ir::Graph& graph = *program.graph;
  for (std::size_t last = 0; last < program.kernels.size(); ++last) {
    ir::Kernel& wanted = program.kernels[last];
    for (std::size_t first = 0; first < last && stored_sum(graph, wanted); ++first) {
      const ir::Kernel& known = program.kernels[first];
      if (known.domain.size() != wanted.domain.size() + 1 || !stored_sum(graph, known) ||
          !still_holds(program, first, last)) {
        continue;
      }
      Expr total = nullptr;
      ir::Binding back{0, Exprs(known.domain.size())};
      for_each_embedding(graph, wanted, known, [&](const Exprs& indices) {
        total = from_known_sums(graph, embedded(graph, wanted, known, indices), known);
        for (std::size_t k = 0; k < indices.size(); ++k)
          back.indices[indices[k]->position] = graph.index(0, k, wanted.domain[k]);
        return total != nullptr;
      });
      if (total == nullptr) continue;
      ir::Assignment result = assignments(wanted)->front();
      result.value = substitute(graph, total, back);
      wanted.domain.resize(wanted.domain.size() - folded_axes(wanted));
      wanted.sink = ir::Write{{result}};
    }
  }
}

}  // namespace ricci::transform::chain
