// A recurrence with few points leaves most of a device idle. If each value that one step hands to the next is linear
// in its own past, or in that of a few others, the loop becomes a Scan for each of those, and a kernel over all steps
// for everything else.
#include <algorithm>
#include <cstdlib>
#include <set>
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
#include "transform/steps/steps.hpp"

namespace ricci::transform {
namespace {

using builder::Extents;
using ir::Expr;
using ir::Exprs;
using Cycle = std::vector<std::size_t>;
/// A part of a scan's state: a version, as it was so many steps before.
using Carried = std::pair<std::size_t, std::int64_t>;

// A scan gains nothing on a short loop. But it costs little there, and a longer run then has nothing to compile.
constexpr std::int64_t fewest_scanned_steps = 8, fewest_steps_along_time = 64;
// A larger matrix of gains would not stay in registers.
constexpr std::size_t most_mixed_parts = 4;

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
      if (is_cycle(cycle) && !add_scan(cycle, traits)) return false;
      for (const std::size_t version : cycle) {
        if (series_[version].buffer == nullptr) add_write(version);
      }
    }
    return true;
  }

  /// Leaves in each array what the loop would have. The kernels so far, `earlier` among them, use another slot for a
  /// history's old contents, so that the scan itself can write the new.
  void finish(std::span<builder::Run> earlier) {
    for (const LoopTarget& target : versions_.targets) {
      const Series& series = series_[target.last];
      const std::uint32_t slot = target.buffer->slot;
      const bool is_own = program_.slots[slot].role != ir::Slot::Role::input && !is_complex(out_.dtype(slot));
      const bool is_whole = series.parts == 1 && series.buffer->shape == target.buffer->shape;
      if (is_own && (is_whole || target.time_axis)) {
        const ir::Buffer* const old = out_.buffer_like(*target.buffer);
        for (builder::Run& run : earlier) rename_slot(graph_, run.kernels, slot, old->slot);
        rename_slot(graph_, kernels, slot, old->slot);
        is_whole ? rename_slot(graph_, kernels, series.buffer->slot, slot) : copy_borders(target, old);
        if (is_whole) continue;
      }
      if (target.time_axis) {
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
    /// Its place among those that share the buffer.
    std::size_t part = 0, parts = 1;

    Exprs subscripts(ir::Graph& graph, Exprs place, Expr step) const {
      ir::Linear time{direction > 0 ? lead : buffer->shape[time_axis + (parts > 1 ? 1 : 0)] - 1 - lead, {}};
      time.add(ir::linear_form(step), direction);
      place.insert(place.begin() + static_cast<std::ptrdiff_t>(time_axis), build(graph, time));
      return at_part(graph, std::move(place), part, parts);
    }
    Expr at(ir::Graph& graph, const Exprs& place, Expr step) const {
      return graph.load(buffer, subscripts(graph, place, step));
    }
  };

  const LoopTarget& target_of(std::size_t version) const { return versions_.targets[versions_.all[version].target]; }

  // Then steps would gather each point's element from another cache line, while a scan reads whole vectors. That pays
  // however many points there are, if the history is kept anyway, its rows are long and the operation is light.
  bool lies_along_time(const Cycle& cycle) const {
    return steps_ >= fewest_steps_along_time && std::ranges::all_of(cycle, [&](std::size_t version) {
             const LoopTarget& target = target_of(version);
             const Exprs nodes = ir::postorder({&versions_.all[version].value, 1});
             return target.time_axis && std::abs(target.buffer->strides[*target.time_axis]) == 1 &&
                    program_.slots[target.buffer->slot].role != ir::Slot::Role::temporary &&
                    std::ranges::none_of(nodes, [](Expr node) {
                      return node->op == ir::Op::call && node->callee->name() == "logaddexp";
                    });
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

  // The slices before the first step and after the last keep their old contents.
  void copy_borders(const LoopTarget& target, const ir::Buffer* old) {
    const std::size_t axis = *target.time_axis;
    const std::int64_t low = target.direction > 0 ? target.start : target.start - (steps_ - 1);
    for (const auto& [first, end] : {std::pair(std::int64_t{0}, low), std::pair(low + steps_, old->shape[axis])}) {
      if (first >= end) continue;
      Extents domain = old->shape;
      domain[axis] = end - first;
      Exprs place = graph_.indices(0, domain);
      place[axis] = graph_.add(place[axis], graph_.size(first));
      out_.add({domain, ir::Write{{{target.buffer, place, graph_.load(old, place)}}}});
    }
  }

  const Series& allocate(std::size_t version, std::int64_t lead, std::size_t parts = 1) {
    const LoopTarget& target = target_of(version);
    Series& series = series_[version] = {nullptr, target.time_axis.value_or(0), target.direction, lead, 0, parts};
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
    series.buffer = add_states(program_, target.buffer->type, parts, shape);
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

  // The versions of a cycle that later steps read. None unless each point reads only its own last few steps.
  std::vector<Carried> carried_by(const Cycle& cycle) const {
    const Extents& shape = target_of(cycle[0]).shape;
    std::set<Carried> carried;
    for (const std::size_t version : cycle) {
      if (target_of(version).shape != shape) return {};
      for (const VersionRead& read : versions_.all[version].reads) {
        if (std::ranges::count(cycle, read.version) == 0) continue;
        const Exprs place = target_of(read.version).without_time(read.load->subscripts());
        for (std::size_t axis = 0; axis < place.size(); ++axis) {
          if (place[axis] != graph_.index(0, axis, shape[axis]) && (shape[axis] > 1 || !place[axis]->speculatable))
            return {};
        }
        if (std::cmp_greater(read.lag, most_mixed_parts)) return {};
        for (std::int64_t lag = 1; lag <= read.lag; ++lag) carried.emplace(read.version, lag);
      }
    }
    return {carried.begin(), carried.end()};
  }

  // Whether the array has a slice for what a part holds before the first step. If not, no read of it is ever reached.
  bool has_past(const Carried& part) const {
    const LoopTarget& target = target_of(part.first);
    const std::int64_t before = target.start - target.direction * part.second;
    return !target.time_axis || (before >= 0 && before < target.buffer->shape[*target.time_axis]);
  }

  // Composing two matrices takes the cube of their side, so they pay for fewer points: eight times as many if steps
  // would gather them.
  std::size_t most_parts_for(const Cycle& cycle, const Traits& traits) const {
    const std::int64_t points = ir::volume(target_of(cycle[0]).shape) / (lies_along_time(cycle) ? 8 : 1);
    const std::int64_t most_operations = traits.most_scanned_points / std::max<std::int64_t>(points, 1);
    std::size_t parts = most_mixed_parts;
    while (parts > 1 && std::cmp_greater(parts * parts * parts, most_operations)) --parts;
    return parts;
  }

  bool add_scan(const Cycle& cycle, const Traits& traits) {
    const std::vector<Carried> carried = carried_by(cycle);
    if (carried.empty()) return false;
    const auto state_of = [&](std::size_t version, std::int64_t lag) {
      const auto part = std::ranges::find(carried, Carried(version, lag)) - carried.begin();
      return graph_.parameter(0, static_cast<std::size_t>(part), target_of(version).buffer->type);
    };
    Exprs inlined(versions_.all.size());
    for (const std::size_t version : cycle) {
      inlined[version] = from_series(version, [&](const VersionRead& read) {
        return read.lag == 0 ? inlined[read.version] : state_of(read.version, read.lag);
      });
    }
    // The old contents come first.
    const std::int64_t lead = has_past(carried[0]) ? 1 : 0;
    if (std::ranges::any_of(carried,
                            [&](const Carried& part) { return part.second == 1 && has_past(part) != (lead == 1); }))
      return false;
    Extents domain = target_of(cycle[0]).shape;
    const Exprs place = graph_.indices(0, domain);
    domain.push_back(steps_ + lead);
    const Expr step = graph_.sub(graph_.indices(0, domain).back(), graph_.integer(lead));
    const Expr starts = graph_.lt(step, graph_.integer(0));
    Exprs next, first;
    for (const Carried& part : carried) {
      const auto [version, lag] = part;
      const LoopTarget& target = target_of(version);
      next.push_back(lag == 1 ? inlined[version] : state_of(version, lag - 1));
      const Expr earlier = graph_.sub(step, graph_.integer(lag - 1));
      const Exprs past = target.time_axis ? in_history(target, place, earlier) : place;
      first.push_back(has_past(part) ? graph_.load(target.buffer, past) : graph_.integer(0, target.buffer->type));
    }
    next = at_step(next, step);
    const std::optional<ir::ScannedSteps> steps = as_scan(graph_, next, starts, first, most_parts_for(cycle, traits));
    if (!steps) return false;
    ir::Scan scan{1, steps->monoid, steps->term, {}};
    Series series = allocate(carried[0].first, lead, carried.size());
    for (std::size_t k = 0; k < carried.size(); ++k) {
      series.part = k;
      if (carried[k].second == 1) series_[carried[k].first] = series;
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
    unroll_lags(program);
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
