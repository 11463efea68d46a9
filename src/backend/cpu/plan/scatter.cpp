// How a Scatter's tasks share its bins. No way uses atomics, so all give the same bits on every run.
#include <algorithm>

#include "backend/cpu/plan/planner.hpp"

namespace ricci::backend::cpu {
namespace {

constexpr double private_budget = 16 << 20, most_private_tasks = 64;
// Clearing and merging a private bin costs about as much as a few points do.
constexpr double least_points_per_bin = 8;

// The longest axis that some subscript follows alone, so that points which differ along it never meet.
Axis separating_axis(const Draft& draft, const ir::Scatter& scatter) {
  Axis best;
  for (const ir::Expr subscript : scatter.subscripts) {
    const ir::Linear form = ir::linear_form(subscript);
    if (form.terms.size() != 1 || form.terms[0].atom->op != ir::Op::index) continue;
    const std::size_t axis = form.terms[0].atom->position;
    const std::int64_t pieces = draft.extent(axis) / (axis == draft.column ? 64 : 1);
    if (pieces >= 8 && draft.extent(axis) > draft.extent(best)) best = axis;
  }
  return best;
}

}  // namespace

void plan_scatter(Draft& draft) {
  const Survey& survey = draft.survey;
  Plan& plan = draft.plan;
  const auto& scatter = std::get<ir::Scatter>(survey.kernel.sink);
  const auto bins = static_cast<double>(std::max<std::int64_t>(1, ir::volume(scatter.targets[0]->shape)));
  const double tasks = tasks_for(plan.cycles * survey.points);

  const int replicas = survey.keeps_order() || draft.is_plain() ? 1 : bins <= 512 ? 4 : bins <= 2048 ? 2 : 1;
  const double copy_bytes = bins * replicas * 8 * static_cast<double>(scatter.monoid.size());
  const double copies = std::min({tasks, most_private_tasks, private_budget / copy_bytes,
                                  survey.points / (least_points_per_bin * bins * replicas)});
  const Axis separating = separating_axis(draft, scatter);
  if (copies >= (separating ? 8 : 2)) {
    plan.bins = Bins::private_;
    plan.replicas = replicas;
    plan.keeps_state = plan.splits = true;
    plan.least = plan.most = grow_box(survey.domain, plan.least, plan.most, Extents(survey.domain.size(), 1),
                                      survey.points / static_cast<int>(copies));
    return;
  }
  for (std::size_t axis = 0; axis < survey.domain.size(); ++axis) {
    if (axis != separating) plan.least[axis] = survey.domain[axis];
  }
  if (separating) {
    if (separating == draft.column) plan.least[*separating] = 64;
  } else if (tasks > 1) {
    plan.bins = Bins::partitioned;
  }
}

}  // namespace ricci::backend::cpu
