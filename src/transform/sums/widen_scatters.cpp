// Back ends keep a scattered float32 sum accurate by themselves. A logsumexp or variance that may bring many terms to
// one bin gathers in float64 instead. Its exponentials stay float32.
#include "transform/sums/widen_scatters.hpp"

#include <algorithm>

#include "ir/stabilised.hpp"
#include "ir/variance.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

using ir::Type;

// This many additions lose at most 2^-14 of a float32 total, and usually about 2^-20.
constexpr std::int64_t most_float32_terms = 1 << 10;

// Points that differ along an axis which is a subscript on its own never share a bin.
std::int64_t most_terms_in_a_bin(builder::Extents domain, const ir::Scatter& scatter) {
  for (const ir::Expr subscript : scatter.subscripts) {
    if (subscript->op == ir::Op::index) domain[subscript->position] = 1;
  }
  return ir::volume(domain);
}

bool is_plain_sum(const ir::Monoid& monoid) {
  for (std::size_t part = 0; part < monoid.size(); ++part) {
    if (monoid.primitive(part) != ir::Prim::add) return false;
  }
  return true;
}

std::optional<ir::Monoid> in_float64(ir::Graph& graph, const ir::Monoid& narrow) {
  if (std::ranges::count(narrow.identity->parts, Type::float32) == 0) return std::nullopt;
  if (is_plain_sum(narrow)) {
    std::vector<Type> types;
    for (const Type type : narrow.identity->parts) types.push_back(type == Type::float32 ? Type::float64 : type);
    return ir::primitive_monoid(graph, ir::Prim::add, types, narrow.level);
  }
  if (narrow.traits.reducer == ir::Reducer::variance)
    return ir::variance_monoid(graph, Type::float64, narrow.size() / 2 - 1, narrow.level);
  if (!narrow.traits.stabilised) return std::nullopt;
  const auto weight = [&](ir::Expr gap) {
    return graph.cast(ir::weight_of_gap(graph, narrow, graph.cast(gap, Type::float32)), Type::float64);
  };
  return ir::stabilised_monoid(graph, narrow.traits.reducer, Type::float64, narrow.size() - 1, narrow.level, weight);
}

}  // namespace

std::optional<BinCopies> widen_bins(ir::Program& program, ir::Scatter& scatter, ir::Expr needed) {
  ir::Graph& graph = *program.graph;
  const std::optional<ir::Monoid> monoid = in_float64(graph, scatter.monoid);
  if (!monoid) return std::nullopt;
  scatter.monoid = *monoid;
  const builder::Extents bins = scatter.targets[0]->shape;
  const ir::Exprs each = graph.indices(0, bins);
  ir::Write before, after;
  for (std::size_t k = 0; k < scatter.targets.size(); ++k) {
    if (scatter.term[k]->type != Type::float32) continue;
    const ir::Buffer* const target = scatter.targets[k];
    const ir::Buffer* const wide = program.buffer(program.add_temporary(float64, bins));
    before.assignments.push_back({wide, each, graph.cast(graph.load(target, each), Type::float64), needed});
    after.assignments.push_back({target, each, graph.cast(graph.load(wide, each), Type::float32), needed});
    scatter.targets[k] = wide;
    scatter.term[k] = graph.cast(scatter.term[k], Type::float64);
  }
  return BinCopies{{bins, std::move(before)}, {bins, std::move(after)}};
}

void widen_scatters(ir::Program& program) {
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
    std::optional<BinCopies> copies;
    if (scatter != nullptr && !is_plain_sum(scatter->monoid) &&
        most_terms_in_a_bin(kernel.domain, *scatter) > most_float32_terms)
      copies = widen_bins(program, *scatter);
    const builder::Builder out(program, kernels);
    if (copies) out.add(std::move(copies->before));
    kernels.push_back(std::move(kernel));
    if (copies) out.add(std::move(copies->after));
  });
}

}  // namespace ricci::transform
