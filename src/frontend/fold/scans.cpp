// Folds that give an element for each element, or for some of them: collect, scan, reduce_by_key and scan_by_key.
#include <algorithm>
#include <numeric>

#include "frontend/fold/accumulator.hpp"
#include "frontend/fold/outputs.hpp"
#include "frontend/fold/subarray.hpp"

namespace ricci::fold {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::ExprSpan;

/// Room for this many elements is set aside unseen. A longer source with masks is counted first, as is one in a Kernel.
constexpr std::int64_t most_room = std::int64_t{1} << 29;

/// A program of one kernel, which is the current trace until it runs.
class OneKernel {
 public:
  explicit OneKernel(Shape extents) : domain(std::move(extents)) {
    context_.emplace(program);
    indices = graph().indices(0, domain);
  }

  std::vector<Array> run(Job& job, ir::Sink sink) {
    program.kernels.push_back({domain, std::move(sink)});
    context_.reset();
    return job.run(std::move(program));
  }

  /// For a sink that packs elements into `outputs`, and leaves their number in the program's last output.
  Array run_packed(Job& job, const Outputs& outputs, ir::Sink sink) {
    const std::vector<Array> arrays = run(job, std::move(sink));
    return outputs.assemble_first(arrays, ir::volume(domain) == 0 ? 0 : job.read<std::int64_t>(arrays.back()),
                                  job.options());
  }

  /// The same for a Scan. `packed` is the number of elements up to and including the point at `position`.
  Array run_packed(Job& job, const Outputs& outputs, ir::Scan scan, Expr position, Expr packed) {
    const Expr is_last = graph().eq(position, graph().size(ir::volume(domain) - 1));
    scan.assignments.push_back({add_count(), {}, packed, is_last});
    return run_packed(job, outputs, std::move(scan));
  }

  const ir::Buffer* add_count() { return program.buffer(program.add_output(int64, {})); }

  ir::Program program;
  Shape domain;
  Exprs indices;

 private:
  std::optional<trace::Context> context_;
};

/// The fold of the terms before a point, and the same with its own.
struct Prefixes {
  explicit Prefixes(const ir::Scan& scan)
      : before(graph().parameters(0, scan.monoid.identity->parts)),
        through(ir::append(graph(), scan.monoid, before, scan.term)) {}
  Exprs before, through;
};

std::int64_t room_for(Job& job, const Flow& flow) {
  const std::int64_t points = host_index(length(flow));
  const trace::Setting reading(job.reads_values, true);
  return points <= most_room && !Job::is_recording() ? points : host_index(job.evaluate([&] { return count(flow); }));
}

Array collect_masked(Job& job, const Flow& flow) {
  const std::int64_t room = room_for(job, flow);
  OneKernel kernel(domain_of(flow));
  const Point point = flow.at(kernel.indices);
  const Expr mask = point.mask != nullptr ? point.mask : graph().boolean(true);
  const Outputs outputs(trace::type_of(point.value), {room});
  if (room == ir::volume(kernel.domain) && !Job::is_recording()) {
    return kernel.run_packed(job, outputs,
                             ir::Select{mask, outputs.nodes(point.value), outputs.buffers(), kernel.add_count()});
  }
  // A Select may write past the elements that it keeps, and has no gradient.
  const Expr one = graph().cast(mask, ir::Type::int64);
  ir::Scan scan{kernel.domain.size(), ir::primitive_monoid(graph(), ir::Prim::add, {&one->type, 1}, 1), {one}, {}};
  scan.assignments = outputs.assignments(Prefixes(scan).before, point.value, mask);
  return outputs.assemble(kernel.run(job, std::move(scan)));
}

Array scan_masked(Job& job, const Flow& flow, const Reducer& reducer, const Init& init, bool exclusive) {
  const std::int64_t room = room_for(job, flow);
  OneKernel kernel(domain_of(flow));
  const Point point = flow.at(kernel.indices);
  const Expr position = row_major_position(flow.extents, kernel.indices);
  const Accumulator accumulator(reducer, point.value, value_of(init), {false, Accumulator::Tally::always});
  ir::Scan scan{kernel.domain.size(), accumulator.monoid(), accumulator.lift(point, position), {}};
  const Prefixes prefixes(scan);
  const Value result = accumulator.finish(exclusive ? prefixes.before : prefixes.through, nullptr);
  const Outputs outputs(trace::type_of(result), {room});
  scan.assignments = outputs.assignments(Exprs{Accumulator::count(prefixes.before)}, result, point.mask);
  return kernel.run_packed(job, outputs, std::move(scan), position, Accumulator::count(prefixes.through));
}

/// States are (runs begun, the state of `inner` since the last one began).
ir::Monoid segmented(const ir::Monoid& inner) {
  Exprs identity = graph().parts(inner.identity);
  identity.insert(identity.begin(), graph().integer(0));
  const Expr empty = graph().tuple(identity);
  const Exprs left = graph().parameters(inner.level, empty->parts);
  const Exprs right = graph().parameters(inner.level, empty->parts, left.size());
  const ExprSpan restarted = ExprSpan(right).subspan(1);
  const Exprs continued = ir::combine(graph(), inner, ExprSpan(left).subspan(1), restarted);
  const Expr restarts = graph().ne(right.front(), identity.front());
  Exprs combined = graph().parts(graph().if_(restarts, graph().tuple(restarted), graph().tuple(continued)));
  combined.insert(combined.begin(), graph().add(left.front(), right.front()));
  const Expr operation = graph().tuple(combined);
  return {{ir::Reducer::custom, false, inner.traits.exact}, inner.level, empty, operation, operation};
}

/// A scan of pairs (key, value) that starts again with each run of equal keys.
struct RunScan {
  RunScan(const Flow& pairs, Expr position, Expr reported, const Reducer& reducer, const Init& init, bool widens)
      : keys(transformed(pairs,
                         [](const Point& point, ExprSpan) { return Point{detail::parts_of(point.value, 2)[0]}; })) {
    const Value element = pairs.at_position(position).value;
    const detail::Arguments pair = detail::parts_of(element, 2);
    const Accumulator accumulator(reducer, pair[1], value_of(init), {widens, Accumulator::Tally::if_needed});
    key = pair[0];
    scan = {1, segmented(accumulator.monoid()), accumulator.lift({pair[1]}, reported), {}};
    scan.term.insert(scan.term.begin(), graph().cast(differs_from_neighbour(keys, position, -1, key), ir::Type::int64));
    const Exprs state = Prefixes(scan).through;
    begun = state.front();
    total = accumulator.finish(ExprSpan(state).subspan(1), nullptr);
  }

