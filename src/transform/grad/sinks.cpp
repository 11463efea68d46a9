#include "transform/grad/sinks.hpp"

#include "transform/grad/scans.hpp"
#include "transform/grad/scatters.hpp"
#include "transform/grad/sorts.hpp"

namespace ricci::transform::grad {

std::vector<ir::Assignment> writes_of(ir::Graph& graph, const ir::Kernel& kernel) {
  using Writes = std::vector<ir::Assignment>;
  return ir::match(
      kernel, [](const ir::OneOf<ir::Write, ir::Scan> auto& sink) { return sink.assignments; },
      [](const ir::Scatter& scatter) {
        Writes writes;
        for (std::size_t k = 0; k < scatter.term.size(); ++k)
          writes.push_back({scatter.targets[k], scatter.subscripts, scatter.term[k], scatter.mask});
        return writes;
      },
      [&](const ir::Sort&) { return writes_of_sort(graph, kernel); },
      [](const ir::OneOf<ir::Reduce, ir::Select> auto&) -> Writes { fail_sink(); });
}

void enter_sink(const Builder& out, Masks& masks, const ir::Kernel& kernel, Exprs& values, Adjoints& adjoints) {
  ir::match(
      kernel, [](const ir::Write&) {},
      [&](const ir::Scatter& scatter) {
        if (scatter.monoid.traits.reducer == ir::Reducer::custom) {
          values = totals_by_term(out, kernel.domain, scatter);
        } else {
          adjoints = share_in_scatter(out, masks, kernel.domain, scatter, adjoints);
        }
      },
      [&](const ir::Scan& scan) {
        ScanStep step = reverse_scan(out, kernel.domain, scan, adjoints);
        values = std::move(step.state);
        adjoints = std::move(step.adjoints);
      },
      [](const ir::OneOf<ir::Reduce, ir::Select, ir::Sort> auto&) { fail_sink(); });
}

}  // namespace ricci::transform::grad
