#include "runtime/plan.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "array/access.hpp"
#include "backend/compile.hpp"
#include "base/debug.hpp"
#include "base/fail.hpp"
#include "base/float_modes.hpp"
#include "base/scratch.hpp"
#include "ir/queries.hpp"
#include "ir/rewrite.hpp"
#include "ir/statements.hpp"
#include "ir/work.hpp"
#include "runtime/devices.hpp"
#include "runtime/kernel_timer.hpp"
#include "runtime/update_guard.hpp"
#include "transform/checks_alone.hpp"
#include "transform/passes.hpp"
#include "transform/pipeline.hpp"

namespace ricci::runtime {
namespace {

using detail::ArrayAccess;
using Role = ir::Slot::Role;

// Steps that are too short to report for themselves still add up.
constexpr std::int64_t steps_between_reports = 128;

std::vector<const ir::Buffer*> buffers_used(const ir::Kernel& kernel) {
  std::vector<const ir::Buffer*> used = buffers_read(kernel);
  for (const ir::Buffer* buffer : buffers_written(kernel)) used.push_back(buffer);
  return used;
}

// Schedules round counts of points up to whole tiles, which needs room below 2^63.
void require_feasible(const ir::Kernel& kernel) {
  constexpr std::int64_t most_points = std::int64_t{1} << 62;
  Shape loop = kernel.domain;
  // The interpreter's reductions are still folds.
  for (const ir::Expr fold : ir::postorder(roots(kernel), ir::holds_fold)) {
    if (fold->op != ir::Op::fold || !ir::has_fixed_extents(fold)) continue;
    Shape own;
    for (std::size_t axis = 0; axis < kernel.domain.size(); ++axis) {
      if ((fold->axes >> axis & 1U) != 0) own.push_back(kernel.domain[axis]);
    }
    for (const ir::Expr extent : fold->extents()) own.push_back(extent->integer());
    if (ir::volume(own) > ir::volume(loop)) loop = std::move(own);
  }
  if (ir::volume(loop) <= most_points) return;
  fail(ErrorKind::limit, "a loop over {} has too many points: the limit is {}", to_string(loop), most_points);
}

struct Lifetime {
  std::size_t first = SIZE_MAX, last = 0;  // kernels
};

std::vector<Lifetime> slot_lifetimes(const ir::Program& program) {
  std::vector<Lifetime> lifetimes(program.slots.size());
  for (std::size_t k = 0; k < program.kernels.size(); ++k) {
    const ir::Loop* loop = program.loop_around(k) != nullptr ? program.loops_around(k).front() : nullptr;
    for (const ir::Buffer* buffer : buffers_used(program.kernels[k])) {
      Lifetime& lifetime = lifetimes[buffer->slot];
      lifetime.first = std::min(lifetime.first, loop != nullptr ? loop->first : k);
      lifetime.last = std::max(lifetime.last, loop != nullptr ? loop->last - 1 : k);
    }
  }
  return lifetimes;
}

}  // namespace

Plan::Plan(ir::Program program, Device device, const Options& options, bool all_or_nothing)
    : program_(program), device_(device), backend_(backend_of(device)), overrides_(options.overrides) {
  const auto is_input = [](const ir::Slot& slot) { return slot.role == Role::input; };
  const auto argument_count =
      static_cast<std::size_t>(std::ranges::count_if(program_.slots, is_input)) - program_.inputs.size();
  schedule::Traits traits = backend_.traits(device);
  traits.scatters_atomically = traits.scatters_atomically && !options.deterministic;
  transform::run_passes(program_, {device.target(), options.overrides, backend_.math()}, traits);
  for (const Array& captured : program_.inputs) {
    if (captured.device() != device) {
      fail(ErrorKind::device, "a function reads an array on {}, but the work is on {}; move it with .to(device)",
           to_string(captured.device()), to_string(device));
    }
  }
  for (const ir::Kernel& kernel : program_.kernels) {
    require_feasible(kernel);
    if (!checks_ && transform::contains(kernel, ir::Op::check)) {
      checks_ = std::make_shared<const std::vector<ir::CheckSite>>(program_.checks);
    }
  }
  prepare_commands({options.deterministic, options.precision});
  place_slots(argument_count);
  if (!all_or_nothing) return;
  if (const std::vector<std::uint32_t> slots = transform::inputs_at_risk(program_); !slots.empty())
    guard_ = std::make_unique<const UpdateGuard>(std::move(program), slots, device, options);
}

Plan::~Plan() = default;

void Plan::prepare_commands(const backend::Numerics& numerics) {
  const auto prepare = [&](std::string_view what, FunctionRef<std::unique_ptr<backend::Executable>()> make) {
    if (debug::wants(debug::Topic::schedules))
      debug::print(debug::Topic::schedules,
                   fmt::format("kernel {} on {}: {}", executables_ + 1, to_string(device_), what));
    const debug::Timer timer("scheduling");
    std::unique_ptr<backend::Executable> executable = make();
    executables_ += executable ? 1 : 0;
    return executable;
  };
  auto loop = program_.loops.begin();
  for (std::size_t k = 0; k < program_.kernels.size(); k = commands_.back().is_loop() ? k : commands_.back().last) {
    while (loop != program_.loops.end() && loop->first < k) ++loop;
    if (loop != program_.loops.end() && loop->first == k) {
      commands_.push_back({k, loop->last, loop->count, prepare(fmt::format("a loop of {} steps", loop->count), [&] {
                             return backend_.prepare_loop(program_, *loop, device_, numerics);
                           })});
      ++loop;
    } else if (Swaps swaps = swaps_for(program_, k); !swaps.empty()) {
      commands_.push_back({k, k + 1, 0, nullptr, std::move(swaps)});
    } else {
      const ir::Kernel& kernel = program_.kernels[k];
      const std::string what = fmt::format("{} over {}", sink_name(kernel), to_string(Shape(kernel.domain)));
      commands_.push_back(
          {k, k + 1, 0, prepare(what, [&] { return backend_.prepare(program_, kernel, device_, numerics); })});
    }
  }
}

// Temporaries whose lifetimes do not meet share a block. Empty slots get one too, for subscript 0 to fall in.
void Plan::place_slots(std::size_t argument_count) {
  std::vector<Lifetime> lifetimes = slot_lifetimes(program_);
  // Slots that swap may end up in any of each other's blocks, so all of those are held to the end.
  for (const Command& command : commands_) {
    for (const auto& [a, b] : command.swaps) lifetimes[a].last = lifetimes[b].last = program_.kernels.size();
  }
  std::multimap<std::size_t, std::size_t> by_first_use;
  std::size_t inputs = 0, outputs = 0;
  placements_.resize(program_.slots.size());
  for (std::size_t k = 0; k < placements_.size(); ++k) {
    const ir::Slot& slot = program_.slots[k];
    const bool used = lifetimes[k].first != SIZE_MAX;
    if (slot.role == Role::input) {
      const std::size_t position = inputs++;
      if (used && position < argument_count) placements_[k] = {Placement::Kind::argument, position};
      if (used && position >= argument_count) placements_[k] = {Placement::Kind::captured, position - argument_count};
    } else if (slot.role == Role::output) {
      placements_[k] = {Placement::Kind::output, outputs++};
    }
    if (used && (slot.role == Role::temporary || slot.layout->size == 0)) by_first_use.emplace(lifetimes[k].first, k);
  }
  std::multimap<std::size_t, std::size_t> blocks_by_last_use;
  for (const auto& [first, k] : by_first_use) {
    const auto oldest = blocks_by_last_use.begin();
    const bool reusable = oldest != blocks_by_last_use.end() && oldest->first < first;
    const std::size_t block = reusable ? blocks_by_last_use.extract(oldest).mapped() : block_bytes_.size();
    if (!reusable) block_bytes_.push_back(16);
    const detail::Layout& layout = *program_.slots[k].layout;
    block_bytes_[block] = std::max(block_bytes_[block], static_cast<std::size_t>(layout.size) * layout.item_size);
    blocks_by_last_use.emplace(lifetimes[k].last, block);
    placements_[k] = {Placement::Kind::block, block};
  }
}

void Plan::compile() const {
  if (compiled_.load(std::memory_order_acquire)) return;
  const ForkDelay compiling;
  const DefaultFloatModes modes;
  const std::lock_guard lock(compile_mutex_);
  if (compiled_.load(std::memory_order_relaxed)) return;
  if (guard_) guard_->compile();
  std::vector<backend::Executable*> executables;
  for (const Command& command : commands_) {
    if (command.executable) executables.push_back(command.executable.get());
  }
  backend::compile_all(executables);
  compiled_.store(true, std::memory_order_release);
}

void Plan::require_device() const {
  if (!compiled_.load(std::memory_order_acquire)) backend_.require(device_);
}

void Plan::run(const Operands& operands, const Options& options, std::span<const Array> outputs) const {
  if (guard_) return guard_->run(operands, options, [&] { submit(operands, options, outputs); });
  submit(operands, options, outputs);
}

void Plan::submit(const Operands& operands, const Options& options, std::span<const Array> outputs) const {
  Scratch<std::shared_ptr<detail::Storage>, 2> blocks(block_bytes_.size());
  for (std::size_t k = 0; k < block_bytes_.size(); ++k) {
    blocks[k] = detail::allocate_temporary(device_, block_bytes_[k], options);
  }
  compile();

  Scratch<std::byte*, 12> addresses(placements_.size());
  Scratch<const std::shared_ptr<detail::Storage>*, 12> storages(placements_.size());
  std::size_t storage_count = 0;
  for (std::size_t k = 0; k < placements_.size(); ++k) {
    const auto [kind, position] = placements_[k];
    addresses[k] = nullptr;
    if (kind == Placement::Kind::block) {
      addresses[k] = blocks[position]->bytes;
      storages[storage_count++] = &blocks[position];
    } else if (kind != Placement::Kind::unused) {
      const Array& array = kind == Placement::Kind::argument ? *operands.inputs[position]
                           : kind == Placement::Kind::output ? outputs[position]
                                                             : program_.inputs[position];
      addresses[k] = static_cast<std::byte*>(array.data());
      storages[storage_count++] = &ArrayAccess::storage(array);
    }
  }
  if (commands_.empty()) return;

  // Functions' bodies may have added scalars and checks after the caller's.
  Scratch<ir::Bits, 12> scalars(program_.scalars.size());
  for (std::size_t k = 0; k < program_.scalars.size(); ++k) {
    scalars[k] = k < operands.scalars.size() ? operands.scalars[k] : program_.scalars[k];
  }
  std::shared_ptr<const std::vector<ir::CheckSite>> checks = checks_;
  if (checks && operands.checks != nullptr) {
    std::vector<ir::CheckSite> sites = *operands.checks;
    sites.insert(sites.end(), checks->begin() + std::ssize(sites), checks->end());
    checks = std::make_shared<const std::vector<ir::CheckSite>>(std::move(sites));
  }
  const auto launch = [&](backend::Status* status) {
    launch_all({addresses.span().data(), scalars.span().data(), nullptr, status, &options}, addresses.span());
  };
  backend_.submit({device_, options, storages.span().first(storage_count), checks ? &checks : nullptr, launch});
}

void Plan::launch_all(backend::Launch launch, std::span<std::byte*> addresses) const {
  const DefaultFloatModes modes;
  const std::function<void(double)>& listener = launch.options->progress;
  double done = 0, share = 0;
  const auto report = [&](double fraction) { listener(done + share * fraction); };
  const FunctionRef<void(double)> progress = report;
  if (listener) launch.progress = &progress;

  std::array<std::int64_t, ir::deepest_loop> steps;
  launch.step = steps.data();
  std::int64_t trips = 0;
  std::optional<KernelTimer> timer;
  if (is_profiling()) timer.emplace(program_, device_);
  // Runs the commands from `next` on whose kernels lie before `end`, `runs` times in all, and gives the one after them.
  const auto run = [&](const auto& self, std::size_t next, std::size_t end, std::size_t depth,
                       double runs) -> std::size_t {
    while (next < commands_.size() && commands_[next].first < end) {
      const Command& command = commands_[next++];
      if (command.executable) {
        if (listener) share = 1 / (static_cast<double>(executables_) * runs);
        timer ? timer->run(*command.executable, command.first, command.last, launch) : command.executable->run(launch);
        done += share;
        continue;
      }
      for (const auto& [a, b] : command.swaps) std::swap(addresses[a], addresses[b]);
      if (!command.is_loop()) continue;
      const std::size_t body = next;
      for (steps.at(depth) = 0; steps[depth] < command.count; ++steps[depth]) {
        next = self(self, body, command.last, depth + 1, runs * static_cast<double>(command.count));
        if (listener && ++trips % steps_between_reports == 0) report(0);
      }
    }
    return next;
  };
  run(run, 0, program_.kernels.size(), 0, 1);
  if (timer) timer->report();
}

Explanation Plan::explain(Listings listings) const {
  Explanation explanation;
  explanation.device = device_;
  ir::Program program = program_;
  ir::attribute_added_kernels(program);
  std::size_t most_scratch = 0;
  std::vector<const Command*> loops;
  for (const Command& command : commands_) {
    std::erase_if(loops, [&](const Command* loop) { return loop->last <= command.first; });
    if (!command.executable) {
      if (command.is_loop()) loops.push_back(&command);
      continue;
    }
    const backend::Executable& executable = *command.executable;
    Explanation::KernelSummary& summary = explanation.kernels.emplace_back();
    for (const Command* loop : loops) summary.runs = ir::volume(std::array{summary.runs, loop->count});
    std::set<std::uint32_t> statements;
    std::set<const ir::Buffer*> buffers;
    for (std::size_t k = command.first; k < command.last; ++k) {
      const ir::Kernel& kernel = program.kernels[k];
      statements.insert(kernel.statements.begin(), kernel.statements.end());
      summary.operations +=
          ir::operations(kernel) * static_cast<double>(program.runs_of(k)) / static_cast<double>(summary.runs);
      for (const ir::Buffer* buffer : buffers_used(kernel)) buffers.insert(buffer);
    }
    summary.statements = ir::texts_of(program, statements);
    for (const ir::Buffer* buffer : buffers)
      summary.bytes += static_cast<double>(ir::volume(buffer->shape)) * static_cast<double>(size_of(buffer->type));
    if (command.count == 0) summary.bytes = ir::bytes_touched(program.kernels[command.first]);
    summary.schedule = executable.schedule();
    summary.notes = executable.notes();
    if (listings.code) summary.code = executable.code();
    const std::int64_t launches =
        ir::volume(std::array{summary.runs, static_cast<std::int64_t>(executable.launches())});
    explanation.launches += std::min(launches, INT64_MAX - explanation.launches);
    most_scratch = std::max(most_scratch, executable.scratch_bytes());
  }
  for (std::size_t k = 0; k < placements_.size(); ++k) {
    const ir::Slot& slot = program.slots[k];
    if (slot.role == Role::temporary && placements_[k].kind == Placement::Kind::block)
      explanation.temporaries.push_back({slot.layout->dtype, slot.layout->shape});
  }
  explanation.peak_temporary_bytes = std::accumulate(block_bytes_.begin(), block_bytes_.end(), most_scratch);
  if (listings.ir) explanation.ir = to_string(program);
  if (guard_) guard_->explain(explanation, listings);
  return explanation;
}

}  // namespace ricci::runtime
