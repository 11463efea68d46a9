// A recurrence with few points leaves most of a device idle. If each value that one step hands to the next is linear
// in its own past, the loop becomes a Scan for each of those, and a kernel over all steps for everything else.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ir/callee.hpp"
#include "ir/cycles.hpp"
#include "ir/linear.hpp"
#include "ir/rewrite.hpp"
#include "transform/builder/builder.hpp"
#include "transform/large/limit.hpp"
#include "transform/scans/linearity.hpp"
#include "transform/scans/passes.hpp"
#include "transform/scans/versions.hpp"

namespace ricci::transform {
namespace {

using builder::Extents;
using ir::Expr;
using ir::Exprs;
using Cycle = std::vector<std::size_t>;

// A shorter loop is over before a scan has gained anything.
constexpr std::int64_t fewest_scanned_steps = 128;

class LoopScanner {
 public:
  LoopScanner(ir::Program& program, Versions versions, std::int64_t steps)
      : program_(program),
        graph_(*program.graph),
        versions_(std::move(versions)),
        steps_(steps),
        step_(graph_.step(steps)),
        series_(versions_.all.size()),
        out_(program, kernels) {}

  /// Makes the kernels that compute every version at every step.
  bool expand(const Traits& traits) {
    const auto reads = [&](std::size_t reader, std::size_t version) {
      return std::ranges::count(versions_.all[reader].reads, version, &VersionRead::version) > 0;
    };
    const std::vector<Cycle> cycles = ir::strong_components(versions_.all.size(), reads);
    const auto is_cycle = [&](const Cycle& cycle) { return cycle.size() > 1 || reads(cycle[0], cycle[0]); };
    const auto is_wide = [&](const Cycle& cycle) {
      return is_cycle(cycle) && ir::volume(target_of(cycle[0]).shape) > traits.most_scanned_points &&
             !lies_along_time(cycle);
    };
    const auto is_large = [&](const LoopTarget& target) {
      return static_cast<double>(ir::volume(target.shape)) * static_cast<double>(steps_) *
                 static_cast<double>(size_of(target.buffer->type)) >
             most_bytes_to_hold(program_);
    };
    if (std::ranges::none_of(cycles, is_cycle) || std::ranges::any_of(cycles, is_wide) ||
        std::ranges::any_of(versions_.targets, is_large))
      return false;
    for (const Cycle& cycle : cycles) {
      if (is_cycle(cycle) && !add_scan(cycle)) return false;
      for (const std::size_t version : cycle) {
        if (series_[version].buffer == nullptr) add_write(version);
      }
    }
    return true;
  }

  /// Leaves in each array what the loop would have. One that is replaced whole needs no copy, if the kernels so far,
  /// `earlier` among them, use another slot for its old contents.
  void finish(std::span<builder::Run> earlier) {
    for (const LoopTarget& target : versions_.targets) {
      const Series& series = series_[target.last];
      const std::uint32_t slot = target.buffer->slot;
      if (series.buffer->shape == target.buffer->shape && program_.slots[slot].role != ir::Slot::Role::input &&
          !is_complex(out_.dtype(slot))) {
        const std::uint32_t old = out_.buffer_like(*target.buffer)->slot;
        for (builder::Run& run : earlier) rename_slot(graph_, run.kernels, slot, old);
        rename_slot(graph_, kernels, slot, old);
        rename_slot(graph_, kernels, series.buffer->slot, slot);
      } else if (target.time_axis) {
        Extents domain = target.buffer->shape;
        domain[*target.time_axis] = steps_;
        const Exprs indices = graph_.indices(0, domain), place = target.without_time(indices);
        const Expr step = step_at(target.direction, indices[*target.time_axis]);
        out_.add(
            {domain, ir::Write{{{target.buffer, in_history(target, place, step), series.at(graph_, place, step)}}}});
      } else {
        const Exprs place = graph_.indices(0, target.shape);
        out_.add(
            {target.shape, ir::Write{{{target.buffer, place, series.at(graph_, place, graph_.size(steps_ - 1))}}}});
      }
    }
  }

  std::vector<ir::Kernel> kernels;

 private:
  /// A version's values at all steps, in the order of the arrays that the loop walks through.
  struct Series {
    const ir::Buffer* buffer = nullptr;
    std::size_t time_axis = 0;
    std::int64_t direction = 1;
    /// 1 if it also holds the value before the first step, as step -1.
    std::int64_t lead = 0;

    Exprs subscripts(ir::Graph& graph, Exprs place, Expr step) const {
      ir::Linear time{direction > 0 ? lead : buffer->shape[time_axis] - 1 - lead, {}};
      time.add(ir::linear_form(step), direction);
      place.insert(place.begin() + static_cast<std::ptrdiff_t>(time_axis), build(graph, time));
      return place;
    }
    Expr at(ir::Graph& graph, const Exprs& place, Expr step) const {
      return graph.load(buffer, subscripts(graph, place, step));
    }
  };

