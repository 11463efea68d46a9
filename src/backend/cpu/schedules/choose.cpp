// Picks the axis for the lanes, offers the kernel to each schedule in turn, and cuts the work for tasks.
#include <algorithm>
#include <thread>

#include "backend/cpu/schedules/gains.hpp"
#include "backend/cpu/schedules/prepare.hpp"
#include "backend/cpu/schedules/schedules.hpp"
#include "ir/linear_steps.hpp"
#include "ir/rewrite.hpp"
#include "ir/segments.hpp"
#include "schedule/choice.hpp"

namespace ricci::backend::cpu {
namespace {

// A monoid that differs from one output to the next cannot be applied to a buffer of them.
bool monoid_varies(const ir::Kernel& kernel) {
  const ir::Monoid* monoid = sink_monoid(kernel);
  return monoid != nullptr && (monoid->combine->axes | monoid->identity->axes) != 0;
}

// Sets the schedule's cycles as well. With no axis, only inner folds have lanes.
Axis choose_lanes(Draft& draft) {
  const CostModel& model = draft.model;
  const std::size_t rank = model.domain.size();
  Axis best;
  double lowest = model.cost_with_inner_lanes();
  for (std::size_t axis = 0; axis < rank && model.code_size <= most_vectorised_statements; ++axis) {
    const bool is_free = !model.keeps_order() || (axis < model.outputs && model.outputs < rank);
    if (!is_free && axis + 1 != rank) continue;
    const double cost = model.cost_with_lanes_along(axis);
    if (cost <= lowest) std::tie(best, lowest) = std::pair(axis, cost);
  }
  double bytes = 0;
  for (const Use& use : model.uses) {
    if (model.is_dense(use)) bytes += use.weight * static_cast<double>(use.bytes());
  }
  // Edges are all tests and masks, which overlap badly.
  draft.schedule.cycles = std::max(lowest / (draft.request.edges ? 1 : 3), bytes / 16);
  return best;
}

// As for a long run, so that every number of steps gets the same code.
Axis choose_lanes_for_steps(Draft& draft) {
  ir::Kernel longer = draft.model.kernel;
  longer.domain.back() = 1 << 12;
  const CostModel model(longer, draft.request.isa);
  Draft trial(model, draft.request);
  const Axis axis = choose_lanes(trial);
  draft.schedule.cycles = trial.schedule.cycles;
  return axis;
}

// A processor gathers no faster than it loads one by one, and a short row would also waste lanes.
bool mostly_gathers(const InnerFold& fold) {
  constexpr double most_operations_for_gather = 12;
  if (!ir::is_ragged(fold.node)) return false;
  double gathers = 0;
  for (const ir::Expr node : ir::postorder(fold.node->operands.first(1))) {
    if (node->op == ir::Op::fold && node->uses_level(fold.node->level)) return false;
    if (node->op != ir::Op::load || !node->uses_level(fold.node->level)) continue;
    gathers += ir::linear_form(node->subscripts()[0]).coefficient(fold.node->level, 0) == 0 ? 1 : 0;
  }
  return fold.operations <= most_operations_for_gather * gathers * static_cast<double>(fold.terms);
}

void style_inner_folds(Draft& draft) {
  const CostModel& model = draft.model;
  FoldStyle& style = draft.schedule.inner_style;
  if (!model.contains(ir::Op::fold)) return;
  std::int64_t shortest = INT64_MAX;
  for (const ir::Expr node : ir::postorder(ir::roots(model.kernel))) {
    if (node->op != ir::Op::fold) continue;
    double terms = 1;
    for (const ir::Expr extent : node->extents()) terms *= static_cast<double>(extent->range.high);
    style.blocked = style.blocked || terms > most_unblocked_inner_terms;
  }
  for (const InnerFold& fold : model.inner_folds) shortest = std::min(shortest, fold.length);
  const bool in_scalar_code = draft.schedule.fuses_rows || (!draft.column && draft.schedule.sink_style.lanes == 1);
  if (std::ranges::any_of(model.inner_folds, ir::is_ragged, &InnerFold::node)) style.uniform_lanes = model.lanes;
  if (!in_scalar_code || model.code_size > most_vectorised_statements ||
      std::ranges::any_of(model.inner_folds, mostly_gathers))
    return;
  style.lanes = model.lanes;
  if (!draft.is_plain() && shortest >= least_unrolled_vectors * style.lanes)
    style.unroll = style.accumulators = style.interleave = std::max(2, draft.copies(4));
  style.assumes_no_nan = !draft.is_plain() && shortest >= least_watched_steps * style.lanes;
  if (style.unroll > 1 &&
      std::ranges::all_of(model.inner_folds, [](const InnerFold& fold) { return fold.node->traits.stabilised; })) {
    style.unroll = terms_in_a_group;
    style.accumulators = 1;
  }
}

// Lets tasks share the folded axes, if there would be too few otherwise.
void split_folds(Draft& draft) {
  const CostModel& model = draft.model;
  Schedule& schedule = draft.schedule;
  double boxes = 1;
  for (std::size_t axis = 0; axis < model.outputs; ++axis) {
    const std::int64_t tile = axis == draft.row      ? schedule.rows
                              : axis == draft.column ? schedule.lanes * schedule.vectors
                                                     : 1;
    boxes *= static_cast<double>(divide_up(model.domain[axis], std::max(tile, schedule.least[axis])));
  }
  const double state_bytes = model.points / model.terms * 8 * static_cast<double>(sink_monoid(model.kernel)->size());
  const double cycles = schedule.cycles * model.points;
  const bool any_length = ir::scans_steps(model.kernel);
  const double splits =
      std::max(any_length ? 2.0 : 0.0,
               std::min({tasks_for(cycles) / boxes, model.terms / (draft.column ? least_terms_in_a_split : 1),
                         split_state_budget / (state_bytes + 128 * boxes)}));
  schedule.splits = (boxes < draft.enough_tasks || cycles / boxes > longest_unsplit_cycles) && splits >= 2 &&
                    draft.may_split && !draft.request.edges && !monoid_varies(model.kernel);
  schedule.keeps_state = schedule.keeps_state || schedule.splits;

  Extents extents, least, most;
  for (const std::size_t axis : draft.folded) {
    extents.push_back(model.domain[axis]);
    least.push_back(axis == draft.blocked ? schedule.block : 1);
    most.push_back(schedule.most[axis]);
  }
  if (model.keeps_order()) least.assign(least.size(), 1);
  const Extents box =
      schedule.splits ? grow_box(extents, least, most, Extents(extents.size(), 1), model.terms / splits) : extents;
  for (std::size_t k = 0; k < box.size(); ++k)
    schedule.least[draft.folded[k]] = schedule.most[draft.folded[k]] = box[k];

  const FoldStyle& style = schedule.sink_style;
  double in_a_row = 1;
  for (std::size_t k = 0; k < box.size(); ++k) {
    in_a_row =
        draft.folded[k] == draft.blocked ? static_cast<double>(schedule.block) : in_a_row * static_cast<double>(box[k]);
  }
  schedule.sink_style.blocked =
      !schedule.resumes && (schedule.splits || !std::holds_alternative<ir::Scan>(model.kernel.sink)) &&
      (any_length || in_a_row / style.lanes / style.accumulators >
                         (schedule.rows * schedule.vectors >= 8 ? most_unblocked_tile_terms : most_unblocked_terms));
}

// As tall as leaves several boxes for each core. Where outputs are cut has no effect on their values.
void heighten_boxes(Draft& draft) {
  Schedule& schedule = draft.schedule;
  const auto width = static_cast<double>(std::min(draft.extent(draft.column), schedule.most[*draft.column]));
  const double rows = draft.model.points / draft.model.terms / width /
                      (tall_boxes_for_a_core * std::max(1U, std::thread::hardware_concurrency()));
  schedule.least[*draft.row] =
      std::clamp(static_cast<std::int64_t>(rows), schedule.least[*draft.row], schedule.most[*draft.row]);
}

template <class Match, class Tune>
bool offer(std::string_view name, Draft& draft, Match match, Tune tune) {
  const auto found = schedule::attempt(name, [&] { return match(draft); });
  if (found) tune(draft, *found);
  return found.has_value();
}

void settle_for(std::string_view name, Draft& draft, void (*tune)(Draft&)) {
  schedule::record_attempt(name, /*general=*/true, [&] {
    tune(draft);
    return true;
  });
}

// The schedules come in order of the loads that they save.
void tile_across(Draft& draft) {
  const bool may_share_rows = !draft.schedule.fuses_rows;
  if (draft.request.edges) {
    if (may_share_rows) offer("window", draft, match_window, tune_window);
    return;
  }
  if (may_share_rows && offer("all_pairs", draft, match_all_pairs, tune_all_pairs)) return;
  if (may_share_rows && offer("window", draft, match_window, tune_window)) return;
  if (offer("transpose", draft, match_transpose, tune_transpose)) return;
  settle_for("strip", draft, tune_strip);
}

void tile_along(Draft& draft) {
  if (draft.request.edges) return;
  if (offer("transpose", draft, match_transpose, tune_transpose)) return;
  if (offer("all_pairs", draft, match_all_pairs, tune_all_pairs)) return;
  settle_for("along", draft, tune_along);
}

void tune_write(Draft& draft) {
  if (!draft.column) return;
  offer("rows", draft, match_rows, tune_rows);
  tile_across(draft);
}

void tune_reduce(Draft& draft, const ir::Reduce& reduce) {
  if (monoid_varies(draft.model.kernel)) return;
  if (draft.column) tile_across(draft);
  if (draft.schedule.sink_style.lanes > 1) tile_along(draft);
  if (!reduce.side_outputs.empty())
    draft.schedule.streams = draft.outgrows_cache(draft.lanes_axis(), draft.model.lanes);
}

void tune_scan(Draft& draft) {
  Schedule& schedule = draft.schedule;
  draft.enough_tasks = enough_scan_tasks;
  schedule.streams = !draft.column && draft.outgrows_cache(draft.folded.back(), schedule.sink_style.lanes);
  if (ir::scans_steps(draft.model.kernel)) schedule.lookahead = prefetch_past_stores.bytes;
  schedule.keeps_state = draft.column.has_value();
  if (draft.column) schedule.least[*draft.column] = schedule.most[*draft.column] = scan_strip_columns;
}

void tune_sink(Draft& draft) {
  const CostModel& model = draft.model;
  Schedule& schedule = draft.schedule;
  if (!runs_in_tiles(model.kernel)) draft.prefetch(prefetch_past_stores);
  match(
      model.kernel, [&](const ir::Write&) { tune_write(draft); },
      [&](const ir::Reduce& reduce) { tune_reduce(draft, reduce); },
      [&](const ir::Scatter&) { settle_for("scatter", draft, tune_scatter); },
      [&](const ir::Scan&) { settle_for("scan", draft, tune_scan); },
      [](const ir::OneOf<ir::Select, ir::Sort> auto&) {});
  if (!draft.folded.empty()) {
    // Each copy of a long finaliser would take as long to compile as the rest.
    const int copies = schedule.rows * schedule.vectors;
    if (copies > 1 && model.final_operations * copies > 2 * unrolling_budget) schedule.keeps_state = true;
    split_folds(draft);
  }
  if (draft.prefers_tall_boxes && !schedule.splits) heighten_boxes(draft);
}

// Puts the nest's axes in the schedule's order.
void arrange(Draft& draft, schedule::Nest& nest) {
  Schedule& schedule = draft.schedule;
  ir::Kernel& kernel = nest.kernel;
  std::vector<Axis> order;
  for (std::size_t axis = 0; axis < draft.model.outputs; ++axis) {
    if (axis != draft.row && axis != draft.column) order.emplace_back(axis);
  }
  if (draft.row || draft.packs_for_folds || order.empty()) order.push_back(draft.row);
  schedule.column = order.size();
  order.push_back(draft.column);
  order.insert(order.end(), draft.folded.begin(), draft.folded.end());

  Extents domain, least, most;
  ir::Exprs indices(kernel.domain.size());
  for (std::size_t k = 0; k < order.size(); ++k) {
    const Axis axis = order[k];
    domain.push_back(draft.extent(axis));
    const bool single = !axis || (schedule.keeps_state && schedule.bins != BinSharing::private_ && k < schedule.row());
    least.push_back(single ? 1 : schedule.least[*axis]);
    most.push_back(single ? 1 : schedule.most[*axis]);
    if (axis) indices[*axis] = nest.graph->index(0, k, domain.back());
    if (axis && axis == draft.blocked) schedule.blocked_axis = k;
    if (draft.packs_for_folds && k > schedule.column) schedule.panel_reuse |= std::uint64_t{1} << k;
    schedule.source_axes.push_back(axis);
  }
  if (draft.packs_for_rows) schedule.panel_reuse = std::uint64_t{1} << schedule.row();
  if (schedule.keeps_state && schedule.bins != BinSharing::private_) {
    most[schedule.column] = std::min(most[schedule.column], most_state_columns);
    most[schedule.row()] =
        std::min(most[schedule.row()], most_states / std::min(most[schedule.column], domain[schedule.column]));
  }
  if (!std::is_sorted(draft.folded.begin(), draft.folded.end()))
    sink_monoid(kernel)->append = sink_monoid(kernel)->combine;
  ir::substitute_indices(*nest.graph, kernel, indices);
  kernel.domain = domain;
  schedule.least = least;
  schedule.most = most;
}

}  // namespace

void Schedule::mix_into(Digest& key) const {
  key.mix(column)
      .mix(lanes)
      .mix(vectors)
      .mix(rows)
      .mix(interleave)
      .mix(transposes)
      .mix(spreads_rows)
      .mix(is_thin)
      .mix(lookahead)
      .mix(streams);
  sink_style.mix_into(key);
  inner_style.mix_into(key);
  key.mix(keeps_state)
      .mix(wide_state)
      .mix(resumes)
      .mix(splits)
      .mix(blocked_axis)
      .mix(panel_reuse)
      .mix(packs_rows)
      .mix(fuses_rows)
      .mix(caches_row)
      .mix(fetches_next_row);
  key.mix(bins).mix(replicas);
}

Schedule choose_schedule(schedule::Nest& nest, const Request& request) {
  prepare_for_scheduling(nest);
  const CostModel model(nest.kernel, request.isa);
  Draft draft(model, request);
  Schedule& schedule = draft.schedule;
  const bool any_length = ir::scans_steps(nest.kernel);
  const Axis axis = any_length ? choose_lanes_for_steps(draft) : choose_lanes(draft);
  if (axis && *axis >= model.outputs) {
    schedule.sink_style.lanes = any_length ? model.lanes : model.lanes_for(model.domain[*axis]);
    draft.move_folded(*axis);
  } else if (axis) {
    draft.column = axis;
    schedule.lanes = model.lanes_for(model.domain[*axis]);
  }
  tune_gains(draft, nest);
  tune_sink(draft);
  style_inner_folds(draft);
  arrange(draft, nest);
  return schedule;
}

}  // namespace ricci::backend::cpu
