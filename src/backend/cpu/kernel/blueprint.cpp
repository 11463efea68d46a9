#include "backend/cpu/kernel/blueprint.hpp"

#include "backend/cpu/kernel/frame.hpp"
#include "base/fail.hpp"

namespace ricci::backend::cpu {

Digest Blueprint::key() const {
  Digest key = generic.key;
  schedule.mix_into(key);
  for (const bool flag : whole) key.mix(flag);
  for (const bool flag : invariant) key.mix(flag);
  return key.mix(polls_in_folds);
}

std::vector<Panel> Blueprint::column_panels() const {
  if (schedule.panel_reuse == 0) return {};
  return find_panels(generic.kernel, schedule.column, schedule.panel_reuse);
}

std::vector<Panel> Blueprint::row_panels() const {
  if (!schedule.packs_rows) return {};
  return find_panels(generic.kernel, schedule.row(), std::uint64_t{1} << schedule.column);
}

std::optional<CachedValue> Blueprint::cached_value() const {
  if (!schedule.caches_row) return {};
  return find_cached_value(*generic.graph, generic.kernel, schedule.column, generic.extents[schedule.column]);
}

std::string generate(const Blueprint& blueprint, const Isa& isa) {
  Code code(isa);
  match(
      blueprint.generic.kernel,
      [&](const ir::OneOf<ir::Write, ir::Reduce> auto&) { add_tile_entries(code, blueprint); },
      [&](const ir::Scatter&) { add_scatter_entries(code, blueprint); },
      [&](const ir::Scan&) { add_scan_entries(code, blueprint); },
      [&](const ir::Select&) { add_select_entries(code, blueprint); },
      [](const ir::Sort&) { internal_error("a sort is not run as one piece"); });
  if (blueprint.schedule.keeps_state) add_state_entries(code, blueprint);
  return code.text(entry_names);
}

}  // namespace ricci::backend::cpu