  const LoopTarget& target_of(std::size_t version) const { return versions_.targets[versions_.all[version].target]; }

  // Then steps would gather each point's element from another cache line, while a scan reads whole vectors. That pays
  // however many points there are, if the history is kept anyway and the operation is light.
  bool lies_along_time(const Cycle& cycle) const {
    return std::ranges::all_of(cycle, [&](std::size_t version) {
      const LoopTarget& target = target_of(version);
      const Exprs nodes = ir::postorder({&versions_.all[version].value, 1});
      return target.time_axis && std::abs(target.buffer->strides[*target.time_axis]) == 1 &&
             program_.slots[target.buffer->slot].role != ir::Slot::Role::temporary &&
             std::ranges::none_of(
                 nodes, [](Expr node) { return node->op == ir::Op::call && node->callee->name() == "logaddexp"; });
    });
  }

  Expr step_at(std::int64_t direction, Expr index) const {
    return direction > 0 ? index : graph_.sub(graph_.size(steps_ - 1), index);
  }

  Exprs in_history(const LoopTarget& target, Exprs place, Expr step) const {
    ir::Linear time{target.start, {}};
    time.add(ir::linear_form(step), target.direction);
    place.insert(place.begin() + static_cast<std::ptrdiff_t>(*target.time_axis), build(graph_, time));
    return place;
  }

  const Series& allocate(std::size_t version, std::int64_t lead) {
    const LoopTarget& target = target_of(version);
    Series& series = series_[version] = {nullptr, target.time_axis.value_or(0), target.direction, lead};
    for (const Expr load : ir::postorder({&versions_.all[version].value, 1})) {
      for (std::size_t axis = 0; !target.time_axis && load->op == ir::Op::load && axis < load->subscripts().size();
           ++axis) {
        const std::int64_t pace = ir::linear_form(load->subscripts()[axis]).coefficient(step_);
        if (pace == 0) continue;
        series.time_axis = std::min(axis, target.shape.size());
        series.direction = pace > 0 ? 1 : -1;
      }
    }
    Shape shape = target.shape;
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(series.time_axis), steps_ + lead);
    series.buffer = program_.buffer(program_.add_temporary(ir::dtype_of(target.buffer->type), shape));
    return series;
  }

  // A version's value, read from the series that there are. `missing` gives the other reads.
  Expr from_series(std::size_t version, FunctionRef<Expr(const VersionRead&)> missing) const {
    const Version& own = versions_.all[version];
    return rewrite(graph_, {&own.value, 1}, [&](Expr node, ir::ExprSpan operands) -> Expr {
      const auto read = std::ranges::find(own.reads, node, &VersionRead::load);
      if (read == own.reads.end()) return nullptr;
      const Series& series = series_[read->version];
      if (series.buffer == nullptr) return missing(*read);
      const Expr lag = graph_.size(read->lag);
      const Expr stored =
          series.at(graph_, target_of(read->version).without_time(operands.subspan(1)), graph_.sub(step_, lag));
      return read->lag <= series.lead ? stored
                                      : graph_.if_(graph_.lt(step_, lag), graph_.rebuild(node, operands), stored);
    })[0];
  }

  // Sums are put in order, so that a load is seen to stay in bounds where offsets cancel.
  Exprs at_step(ir::ExprSpan values, Expr step) const {
    return rewrite(graph_, values, [&](Expr node, ir::ExprSpan operands) -> Expr {
      if (node == step_) return step;
      if (node->op != ir::Op::load || !node->contains(ir::Op::step)) return nullptr;
      Exprs subscripts;
      for (const Expr subscript : operands.subspan(1))
        subscripts.push_back(subscript->contains(ir::Op::check) ? subscript
                                                                : build(graph_, ir::linear_form(subscript)));
      return graph_.load(node->buffer, subscripts);
    });
  }

  void add_write(std::size_t version) {
    const Expr value = from_series(version, [](const VersionRead&) -> Expr { return nullptr; });
    const Series& series = allocate(version, 0);
    const Exprs indices = graph_.indices(0, series.buffer->shape);
    Exprs place = indices;
    place.erase(place.begin() + static_cast<std::ptrdiff_t>(series.time_axis));
    const Expr moved = substitute(graph_, value, {0, place});
    out_.add({series.buffer->shape,
              ir::Write{{{series.buffer, indices,
                          at_step({&moved, 1}, step_at(series.direction, indices[series.time_axis]))[0]}}}});
  }

