#include "backend/cuda/schedules/recurrence_teams.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cuda/schedules/problem.hpp"
#include "backend/cuda/schedules/recurrence_folds.hpp"
#include "ir/cost.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/work.hpp"

namespace ricci::backend::cuda {
namespace {

using schedule::Recurrence;

double operations_in(const ir::Item& item) {
  double in_step = 0;
  for (const ir::Item& inner : item.body) in_step += operations_in(inner);
  return item.is_loop() ? in_step * static_cast<double>(item.count) : ir::operations(item.kernel);
}

// What a team's long folds read from memory in one run of a stage.
double bytes_folded(const Recurrence& recurrence, const ir::Kernel& stage) {
  double bytes = 0;
  for (const ir::Expr fold : ir::postorder(ir::roots(stage), ir::holds_fold)) {
    if (fold->op != ir::Op::fold) continue;
    for (const ir::Expr load : ir::postorder(fold->operands.first(1))) {
      if (load->op == ir::Op::load && load->buffer->slot < recurrence.first_on_chip && load->uses_level(fold->level) &&
          load->axes >> recurrence.first_own_axis() != 0)
        bytes += ir::trip_count(fold) * static_cast<double>(size_of(load->type));
    }
  }
  return bytes * static_cast<double>(recurrence.points_of(stage));
}

int lanes_for_team(const Recurrence& recurrence, const Chip& chip) {
  std::int64_t widest = 1;
  double operations = 0;
  recurrence.each_stage([&](const ir::Kernel& stage, double) {
    widest = std::max(widest, recurrence.points_of(stage));
    operations += static_cast<double>(recurrence.points_of(stage)) * operations_at_point(stage);
  });
  const std::int64_t teams = ir::volume(recurrence.batch);
  const bool fits_thread = widest <= recurrence_thread_points && operations <= recurrence_thread_operations &&
                           recurrence.bytes_on_chip() <= recurrence_thread_bytes;
  if (widest == 1 || (fits_thread && (widest <= recurrence_lane_points || teams >= recurrence_threads_enough)))
    return 1;
  // Many teams fill the GPU with fewer threads each, whose barriers and addresses cost less.
  const std::int64_t filling = std::int64_t{chip.threads_per_multiprocessor} * chip.multiprocessors / teams;
  const std::int64_t wanted = std::clamp<std::int64_t>(filling, chip.warp_size, chip.most_block_threads);
  const std::int64_t most_for_folds = std::min<std::int64_t>(filling, chip.most_block_threads);
  recurrence.each_stage([&](const ir::Kernel& stage, double) {
    widest = std::max(widest, threads_for_folds(recurrence, stage, most_for_folds));
  });
  if (widest <= chip.warp_size) return power_of_2(widest, chip.warp_size);
  const std::int64_t each = std::min<std::int64_t>(ceil_div(widest, wanted), recurrence_lane_points);
  return static_cast<int>(
      std::min<std::int64_t>(round_up(ceil_div(widest, each), chip.warp_size), chip.most_block_threads));
}

double threads_on_multiprocessor(const Recurrence& recurrence, const Teams& teams, const Chip& chip) {
  const auto batch = static_cast<double>(ir::volume(recurrence.batch));
  return std::ceil(batch / teams.per_block / chip.multiprocessors) * std::max(teams.threads(), chip.warp_size);
}

}  // namespace

double operations_at_point(const ir::Kernel& stage) { return ir::operation_count(ir::roots(stage)); }

std::int64_t team_bytes(const Recurrence& recurrence) {
  std::int64_t bytes = 0;
  for (const ir::Buffer* buffer : recurrence.on_chip) bytes += round_up(buffer->shape[0] * size_of(buffer->type), 8);
  return bytes;
}

Teams tune_teams(const Recurrence& recurrence, const Chip& chip) {
  Teams teams{lanes_for_team(recurrence, chip)};
  if (teams.lanes <= chip.warp_size) teams.per_block = recurrence_block_threads / teams.lanes;
  while (teams.lanes > 1 && teams.per_block > 1 && teams.per_block * team_bytes(recurrence) > recurrence_shared_bytes)
    teams.per_block /= 2;
  const double threads = threads_on_multiprocessor(recurrence, teams, chip);
  teams.spare_registers =
      static_cast<int>(std::clamp(recurrence_words_in_flight / threads, 4.0, recurrence_most_words_ahead));
  // Barriers keep the compiler from moving a team's loads out of the loop.
  const double left = std::min(recurrence_registers / threads, recurrence_thread_registers) -
                      recurrence_working_registers - 2 * teams.spare_registers;
  if (teams.lanes > 1) teams.fixed_words = static_cast<int>(std::clamp(left, 0.0, recurrence_fixed_words));
  return teams;
}

bool is_faster_apart(const Recurrence& recurrence, const Teams& teams, const ir::Item& loop, const Chip& chip) {
  const double threads = threads_on_multiprocessor(recurrence, teams, chip);
  double together = 0, apart = 0;
  recurrence.each_stage([&](const ir::Kernel& stage, double runs) {
    const double each =
        static_cast<double>(ceil_div(recurrence.points_of(stage), teams.lanes)) * operations_at_point(stage);
    const double bytes = bytes_folded(recurrence, stage);
    const double fetching =
        bytes > recurrence_cached_bytes ? bytes * threads / teams.lanes / recurrence_bytes_in_cycle : 0;
    together += runs * std::max(each * std::max(recurrence_operation_cycles, threads / recurrence_operations_in_cycle),
                                fetching);
  });
  for (const ir::Item& item : loop.body) {
    const double cycles = operations_in(item) / recurrence_operations_in_cycle / chip.multiprocessors;
    const double latency = static_cast<double>(item.count) * recurrence_step_cycles;
    apart += static_cast<double>(loop.count) * (recurrence_launch_cycles + latency + cycles);
  }
  return together > recurrence_slowdown_allowed * apart;
}

}  // namespace ricci::backend::cuda
