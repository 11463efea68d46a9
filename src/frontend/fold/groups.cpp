// Folds into bins chosen by a key: group_by and histogram.
#include <cmath>

#include "base/fail.hpp"
#include "frontend/fold/accumulator.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/trace/memory.hpp"
#include "frontend/trace/numbers.hpp"

namespace ricci::fold {

Array group_by(Job& job, const Flow& pairs, std::int64_t groups, const Reducer& reducer, const Init& init) {
  if (groups < 0) fail(ErrorKind::shape, "the number of groups or bins must be 0 or more, not {}", groups);
  ir::Program program;
  Outputs outputs;
  {
    const trace::Context context(program);
    const Shape domain = domain_of(pairs);
    const ir::Exprs indices = graph().indices(0, domain), group{graph().index(0, 0, groups)};
    const Point point = pairs.at(indices);
    const detail::Arguments pair = detail::parts_of(point.value, 2);
    const Accumulator accumulator(reducer, pair[1], value_of(init), {.tally = Accumulator::Tally::if_needed});

    ir::Write clear;
    ir::Scatter scatter{accumulator.monoid(),
                        accumulator.lift({pair[1]}, row_major_position(pairs.extents, indices)),
                        {},
                        {trace::checked_subscript(pair[0], 0, 0, groups)},
                        point.mask};
    ir::Exprs state;
    for (const ir::Expr identity : scatter.monoid.identity->operands) {
      const ir::Buffer* bins = program.buffer(program.add_temporary(ir::dtype_of(identity->type), {groups}));
      clear.assignments.push_back({bins, group, identity});
      scatter.targets.push_back(bins);
      state.push_back(graph().load(bins, group));
    }
    const Value result = accumulator.finish(state, nullptr);
    outputs = Outputs(trace::type_of(result), {groups});
    program.kernels = {{{groups}, std::move(clear)},
                       {domain, std::move(scatter)},
                       {{groups}, ir::Write{outputs.assignments(group, result)}}};
  }
  return outputs.assemble(job.run(std::move(program)));
}

Array histogram(Job& job, Flow keys, std::int64_t bins) {
  const auto with_one = [](const Point& point, ir::ExprSpan) { return Point{make_pair(point.value, 1), point.mask}; };
  return group_by(job, transformed(std::move(keys), with_one), bins, {"sum"}, {});
}

Array histogram(Job& job, Flow numbers, std::int64_t bins, double low, double high) {
  const double scale = static_cast<double>(bins) / (high - low);
  if (bins < 1 || !(scale > 0) || !std::isfinite(scale)) {
    fail(ErrorKind::shape, "a histogram needs at least one bin and finite ends in order, not {} bins from {} to {}",
         bins, low, high);
  }
  // A number outside adds 0 to the nearest bin, which is faster than masking it. Vectors convert to int32 best.
  const auto to_bin = [=](const Point& point, ir::ExprSpan) {
    const Value number = trace::wrap(trace::node_of(point.value, ir::Type::float64));
    const Value bin = cast((number - low) * scale, bins <= std::numeric_limits<std::int32_t>::max() ? int32 : int64);
    const Value last = trace::wrap(graph().size(bins - 1, ir::type_of(bin.dtype())));
    return Point{make_pair(min(max(bin, 0), last), (number >= low) & (number <= high)), point.mask};
  };
  return group_by(job, transformed(std::move(numbers), to_bin), bins, {"sum"}, {});
}

}  // namespace ricci::fold
