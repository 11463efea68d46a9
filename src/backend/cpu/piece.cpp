#include "backend/cpu/piece.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "ir/linear_steps.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "schedule/patterns/bins.hpp"

namespace ricci::backend::cpu {
namespace {

bool is_written(const ir::Program& program, const std::vector<const ir::Buffer*>& written, std::uint32_t slot) {
  return std::any_of(written.begin(), written.end(), [&](const ir::Buffer* buffer) {
    return buffer->slot == slot || program.may_overlap(buffer->slot, slot);
  });
}

std::int64_t fixed_value(const schedule::Generic& generic, ir::Expr size) {
  return static_cast<std::int64_t>(size->is_constant() ? size->bits : generic.arguments[size->position].value);
}

// For one row or column.
std::int64_t bytes_in(const Panel& panel, const Blueprint& blueprint, const Extents& chunk) {
  const Schedule& schedule = blueprint.schedule;
  std::int64_t bytes = size_of(panel.value->type);
  for (std::size_t axis = std::max(schedule.first_folded(), schedule.blocked_axis); axis < chunk.size(); ++axis) {
    if ((panel.value->axes >> axis & 1U) != 0) bytes *= axis == schedule.blocked_axis ? schedule.block : chunk[axis];
  }
  for (const ir::Expr extent : panel.fold != nullptr ? panel.fold->extents() : ir::ExprSpan()) {
    bytes *= fixed_value(blueprint.generic, extent);
  }
  return bytes;
}

bool folds_may_take_long(const ir::Kernel& kernel, const std::vector<Boxes>& regions) {
  constexpr double cycles_in_a_moment = 2e9;
  const auto depends_on_data = [](ir::Expr node) {
    return node->op == ir::Op::fold && std::ranges::any_of(node->extents(), [](ir::Expr extent) {
             return !extent->is_constant() && static_cast<double>(extent->range.high) > cycles_in_a_moment;
           });
  };
  return std::ranges::any_of(ir::postorder(roots(kernel), ir::holds_fold), depends_on_data) ||
         std::ranges::any_of(regions, [](const Boxes& boxes) {
           return boxes.cycles() > cycles_in_a_moment * static_cast<double>(boxes.count());
         });
}

}  // namespace

Piece::Piece(const ir::Program& program, schedule::Nest nest, const std::vector<Region>& regions, const Isa& isa)
    : isa_(isa) {
  const std::vector<const ir::Buffer*> read = buffers_read(nest.kernel), written = buffers_written(nest.kernel);
  const bool in_place = std::any_of(
      read.begin(), read.end(), [&](const ir::Buffer* buffer) { return is_written(program, written, buffer->slot); });
  const std::int64_t largest_constant = schedule::worthwhile_constant(nest.kernel);
  const Schedule& schedule = blueprint_.schedule = choose_schedule(nest, {isa, in_place, !regions.empty()});
  const Extents& domain = nest.kernel.domain;
  const schedule::Generic& generic = blueprint_.generic = schedule::generalise(nest.kernel, largest_constant);

  if (regions.empty()) regions_.emplace_back(schedule, Extents(domain.size()), domain);
  for (const Region& region : regions) {
    Extents start, extents;
    for (const std::optional<std::size_t> axis : schedule.source_axes) {
      start.push_back(axis ? region.start[*axis] : 0);
      extents.push_back(axis ? region.extents[*axis] : 1);
    }
    regions_.emplace_back(schedule, start, extents);
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    const auto spans = [&](const Boxes& boxes) { return boxes.chunk()[axis] >= domain[axis]; };
    // How rows are dealt to tasks depends on the number of steps.
    blueprint_.whole.push_back(generic.kernel.domain[axis] >= 0 &&
                               (axis == schedule.column || !ir::scans_steps(nest.kernel)) &&
                               std::all_of(regions_.begin(), regions_.end(), spans));
  }
  for (const schedule::Generic::Pointer& pointer : generic.pointers) {
    blueprint_.invariant.push_back(!is_written(program, written, pointer.slot));
  }
  blueprint_.polls_in_folds = folds_may_take_long(nest.kernel, regions_);
  size_buffers(nest.kernel);
  if (regions_.size() == 1 && regions_[0].count() == 1 && panels_bytes_ + state_bytes_ == 0 &&
      schedule.bins == BinSharing::shared) {
    lone_box_.resize(2 * domain.size());
    regions_[0].locate(0, lone_box_.data());
  }
}

void Piece::size_buffers(const ir::Kernel& scheduled) {
  const Schedule& schedule = blueprint_.schedule;
  Extents chunk = regions_[0].chunk();
  for (const Boxes& boxes : regions_) {
    std::transform(chunk.begin(), chunk.end(), boxes.chunk().begin(), chunk.begin(),
                   [](auto a, auto b) { return std::max(a, b); });
  }
  const std::int64_t columns = round_up(chunk[schedule.column], std::int64_t{schedule.lanes} * schedule.vectors);
  model_.block = schedule.block;

  const std::vector<Panel> of_columns = blueprint_.column_panels(), of_rows = blueprint_.row_panels();
  for (const auto& [panels, width] :
       {std::pair(&of_columns, columns), std::pair(&of_rows, std::int64_t{schedule.rows})}) {
    for (const Panel& panel : *panels) {
      model_.panel_bytes =
          std::max(model_.panel_bytes, round_up(bytes_in(panel, blueprint_, chunk) * width, cache_line));
    }
  }
  panels_bytes_ = static_cast<std::size_t>(model_.panel_bytes) * (of_columns.size() + of_rows.size());
  if (const std::optional<CachedValue> cached = blueprint_.cached_value()) {
    panels_bytes_ = static_cast<std::size_t>(round_up(columns * size_of(cached->value->type), cache_line));
  } else {
    blueprint_.schedule.caches_row = false;
  }

  const auto* scatter = std::get_if<ir::Scatter>(&scheduled.sink);
  if (scatter != nullptr) bins_ = schedule::bins_of(*scatter).count;
  if (schedule.keeps_state) {
    // Spare cells follow the bins. They also keep the replicas of one bin out of one cache set.
    model_.pitch = scatter != nullptr ? round_up(bins_, capacity_step) + capacity_step : columns;
    model_.capacity =
        round_up(model_.pitch * (scatter != nullptr ? schedule.replicas : chunk[schedule.row()]), capacity_step);
    state_bytes_ = static_cast<std::size_t>(model_.capacity) * 8 * sink_monoid(scheduled)->size();
  } else if (std::holds_alternative<ir::Select>(scheduled.sink)) {
    chunk[schedule.column] = columns / schedule.lanes;
    state_bytes_ =
        static_cast<std::size_t>(round_up(ir::volume(chunk) * size_of(mark_type(schedule.lanes)), cache_line));
  }
}

void Piece::compile() {
  module_ = obtain_module(blueprint_.key(), isa_, [&] { return code(); });
}

std::string Piece::schedule() const {
  std::int64_t tasks = 0;
  for (const Boxes& boxes : regions_) tasks += boxes.count();
  return fmt::format("{}, {} task{}", describe(blueprint_.schedule, blueprint_.generic.kernel, isa_), tasks,
                     tasks == 1 ? "" : "s");
}

std::size_t Piece::scratch_bytes() const {
  const bool for_each_box =
      blueprint_.schedule.splits || std::holds_alternative<ir::Select>(blueprint_.generic.kernel.sink);
  std::size_t most = 0;
  for (const Boxes& boxes : regions_) {
    const auto count = static_cast<std::size_t>(boxes.count());
    // Asking oneTBB instead would leave a child that is forked later with one thread.
    const std::size_t threads = std::min<std::size_t>(count, std::thread::hardware_concurrency());
    most = std::max(most, threads * panels_bytes_ + (for_each_box ? count : threads) * state_bytes_);
  }
  return most;
}

std::string Piece::code() const {
  const std::lock_guard lock(generating_);
  return generate(blueprint_, isa_);
}

}  // namespace ricci::backend::cpu
