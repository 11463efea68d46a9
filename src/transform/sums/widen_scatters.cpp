// A bin of a float32 logsumexp or variance that takes its terms one after another rounds them ever more coarsely, and
// in the end loses them. So a scatter that may bring many terms to one bin gathers in float64. Its exponentials stay
// float32.
#include "ir/stabilised.hpp"
#include "ir/variance.hpp"
#include "transform/builder/builder.hpp"
#include "transform/sums/passes.hpp"

namespace ricci::transform {
namespace {

// This many additions lose at most 2^-14 of a float32 total, and usually about 2^-20.
constexpr std::int64_t most_float32_terms = 1 << 10;

// Points that differ along an axis which is a subscript on its own never share a bin.
std::int64_t most_terms_in_a_bin(builder::Extents domain, const ir::Scatter& scatter) {
  for (const ir::Expr subscript : scatter.subscripts) {
    if (subscript->op == ir::Op::index) domain[subscript->position] = 1;
  }
  return ir::volume(domain);
}

}  // namespace

void widen_scatters(ir::Program& program) {
  using ir::Type;
  ir::Graph& graph = *program.graph;
  replace_kernels(program, [&](ir::Kernel kernel, std::vector<ir::Kernel>& kernels) {
    auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
    const bool is_variance = scatter != nullptr && scatter->monoid.traits.reducer == ir::Reducer::variance;
    if (scatter == nullptr || !(scatter->monoid.traits.stabilised || is_variance) ||
        scatter->term[0]->type != Type::float32 || most_terms_in_a_bin(kernel.domain, *scatter) <= most_float32_terms)
      return kernels.push_back(std::move(kernel));

    const ir::Monoid narrow = scatter->monoid;
    const auto weight = [&](ir::Expr gap) {
      return graph.cast(ir::weight_of_gap(graph, narrow, graph.cast(gap, Type::float32)), Type::float64);
    };
    scatter->monoid = is_variance ? ir::variance_monoid(graph, Type::float64, narrow.size() / 2 - 1, narrow.level)
                                  : ir::stabilised_monoid(graph, narrow.traits.reducer, Type::float64,
                                                          narrow.size() - 1, narrow.level, weight);
    const builder::Extents bins = scatter->targets[0]->shape;
    const ir::Exprs each = graph.indices(0, bins);
    ir::Write before, after;
    for (std::size_t k = 0; k < narrow.size(); ++k) {
      const ir::Buffer* const target = scatter->targets[k];
      const ir::Buffer* const wide = program.buffer(program.add_temporary(float64, bins));
      before.assignments.push_back({wide, each, graph.cast(graph.load(target, each), Type::float64)});
      after.assignments.push_back({target, each, graph.cast(graph.load(wide, each), Type::float32)});
      scatter->targets[k] = wide;
      scatter->term[k] = graph.cast(scatter->term[k], Type::float64);
    }
    const builder::Builder out(program, kernels);
    out.add({bins, std::move(before)});
    kernels.push_back(std::move(kernel));
    out.add({bins, std::move(after)});
  });
}

}  // namespace ricci::transform
