#include <fmt/core.h>

#include "backend/cpu/plan/plan.hpp"

namespace ricci::backend::cpu {

std::string describe(const Plan& plan, const ir::Kernel& kernel, const Isa& isa) {
  std::string text(isa.name());
  const auto add = [&](bool applies, std::string_view phrase) {
    if (applies) text.append(", ").append(phrase);
  };
  const FoldStyle& sink = plan.sink_style;
  const bool folds = folded_axes(kernel) > 0;
  add(plan.lanes > 1, fmt::format("{} lanes {}", plan.lanes, folds ? "across the fold" : "along the column"));
  add(sink.lanes > 1, fmt::format("{} lanes along the fold", sink.lanes));
  add(plan.inner_style.lanes > 1, fmt::format("{} lanes along inner folds", plan.inner_style.lanes));
  add(plan.lanes == 1 && sink.lanes == 1 && plan.inner_style.lanes == 1, "scalar");
  add(plan.rows * plan.vectors > 1, fmt::format("{}x{} register tile", plan.rows, plan.vectors));
  add(sink.unroll * sink.rows > 1, fmt::format("{} steps of the fold at once", sink.unroll * sink.rows));
  add(plan.transposes || sink.rows > 1, "register transposes");
  add(plan.panel_reuse != 0 || plan.packs_rows, "packed panels");
  add(plan.blocked_axis != 0, fmt::format("blocks of {}", plan.block));
  add(sink.spread || plan.spreads_rows, "several streams");
  add(plan.streams, "streaming stores");
  add(!assignments_in_passing(kernel).empty(), "writes in passing");
  add(plan.fuses_rows, "fused rows");
  add(plan.keeps_row, "a kept row");
  add(plan.fetches_next_row, "the next row prefetched");
  add(plan.splits && folds, "split fold");
  add(plan.bins == Bins::private_, "private bins");
  add(plan.bins == Bins::partitioned, "partitioned bins");
  return text;
}

}  // namespace ricci::backend::cpu