  // The versions of a cycle that the next step reads. None unless each point reads only its own last step.
  Cycle carried_by(const Cycle& cycle) const {
    const Extents& shape = target_of(cycle[0]).shape;
    Cycle carried;
    for (const std::size_t version : cycle) {
      if (target_of(version).shape != shape) return {};
      for (const VersionRead& read : versions_.all[version].reads) {
        if (std::ranges::count(cycle, read.version) == 0) continue;
        const Exprs place = target_of(read.version).without_time(read.load->subscripts());
        for (std::size_t axis = 0; axis < place.size(); ++axis) {
          if (place[axis] != graph_.index(0, axis, shape[axis]) && (shape[axis] > 1 || !place[axis]->speculatable))
            return {};
        }
        if (read.lag > 1) return {};
        if (read.lag == 1 && std::ranges::count(carried, read.version) == 0) carried.push_back(read.version);
      }
    }
    std::ranges::sort(carried);
    return carried;
  }

  bool add_scan(const Cycle& cycle) {
    const Cycle carried = carried_by(cycle);
    if (carried.empty()) return false;
    Exprs inlined(versions_.all.size());
    for (const std::size_t version : cycle) {
      inlined[version] = from_series(version, [&](const VersionRead& read) {
        const auto part = static_cast<std::size_t>(std::ranges::find(carried, read.version) - carried.begin());
        return read.lag == 0 ? inlined[read.version] : graph_.parameter(0, part, read.load->type);
      });
    }
    // The old contents come first, unless the first step's reads lie outside the array and so are never reached.
    const auto has_past = [&](std::size_t version) {
      const LoopTarget& target = target_of(version);
      const std::int64_t before = target.start - target.direction;
      return !target.time_axis || (before >= 0 && before < target.buffer->shape[*target.time_axis]);
    };
    const std::int64_t lead = has_past(carried[0]) ? 1 : 0;
    if (has_past(carried.back()) != has_past(carried[0])) return false;
    Extents domain = target_of(cycle[0]).shape;
    const Exprs place = graph_.indices(0, domain);
    domain.push_back(steps_ + lead);
    const Expr step = graph_.sub(graph_.indices(0, domain).back(), graph_.integer(lead));
    const Expr starts = graph_.lt(step, graph_.integer(0));
    Exprs next, first;
    for (const std::size_t version : carried) {
      const LoopTarget& target = target_of(version);
      next.push_back(inlined[version]);
      first.push_back(graph_.load(target.buffer, target.time_axis ? in_history(target, place, step) : place));
    }
    next = at_step(next, step);
    const std::optional<ir::ScannedSteps> steps = as_scan(graph_, next, starts, first);
    if (!steps) return false;
    ir::Scan scan{1, steps->monoid, steps->term, {}};
    for (std::size_t k = 0; k < carried.size(); ++k) {
      const Series& series = allocate(carried[k], lead);
      scan.assignments.push_back(
          {series.buffer, series.subscripts(graph_, place, step), choose(graph_, starts, first[k], next[k])});
    }
    out_.add({domain, std::move(scan)});
    return true;
  }

  ir::Program& program_;
  ir::Graph& graph_;
  Versions versions_;
  std::int64_t steps_;
  Expr step_;
  std::vector<Series> series_;
  builder::Builder out_;
};

}  // namespace

void scan_recurrences(ir::Program& program, const Traits& traits) {
  const auto is_long = [](const ir::Loop& loop) { return loop.count >= fewest_scanned_steps; };
  const auto has_effects = [](const ir::Kernel& kernel) { return effects_of(kernel) != nullptr; };
  if (traits.most_scanned_points == 0 || std::ranges::none_of(program.loops, is_long) ||
      std::ranges::any_of(program.kernels, has_effects))
    return;
  std::vector<builder::Run> runs = builder::take_runs(program);
  for (std::size_t k = 0; k < runs.size(); k = builder::end_of_nest(runs, k)) {
    builder::Run& run = runs[k];
    if (!run.steps || run.steps->counts.size() > 1 || builder::end_of_nest(runs, k) > k + 1) continue;
    const std::int64_t steps = run.steps->counts[0];
    if (steps < fewest_scanned_steps) continue;
    // As in `t > 0 ? h[t-1] : 0`, a check would hide which step is read.
    program.kernels = run.kernels;
    drop_guarded_checks(program);
    const std::vector<ir::Kernel> unchecked = std::exchange(program.kernels, {});
    std::optional<Versions> versions = find_versions(program, unchecked, steps);
    if (!versions) continue;
    LoopScanner scanner(program, std::move(*versions), steps);
    if (!scanner.expand(traits)) continue;
    scanner.finish(std::span(runs).first(k));
    for (ir::Kernel& kernel : scanner.kernels) {
      for (const ir::Kernel& given : run.kernels)
        kernel.statements.insert(given.statements.begin(), given.statements.end());
    }
    run = {std::move(scanner.kernels)};
  }
  builder::put_runs(program, std::move(runs));
}

}  // namespace ricci::transform