  Flow keys;
  ir::Scan scan;
  /// At each point: its key, its run's total so far, and how many runs have begun.
  Value key, total;
  Expr begun = nullptr;
};

}  // namespace

Array collect(Job& job, const Flow& flow) {
  if (flow.masked) return collect_masked(job, flow);
  OneKernel kernel(domain_of(flow));
  const Value element = flow.at(kernel.indices).value;
  const Outputs outputs(trace::type_of(element), kernel.domain);
  return outputs.assemble_as(kernel.run(job, ir::Write{outputs.assignments(kernel.indices, element)}), shape_of(flow),
                             flow.origin);
}

Array find_all(Job& job, Flow flow) {
  const std::int64_t origin = first_position(flow);
  return collect(job, positions(keep_where(dense(job, std::move(flow)), true), origin));
}

Array scan(Job& job, const Flow& flow, const Reducer& reducer, const Init& init, ScanKind kind) {
  const Shape shape = shape_of(flow), extents = domain_of(flow);
  if (kind.axis) require_axis(shape, *kind.axis);
  if (flow.masked) return scan_masked(job, flow, reducer, init, kind.exclusive);

  // The kernel's last axes are the scanned ones.
  const bool one_axis = kind.axis && shape.size() > 1;
  const std::ptrdiff_t axis = one_axis ? *kind.axis : std::ssize(extents) - 1;
  Shape domain = extents;
  std::rotate(domain.begin() + axis, domain.begin() + axis + 1, domain.end());
  OneKernel kernel(domain);
  Exprs indices = kernel.indices;
  std::rotate(indices.begin() + axis, indices.end() - 1, indices.end());

  const Point point = flow.at(indices);
  const Expr position = one_axis ? kernel.indices.back() : row_major_position(flow.extents, indices);
  const Accumulator accumulator(reducer, point.value, value_of(init), {.widens = false});
  ir::Scan sink{one_axis ? 1 : domain.size(), accumulator.monoid(), accumulator.lift(point, position), {}};
  const Prefixes prefixes(sink);
  const Value result = kind.exclusive ? accumulator.finish(prefixes.before, position)
                                      : accumulator.finish(prefixes.through, graph().add(position, graph().integer(1)));
  const Outputs outputs(trace::type_of(result), extents);
  sink.assignments = outputs.assignments(indices, result);
  return outputs.assemble_as(kernel.run(job, std::move(sink)), shape, flow.origin);
}

Array reduce_by_key(Job& job, Flow pairs, const Reducer& reducer, const Init& init,
                    const std::function<Expr(Expr)>& source_of) {
  pairs = dense(job, std::move(pairs));
  OneKernel kernel({host_index(length(pairs))});
  const Expr position = kernel.indices.front();
  RunScan runs(pairs, position, source_of ? source_of(position) : position, reducer, init, true);
  const Value result = make_pair(runs.key, runs.total);
  const Outputs outputs(trace::type_of(result), kernel.domain);
  runs.scan.assignments = outputs.assignments(Exprs{graph().sub(runs.begun, graph().integer(1))}, result,
                                              differs_from_neighbour(runs.keys, position, 1, runs.key));
  return kernel.run_packed(job, outputs, std::move(runs.scan), position, runs.begun);
}

Array scan_by_key(Job& job, Flow pairs, const Reducer& reducer, const Init& init) {
  pairs = dense(job, std::move(pairs));
  OneKernel kernel({host_index(length(pairs))});
  RunScan runs(pairs, kernel.indices.front(), kernel.indices.front(), reducer, init, false);
  const Outputs outputs(trace::type_of(runs.total), kernel.domain);
  runs.scan.assignments = outputs.assignments(kernel.indices, runs.total);
  return outputs.assemble_as(kernel.run(job, std::move(runs.scan)), shape_of(pairs), pairs.origin);
}

}  // namespace ricci::fold
