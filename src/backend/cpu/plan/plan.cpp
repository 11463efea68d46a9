#include "backend/cpu/plan/plan.hpp"

#include <algorithm>
#include <thread>

#include "backend/cpu/plan/panels.hpp"
#include "backend/cpu/plan/planner.hpp"
#include "backend/cpu/plan/prepare.hpp"
#include "ir/rewrite.hpp"

namespace ricci::backend::cpu {
namespace {

// Larger kernels stay scalar: they would take too long to compile.
constexpr std::size_t most_vectorised_statements = 5'000;
// A run can be stopped only between tasks.
constexpr double longest_task_cycles = 1e9;
// An accumulator may take this many terms in a row before rounding errors matter.
constexpr double most_unblocked_terms = 64;
constexpr std::int64_t longest_kept_row = 1 << 18, longest_fetched_row = 1 << 14;
constexpr double split_state_budget = 16 << 20;

template <class Sink>
bool is(const ir::Kernel& kernel) {
  return std::holds_alternative<Sink>(kernel.sink);
}

// A monoid that differs from one output to the next cannot be applied to a buffer of them.
bool monoid_varies(const ir::Kernel& kernel) {
  const ir::Monoid* monoid = sink_monoid(kernel);
  return monoid != nullptr && (monoid->combine->axes | monoid->identity->axes) != 0;
}

// Sets the plan's cycles as well. With no axis, only inner folds have lanes.
Axis choose_lanes(Draft& draft) {
  const Survey& survey = draft.survey;
  const std::size_t rank = survey.domain.size();
  Axis best;
  double lowest = survey.cost_with_inner_lanes();
  for (std::size_t axis = 0; axis < rank && survey.code_size <= most_vectorised_statements; ++axis) {
    const bool is_free = !survey.keeps_order() || (axis < survey.outputs && survey.outputs < rank);
    if (!is_free && axis + 1 != rank) continue;
    const double cost = survey.cost_with_lanes_along(axis);
    if (cost <= lowest) std::tie(best, lowest) = std::pair(axis, cost);
  }
  double bytes = 0;
  for (const Use& use : survey.uses) {
    if (survey.is_dense(use)) bytes += use.weight * static_cast<double>(use.bytes());
  }
  // Edges are all tests and masks, which overlap badly.
  draft.plan.cycles = std::max(lowest / (draft.request.edges ? 1 : 3), bytes / 16);
  return best;
}

void style_inner_folds(Draft& draft) {
  const Survey& survey = draft.survey;
  FoldStyle& style = draft.plan.inner_style;
  if (!survey.contains(ir::Op::fold)) return;
  std::int64_t shortest = INT64_MAX;
  for (const ir::Expr node : ir::postorder(ir::roots(survey.kernel))) {
    if (node->op != ir::Op::fold) continue;
    double terms = 1;
    for (const ir::Expr extent : node->extents()) terms *= static_cast<double>(extent->range.high);
    style.blocked = style.blocked || terms > 4 * most_unblocked_terms;
  }
  for (const InnerFold& fold : survey.inner_folds) shortest = std::min(shortest, fold.length);
  const bool in_scalar_code = draft.plan.fuses_rows || (!draft.column && draft.plan.sink_style.lanes == 1);
  if (!in_scalar_code || survey.code_size > most_vectorised_statements) return;
  style.lanes = survey.lanes;
  if (!draft.is_plain() && shortest >= 8 * style.lanes)
    style.unroll = style.accumulators = style.interleave = std::max(2, draft.copies(4));
  style.hasty = !draft.is_plain() && shortest >= least_hasty_steps * style.lanes;
  if (style.unroll > 1 && std::ranges::all_of(survey.inner_folds, [](const InnerFold& fold) {
        return fold.node->traits.reducer == ir::Reducer::logsumexp;
      })) {
    style.unroll = terms_in_a_group;
    style.accumulators = 1;
  }
}

// Lets tasks share the folded axes, if there would be too few otherwise.
void split_folds(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  double boxes = 1;
  for (std::size_t axis = 0; axis < survey.outputs; ++axis) {
    const std::int64_t tile = axis == draft.row ? plan.rows : axis == draft.column ? plan.lanes * plan.vectors : 1;
    boxes *= static_cast<double>(divide_up(survey.domain[axis], std::max(tile, plan.least[axis])));
  }
  const double state_bytes = survey.points / survey.terms * 8 * static_cast<double>(sink_monoid(survey.kernel)->size());
  const double cycles = plan.cycles * survey.points;
  const double splits = std::min({tasks_for(cycles) / boxes, survey.terms / (draft.column ? 64 : 1),
                                  split_state_budget / (state_bytes + 128 * boxes)});
  plan.splits = (boxes < draft.enough_tasks || cycles / boxes > longest_task_cycles) && splits >= 2 &&
                !draft.request.edges && !monoid_varies(survey.kernel);
  plan.keeps_state = plan.keeps_state || plan.splits;

  Extents extents, least, most;
  for (const std::size_t axis : draft.folded) {
    extents.push_back(survey.domain[axis]);
    least.push_back(axis == draft.blocked ? plan.block : 1);
    most.push_back(plan.most[axis]);
  }
  if (survey.keeps_order()) least.assign(least.size(), 1);
  const Extents box =
      plan.splits ? grow_box(extents, least, most, Extents(extents.size(), 1), survey.terms / splits) : extents;
  for (std::size_t k = 0; k < box.size(); ++k) plan.least[draft.folded[k]] = plan.most[draft.folded[k]] = box[k];

  const FoldStyle& style = plan.sink_style;
  double in_a_row = 1;
  for (std::size_t k = 0; k < box.size(); ++k) {
    in_a_row =
        draft.folded[k] == draft.blocked ? static_cast<double>(plan.block) : in_a_row * static_cast<double>(box[k]);
  }
  plan.sink_style.blocked = !plan.resumes && in_a_row / style.lanes / style.accumulators >
                                                 most_unblocked_terms * (plan.rows * plan.vectors >= 8 ? 6 : 1);
}

// As tall as leaves several boxes for each core. Where outputs are cut has no effect on their values.
void heighten_boxes(Draft& draft) {
  Plan& plan = draft.plan;
  const auto width = static_cast<double>(std::min(draft.extent(draft.column), plan.most[*draft.column]));
  const double rows =
      draft.survey.points / draft.survey.terms / width / (8.0 * std::max(1U, std::thread::hardware_concurrency()));
  plan.least[*draft.row] = std::clamp(static_cast<std::int64_t>(rows), plan.least[*draft.row], plan.most[*draft.row]);
}

void plan_sink(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  // Their stores and carried totals hold up the loads that would show the processor what to fetch.
  if (!is<ir::Write>(survey.kernel) && !is<ir::Reduce>(survey.kernel) && draft.share_of_cache() > 0.5)
    plan.lookahead = 2048;
  if (is<ir::Scatter>(survey.kernel)) return plan_scatter(draft);
  if (is<ir::Scan>(survey.kernel)) {
    draft.enough_tasks = 8;
    plan.streams = !draft.column && draft.outgrows_cache(draft.folded.back(), plan.sink_style.lanes);
    plan.keeps_state = draft.column.has_value();
    if (draft.column) plan.least[*draft.column] = plan.most[*draft.column] = 1024;
  } else if (!is<ir::Select>(survey.kernel) && !monoid_varies(survey.kernel)) {
    if (draft.column) plan_across(draft);
    if (plan.sink_style.lanes > 1) plan_along(draft);
    if (!assignments_in_passing(survey.kernel).empty())
      plan.streams = draft.outgrows_cache(draft.column.value_or(draft.folded.back()), survey.lanes);
  }
  if (sink_monoid(survey.kernel) != nullptr) {
    // Each copy of a long finaliser would take as long to compile as the rest.
    const int copies = plan.rows * plan.vectors;
    if (copies > 1 && survey.final_operations * copies > 2 * unrolling_budget) plan.keeps_state = true;
    split_folds(draft);
  }
  if (draft.prefers_tall_boxes && !plan.splits) heighten_boxes(draft);
}

// Puts the nest's axes in the plan's order.
void arrange(Draft& draft, schedule::Nest& nest) {
  Plan& plan = draft.plan;
  ir::Kernel& kernel = nest.kernel;
  std::vector<Axis> order;
  for (std::size_t axis = 0; axis < draft.survey.outputs; ++axis) {
    if (axis != draft.row && axis != draft.column) order.emplace_back(axis);
  }
  if (draft.row || draft.packs_for_folds || order.empty()) order.push_back(draft.row);
  plan.column = order.size();
  order.push_back(draft.column);
  order.insert(order.end(), draft.folded.begin(), draft.folded.end());

  Extents domain, least, most;
  ir::Exprs indices(kernel.domain.size());
  for (std::size_t k = 0; k < order.size(); ++k) {
    const Axis axis = order[k];
    domain.push_back(draft.extent(axis));
    const bool single = !axis || (plan.keeps_state && plan.bins != Bins::private_ && k < plan.row());
    least.push_back(single ? 1 : plan.least[*axis]);
    most.push_back(single ? 1 : plan.most[*axis]);
    if (axis) indices[*axis] = nest.graph->index(0, k, domain.back());
    if (axis && axis == draft.blocked) plan.blocked_axis = k;
    if (draft.packs_for_folds && k > plan.column) plan.panel_reuse |= std::uint64_t{1} << k;
    plan.source_axes.push_back(axis);
  }
  if (draft.packs_for_rows) plan.panel_reuse = std::uint64_t{1} << plan.row();
  if (plan.keeps_state && plan.bins != Bins::private_) {
    constexpr std::int64_t most_states = 1 << 17;
    most[plan.column] = std::min<std::int64_t>(most[plan.column], 4096);
    most[plan.row()] = std::min(most[plan.row()], most_states / std::min(most[plan.column], domain[plan.column]));
  }
  if (!std::is_sorted(draft.folded.begin(), draft.folded.end()))
    sink_monoid(kernel)->append = sink_monoid(kernel)->combine;
  ir::substitute_indices(*nest.graph, kernel, indices);
  kernel.domain = domain;
  plan.least = least;
  plan.most = most;
}

}  // namespace

void Plan::mix_into(Digest& key) const {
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
      .mix(keeps_row)
      .mix(fetches_next_row);
  key.mix(bins).mix(replicas);
}

Plan make_plan(schedule::Nest& nest, const Request& request) {
  prepare_for_planning(nest);
  const Survey survey(nest.kernel, request.isa);
  Draft draft(survey, request);
  Plan& plan = draft.plan;
  const Axis axis = choose_lanes(draft);
  if (axis && *axis >= survey.outputs) {
    plan.sink_style.lanes = survey.lanes_for(survey.domain[*axis]);
    draft.move_folded(*axis);
  } else if (axis) {
    draft.column = axis;
    plan.lanes = survey.lanes_for(survey.domain[*axis]);
    plan.fuses_rows =
        is<ir::Write>(nest.kernel) && !survey.has_effects() && !find_row_work(hot_roots(nest.kernel), *axis).empty();
    // Each box of a row runs the row's folds again.
    for (const InnerFold& fold : survey.inner_folds) {
      if (plan.fuses_rows) plan.least[*axis] = std::max(plan.least[*axis], ir::volume(Extents{fold.terms, 16}));
    }
    plan.keeps_row = plan.fuses_rows && !draft.is_plain() && survey.domain[*axis] <= longest_kept_row &&
                     plan.least[*axis] >= survey.domain[*axis];
    plan.fetches_next_row =
        plan.fuses_rows && survey.domain[*axis] <= longest_fetched_row && draft.share_of_cache() > 0.1;
  }
  plan_sink(draft);
  style_inner_folds(draft);
  arrange(draft, nest);
  return plan;
}

}  // namespace ricci::backend::cpu
