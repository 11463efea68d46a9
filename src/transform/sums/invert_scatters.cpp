// A sum that is scattered through affine subscripts, as the gradient of a stencil or a convolution is, runs faster and
// repeats its bits if each element gathers its own terms. Neighbouring scatters are taken together, with the fills
// before them, so that an array which many add to is written once.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/rewrite.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/picks.hpp"
#include "transform/sums/inverse.hpp"
#include "transform/sums/shifts.hpp"
#include "transform/sums/sums.hpp"

namespace ricci::transform {
namespace {

using namespace sums;

// A step of a Loop does not visit a whole array for the sake of terms that are this much fewer.
constexpr std::int64_t sparse_step = 8;

bool is_whole_part(const ir::Program& program, const ir::Buffer* buffer) {
  return buffer == program.buffer(buffer->slot, part_of(*buffer));
}

// The caller's own arrays are left alone, since they may overlap what the terms read.
bool is_candidate(const ir::Program& program, const ir::Kernel& kernel, bool in_loop) {
  const auto* const scatter = std::get_if<ir::Scatter>(&kernel.sink);
  if (scatter == nullptr || scatter->monoid.traits.reducer != ir::Reducer::sum || ir::volume(kernel.domain) == 0)
    return false;
  // As a gather, its products would no longer form tiles.
  if (!in_loop && chain::needs_term_blocks(program, kernel)) return false;
  for (const ir::Buffer* target : scatter->targets) {
    if (program.slots[target->slot].role == ir::Slot::Role::input || !is_whole_part(program, target) ||
        ir::volume(target->shape) == 0 || ir::is_half(target->type) || target->type == ir::Type::boolean) {
      return false;
    }
  }
  if (scatter->targets.size() == 1 && !in_loop) return true;
  const std::optional<Inverse> inverse =
      invert(*program.graph, scatter->subscripts, kernel.domain, scatter->targets.front()->shape, true);
  // The parts of one term stay together unless they can be gathered.
  if (!inverse) return scatter->targets.size() == 1;
  return !in_loop || ir::volume(inverse->domain) / sparse_step <= ir::volume(kernel.domain);
}

/// Neighbouring scatters, none of which reads what another writes.
class ScatterGroup {
 public:
  ScatterGroup(ir::Program& program, std::vector<ir::Kernel>& kernels) : out_(program, kernels), kernels_(kernels) {}

  /// Gives whether it took the scatter, which it does not if that reads its own targets.
  bool take(const ir::Kernel& kernel) {
    const auto& scatter = std::get<ir::Scatter>(kernel.sink);
    const std::vector<const ir::Buffer*> read = ir::buffers_read(kernel);
    for (const ir::Buffer* target : scatter.targets) {
      if (std::ranges::count(read, target->slot, &ir::Buffer::slot) != 0) return false;
    }
    const auto is_read = [&](const ir::Buffer* target) { return read_.contains(target->slot); };
    if (reads_targets(read) || std::ranges::any_of(scatter.targets, is_read)) flush();
    for (const ir::Buffer* buffer : read) read_.insert(buffer->slot);
    for (std::size_t k = 0; k < scatter.targets.size(); ++k) {
      const ir::Buffer& target = *scatter.targets[k];
      starts_.try_emplace(target.slot, out_.elements(target.slot));
      owed_.push_back({target.slot, part_of(target), scatter.subscripts, scatter.term[k], scatter.mask, kernel.domain});
    }
    out_.statements.insert(kernel.statements.begin(), kernel.statements.end());
    return true;
  }

  void flush() {
    if (owed_.empty()) return;
    while (!kernels_.empty() && take_fill(kernels_.back())) kernels_.pop_back();
    const std::int64_t budget = largest_slot(out_.program);
    for (auto first = owed_.begin(); first != owed_.end();) {
      const auto last = std::stable_partition(
          first, owed_.end(), [domain = first->domain](const auto& one) { return one.domain == domain; });
      store_what_shifts_share(out_, budget, {first, last});
      first = last;
    }
    std::vector<Accumulation> accumulations;
    for (auto& [slot, start] : std::exchange(starts_, {})) {
      accumulations.push_back({slot, std::move(start), {}});
      for (const Contribution& one : owed_) {
        if (one.slot == slot) accumulations.back().contributions.push_back(one);
      }
    }
    gather_or_scatter(out_, accumulations);
    owed_.clear();
    read_.clear();
    out_.statements.clear();
  }

 private:
  bool reads_targets(const std::vector<const ir::Buffer*>& read) const {
    return std::ranges::any_of(read, [&](const ir::Buffer* buffer) { return starts_.contains(buffer->slot); });
  }

  // A kernel that only sets every element of one target, to a value that is light.
  bool take_fill(const ir::Kernel& kernel) {
    if (!is_plain_write(kernel) || ir::assignments(kernel)->empty() || contains(kernel, ir::Op::fold)) return false;
    const std::vector<ir::Assignment>& parts = *ir::assignments(kernel);
    const std::uint32_t slot = parts.front().buffer->slot;
    if (!starts_.contains(slot) || starts_.at(slot) != out_.elements(slot) ||
        std::ssize(parts) != parts_in(out_.dtype(slot)) || reads_targets(ir::buffers_read(kernel))) {
      return false;
    }
    Exprs start(parts.size());
    for (const ir::Assignment& one : parts) {
      const Expr value = over_own_shape(out_.graph, kernel.domain, one);
      if (one.buffer->slot != slot || value == nullptr || !is_whole_part(out_.program, one.buffer)) return false;
      start[static_cast<std::size_t>(part_of(*one.buffer))] = value;
    }
    if (std::ranges::all_of(start, is_zero)) start.clear();
    starts_[slot] = std::move(start);
    out_.statements.insert(kernel.statements.begin(), kernel.statements.end());
    return true;
  }

  Builder out_;
  std::vector<ir::Kernel>& kernels_;
  std::vector<Contribution> owed_;
  std::map<std::uint32_t, Exprs> starts_;
  std::set<std::uint32_t> read_;
};

}  // namespace

void invert_scatters(ir::Program& program) {
  const auto scatters = [](const ir::Kernel& kernel) { return std::holds_alternative<ir::Scatter>(kernel.sink); };
  if (std::ranges::none_of(program.kernels, scatters)) return;
  std::vector<Run> runs = take_runs(program);
  for (Run& run : runs) {
    if (!run.steps) chain::spread_picks(program, run.kernels);
    ScatterGroup group(program, run.kernels);
    for (ir::Kernel& kernel : std::exchange(run.kernels, {})) {
      if (is_candidate(program, kernel, run.steps.has_value()) && group.take(kernel)) continue;
      group.flush();
      run.kernels.push_back(std::move(kernel));
    }
    group.flush();
  }
  put_runs(program, std::move(runs));
}

}  // namespace ricci::transform
