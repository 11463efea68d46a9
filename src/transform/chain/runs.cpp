// The steps move kernels about, so in a program with loops they take each run of kernels as a program of its own.
#include <algorithm>
#include <utility>

#include "ir/stabilised.hpp"
#include "transform/builder/builder.hpp"
#include "transform/chain/chain.hpp"
#include "transform/chain/definitions.hpp"
#include "transform/large/limit.hpp"

namespace ricci::transform::chain {
namespace {

using Slots = std::set<std::uint32_t>;

Slots slots_used(std::span<const ir::Kernel> kernels) {
  Slots slots;
  for (const ir::Kernel& kernel : kernels) {
    for (const auto& buffers : {buffers_read(kernel), buffers_written(kernel)}) {
      for (const ir::Buffer* buffer : buffers) slots.insert(buffer->slot);
    }
  }
  return slots;
}

/// Those that a step may find as the last one left them.
Slots slots_carried(std::span<const ir::Kernel> kernels) {
  std::set<const ir::Buffer*> fresh;
  Slots carried;
  for (const ir::Kernel& kernel : kernels) {
    for (const ir::Buffer* read : buffers_read(kernel)) {
      if (!fresh.contains(read)) carried.insert(read->slot);
    }
    const auto covers = [&](const ir::Assignment& one) { return covers_buffer(kernel, one); };
    const bool is_whole = is_plain_write(kernel) && std::ranges::all_of(*assignments(kernel), covers);
    for (const ir::Buffer* target : buffers_written(kernel)) {
      if (is_whole) {
        fresh.insert(target);
      } else {
        carried.insert(target->slot);
      }
    }
  }
  return carried;
}

bool has_online_softmax(const ir::Kernel& kernel) {
  return is_tiled(kernel) && ir::has_weighted_sums(*sink_monoid(kernel));
}

class RunChainer {
 public:
  RunChainer(ir::Program& program, FunctionRef<void(ir::Program&)> chain) : program_(program), chain_(chain) {
    const double most_bytes = most_bytes_to_hold(program);
    for (std::size_t k = 0; k < program.kernels.size(); ++k) {
      const std::vector<const ir::Buffer*> written = buffers_written(program.kernels[k]);
      if (written.size() == 1 && bytes_of(program.slots[written[0]->slot]) > most_bytes &&
          program.loop_around(k) == nullptr && !contains(program.kernels[k], ir::Op::check) &&
          defines_temporaries(program, k)) {
        large_.emplace_back(written[0]->slot, program.kernels[k]);
      }
    }
  }

  // Last first, so that a run knows which of its results the later ones still read.
  void run() {
    runs_ = builder::take_runs(program_);
    for (std::size_t k = runs_.size(); k-- > 0;) {
      std::vector<ir::Kernel> kernels = runs_[k].kernels;
      const Slots borrowed = borrow(kernels);
      if (borrowed.empty() || !attempt(k, std::move(kernels), borrowed)) attempt(k, runs_[k].kernels, {});
    }
    builder::put_runs(program_, std::move(runs_));
  }

 private:
  // Puts in front the earlier runs' kernels that make the large results which these read, as a gradient reads scores.
  Slots borrow(std::vector<ir::Kernel>& kernels) const {
    Slots borrowed, own;
    for (const ir::Kernel& kernel : kernels) {
      for (const ir::Buffer* target : buffers_written(kernel)) own.insert(target->slot);
    }
    for (auto one = large_.rbegin(); one != large_.rend(); ++one) {
      if (own.contains(one->first) || !slots_used(kernels).contains(one->first)) continue;
      kernels.insert(kernels.begin(), one->second);
      borrowed.insert(one->first);
    }
    return borrowed;
  }

  bool attempt(std::size_t position, std::vector<ir::Kernel> kernels, const Slots& borrowed) {
    const auto has_fold = [](const ir::Kernel& kernel) { return contains(kernel, ir::Op::fold); };
    if (std::ranges::none_of(kernels, has_fold)) return false;
    const bool repeats = runs_[position].steps.has_value();
    Slots shared = repeats ? slots_carried(kernels) : Slots();
    for (std::size_t k = 0; k < runs_.size(); ++k) {
      if (k != position) shared.merge(slots_used(runs_[k].kernels));
    }
    ir::Program part = program_;
    for (const std::uint32_t slot : slots_used(kernels)) {
      ir::Slot::Role& role = part.slots[slot].role;
      if (role == ir::Slot::Role::temporary && shared.contains(slot) && !borrowed.contains(slot))
        role = ir::Slot::Role::output;
    }
    part.kernels = std::move(kernels);
    chain_(part);

    const Slots used = slots_used(part.kernels);
    if (std::ranges::none_of(part.kernels, ir::is_tiled) ||
        std::ranges::any_of(borrowed, [&](std::uint32_t slot) { return used.contains(slot); }))
      return false;
    // Blocks would hide the step of the loop around them, and plain layers may do better as one kernel for all steps.
    if (repeats &&
        (!part.loops.empty() || (borrowed.empty() && std::ranges::none_of(part.kernels, has_online_softmax))))
      return false;
    program_.slots.insert(program_.slots.end(), part.slots.begin() + std::ssize(program_.slots), part.slots.end());
    if (repeats) {
      runs_[position].kernels = std::move(part.kernels);
      return true;
    }
    std::vector<builder::Run> pieces = builder::take_runs(part);
    for (builder::Run& piece : pieces) {
      if (piece.steps) piece.steps = builder::Steps(piece.steps->counts[0]);
    }
    runs_.insert(runs_.erase(runs_.begin() + static_cast<std::ptrdiff_t>(position)), pieces.begin(), pieces.end());
    return true;
  }

  ir::Program& program_;
  FunctionRef<void(ir::Program&)> chain_;
  std::vector<std::pair<std::uint32_t, ir::Kernel>> large_;
  std::vector<builder::Run> runs_;
};

}  // namespace

void chain_each_run(ir::Program& program, FunctionRef<void(ir::Program&)> chain) { RunChainer(program, chain).run(); }

}  // namespace ricci::transform::chain
