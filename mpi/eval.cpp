// Index notation on sharded arguments. Every rank lowers and fuses the program for the whole arrays, as one process
// would.
#include <set>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "checksum.hpp"
#include "runtime/derivative.hpp"
#include "runtime/devices.hpp"
#include "runtime/kernel_state.hpp"
#include "splitter.hpp"
#include "transfer.hpp"
#include "transform/checks_alone.hpp"
#include "transform/pipeline.hpp"

namespace ricci::mpi {
namespace {

// About what a rank can copy while the ranks plan one more kernel and agree on it.
constexpr double run_bytes = 1 << 20;

bool is_split(const NamedArgument& argument) { return argument.sharded && argument.sharded->axis(); }

MPI_Comm communicator_of(const Arguments& arguments) {
  const NamedArgument* first = nullptr;
  for (const NamedArgument& argument : arguments) {
    if (!argument.sharded) continue;
    if (first == nullptr) first = &argument;
    if (argument.sharded->communicator() != first->sharded->communicator()) {
      fail(ErrorKind::device, "{} and {} are sharded over different communicators", first->name, argument.name);
    }
  }
  return first != nullptr ? first->sharded->communicator() : MPI_COMM_WORLD;
}

// Enough of a program that ranks which agree on it will make the same collective calls.
Digest outline(const ir::Program& program) {
  Digest digest;
  for (const ir::Kernel& kernel : program.kernels) {
    digest.mix_all(kernel.domain).mix(kernel.sink.index());
    for (const auto& buffers : {ir::buffers_read(kernel), ir::buffers_written(kernel)}) {
      std::vector<std::uint32_t> slots;
      for (const ir::Buffer* buffer : buffers) slots.push_back(buffer->slot);
      std::ranges::sort(slots);
      digest.mix_all(slots);
    }
  }
  return digest.mix(program.slots.size());
}

std::set<std::uint32_t> slots_read(const ir::Program& program) {
  std::set<std::uint32_t> slots;
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* buffer : ir::buffers_read(kernel)) slots.insert(buffer->slot);
    if (!ir::reads_targets(kernel)) continue;
    for (const ir::Buffer* buffer : ir::buffers_written(kernel)) slots.insert(buffer->slot);
  }
  return slots;
}

// The split of the first of a result's slots that has one.
std::optional<Partition> partition_of(const ir::Result& result, const Store& store) {
  if (!result.records) return partition_of(store.at(result.slot));
  for (const ir::Result& field : result.fields) {
    if (std::optional<Partition> found = partition_of(field, store)) return found;
  }
  return std::nullopt;
}

class Call {
 public:
  Call(const Kernel& kernel, const Arguments& arguments)
      : state_(kernel.detail_state()),
        arguments_(arguments),
        group_(communicator_of(arguments)),
        options_(kernel.options()) {
    // Ranks wait for each other after every kernel, so there is nothing to defer or to queue behind.
    options_.checks = immediate;
    options_.progress = nullptr;
    group_.together([&] {
      options_.device = find_device();
      synchronize(*options_.device);
      for (const NamedArgument& argument : arguments) {
        names_.push_back(argument.name);
        wholes_.push_back(is_split(argument) ? stand_in_for(*argument.sharded) : argument.value);
        local_views_.emplace_back(argument.value);
      }
    });
    whole_views_.assign(wholes_.begin(), wholes_.end());
    group_.require_same(signature()
                            .mix(std::string_view(kernel.text()))
                            .mix_all(state_.interface.inputs)
                            .mix_all(state_.interface.outputs),
                        "the program, or its arguments' names, types, shapes or integer values");
  }

  std::vector<Sharded> run() const {
    ir::Computation computation = lower();
    const Store store = execute(computation);
    std::vector<Sharded> results;
    for (const ir::Result& result : computation.results) {
      const Sharded array = result.argument ? as_sharded(arguments_[*result.argument]) : assemble(result, store);
      const bool stays = array.axis() || array.shape().empty();
      results.push_back(stays ? array : group_.cut_from(array.local(), group_.evenly(array.shape(), 0)));
    }
    return results;
  }

 private:
  Sharded as_sharded(const NamedArgument& argument) const {
    return argument.sharded ? *argument.sharded : group_.replicated(*argument.value.array());
  }

  // A 0-d host array may join any device.
  Device find_device() const {
    std::vector<const Array*> arrays;
    std::vector<std::string> names;
    for (const NamedArgument& argument : arguments_) {
      const detail::ArgumentView view = argument.value;
      const bool updated = std::ranges::count(state_.interface.updated, argument.name) != 0;
      for (const Array& array : std::span(view.arrays, view.count)) {
        if (array.rank() == 0 && array.device().is_host() && !updated) continue;
        arrays.push_back(&array);
        names.push_back(argument.name);
      }
    }
    return runtime::common_device(arrays, options_, names);
  }

  // All that lowering depends on but functions.
  Digest signature() const {
    Digest digest;
    digest.mix(options_.device->target());
    for (std::size_t k = 0; k < whole_views_.size(); ++k) {
      const detail::ArgumentView& view = whole_views_[k];
      digest.mix(std::string_view(names_[k])).mix(view.kind).mix(view.type).mix(view.integer).mix(view.count);
      if (is_split(arguments_[k])) digest.mix(*arguments_[k].sharded->axis()).mix_all(arguments_[k].sharded->cuts());
      for (const Array& array : std::span(view.arrays, view.count)) {
        digest.mix(layout_digest(array)).mix(array.device().target());
      }
    }
    return digest;
  }

  // Lowering may fail on one rank alone, in a function. That rank meets the others at their next `together`, whether
  // it is the one in `answer` or the one here.
  ir::Computation lower() const {
    bool failed_together = false;
    const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
      failed_together = true;
      const ir::Extremes extremes = answer(make_probe);
      failed_together = false;
      return extremes;
    };
    ir::Computation computation;
    std::exception_ptr failure;
    try {
      computation = state_.recipe->make({names_, whole_views_, *options_.device}, ask);
    } catch (...) {
      if (failed_together) throw;
      failure = std::current_exception();
    }
    group_.together([&] {
      if (failure) std::rethrow_exception(failure);
    });
    return computation;
  }

  ir::Extremes answer(FunctionRef<ir::Computation()> make_probe) const {
    ir::Computation probe;
    group_.together([&] { probe = make_probe(); });
    const std::vector<ir::Slot>& slots = probe.program.slots;
    const auto output = std::ranges::find(slots, ir::Slot::Role::output, &ir::Slot::role) - slots.begin();
    const Array found = execute(probe).at(static_cast<std::size_t>(output)).local();
    std::vector<std::int64_t> pair;
    group_.together([&] { pair = found.to_vector<std::int64_t>(); });
    return {pair[0], pair[1]};
  }

  Store execute(ir::Computation& computation) const {
    ir::Program& program = computation.program;
    backend::Backend& backend = runtime::backend_of(*options_.device);
    const ir::Dispatch dispatch{options_.device->target(), options_.overrides, backend.math()};
    schedule::Traits traits = backend.traits(*options_.device);
    traits.fuses_columns = false;  // a column may be split among the ranks
    traits.optimises = true;       // a temporary that is fused away is never sent
    Store store(group_, program, options_);
    group_.together([&] {
      // As a scatter, a stencil's gradient would send a state for every element, where a gather sends a halo.
      if (dynamic_cast<const runtime::DerivedRecipe*>(state_.recipe.get()) != nullptr)
        transform::run_passes(program, dispatch, traits,
                              transform::passes_between("invert_scatters", "invert_scatters"));
      transform::run_passes(program, dispatch, traits, transform::passes_between("inline_calls", "inline_calls"));
      place_inputs(computation, store);
    });
    if (!state_.interface.updated.empty()) find_overlaps(program, store);
    group_.together(
        [&] { transform::run_passes(program, dispatch, traits, transform::passes_between("verify", "fuse")); });
    group_.require_same(outline(program), "the program's functions, or the strides of the arrays that are not sharded");
    if (group_.size() > 1) require_same_values(computation, store);
    run_all_or_nothing(program, store);
    return store;
  }

  // Only what the program reads counts, so an array that it overwrites need not have been set.
  void require_same_values(const ir::Computation& computation, const Store& store) const {
    const ir::Program& program = computation.program;
    // There is a digest for each argument, and a last one for all that functions captured.
    std::vector<std::size_t> owner_of_slot(program.slots.size(), names_.size());
    std::vector<std::size_t> owner_of_scalar(program.scalars.size(), names_.size());
    for (const auto& input : computation.inputs) owner_of_slot[input.slot] = input.source.argument;
    for (const auto& scalar : computation.scalars) owner_of_scalar[scalar.position] = scalar.argument;
    std::vector<Digest> digests(names_.size() + 1);
    for (std::size_t k = 0; k < program.scalars.size(); ++k) digests[owner_of_scalar[k]].mix(program.scalars[k]);
    group_.together([&] {
      for (const std::uint32_t slot : slots_read(program)) {
        if (store.holds(slot) && !store.is_split(slot))
          digests[owner_of_slot[slot]].mix(checksum(store.at(slot).local(), options_));
      }
    });
    group_.require_same(digests, [&](std::size_t k) {
      return k < names_.size() ? "the value of " + names_[k] : "the values that the program's functions captured";
    });
  }

  // As in one process, a failed check leaves the updated arguments as they were.
  void run_all_or_nothing(ir::Program& program, Store& store) const {
    std::vector<std::uint32_t> at_risk = transform::inputs_at_risk(program);
    if (!at_risk.empty() && run_checks_alone(program, store)) at_risk.clear();
    if (at_risk.empty()) return Splitter(group_, program, store).run();
    std::vector<std::pair<Array, Array>> backups;
    group_.together([&] {
      for (const std::uint32_t slot : at_risk)
        backups.emplace_back(store.at(slot).local(), store.at(slot).local().copy(options_));
    });
    try {
      Splitter(group_, program, store).run();
    } catch (const Error&) {
      for (const auto& [part, copy] : backups) part.copy_from(copy, options_);
      throw;
    }
  }

  /// False if copies cost less.
  bool run_checks_alone(const ir::Program& program, const Store& store) const {
    std::optional<ir::Program> checks;
    group_.together([&] { checks = transform::checks_alone(program, run_bytes * static_cast<double>(group_.size())); });
    group_.require_same(checks ? outline(*checks) : Digest(), "the program's checks");
    if (!checks) return false;
    Store inputs(group_, *checks, options_);
    for (std::size_t slot = 0; slot < program.slots.size(); ++slot) {
      if (store.holds(slot)) inputs.put(slot, store.at(slot));
    }
    Splitter(group_, *checks, inputs).run();
    return true;
  }

  void place_inputs(const ir::Computation& computation, Store& store) const {
    // Those that are not arguments belong to functions.
    const ir::Program& program = computation.program;
    auto input = program.inputs.begin();
    for (std::size_t slot = 0; slot < program.slots.size(); ++slot) {
      if (program.slots[slot].role == ir::Slot::Role::input) store.put(slot, group_.replicated(*input++));
    }
    for (const ir::Computation::Input& given : computation.inputs) {
      const NamedArgument& argument = arguments_[given.source.argument];
      const Array &whole = given.source.find(whole_views_), &local = given.source.find(local_views_);
      if (!is_split(argument)) {
        store.put(given.slot, group_.replicated(local));
      } else if (whole.size() == 0) {
        store.put(given.slot, group_.replicated(empty(whole.shape(), whole.dtype(), whole.device())));
      } else {
        store.put(given.slot, group_.leaf_of(*argument.sharded, local));
      }
    }
  }

  // An updated array overlaps another if it does on any rank.
  void find_overlaps(ir::Program& program, const Store& store) const {
    std::set<std::uint32_t> written;
    for (const ir::Kernel& kernel : program.kernels) {
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
        if (store.holds(buffer->slot)) written.insert(buffer->slot);
      }
    }
    Shape pairs;
    for (const std::uint32_t slot : written) {
      for (std::uint32_t other = 0; other < program.slots.size(); ++other) {
        if (other != slot && store.holds(other) &&
            detail::may_overlap(store.at(slot).local(), store.at(other).local())) {
          pairs.insert(pairs.end(), {std::min(slot, other), std::max(slot, other)});
        }
      }
    }
    std::set<std::pair<std::uint32_t, std::uint32_t>> overlaps;
    for (const Shape& theirs : group_.all_to_all(std::vector(group_.size(), pairs))) {
      for (std::size_t k = 0; k < theirs.size(); k += 2) overlaps.emplace(theirs[k], theirs[k + 1]);
    }
    program.overlaps.assign(overlaps.begin(), overlaps.end());
  }

  Sharded assemble(const ir::Result& result, const Store& store) const {
    if (!result.records) return store.at(result.slot);
    const std::optional<Partition> partition = partition_of(result, store);
    const Array local = own_part(result, store, partition);
    return partition ? group_.sharded(local, *partition, result.records->origin) : group_.replicated(local);
  }

  // A field of records lies as its own operands do, so it may have to move to where the others are.
  Array own_part(const ir::Result& result, const Store& store, const std::optional<Partition>& partition) const {
    if (!result.records) {
      const Sharded& array = store.at(result.slot);
      if (partition_of(array) == partition) return array.local();
      if (!array.axis()) return group_.cut_from(array.local(), *partition).local();
      const Box own = Box::of(array.shape()).with(partition->axis, share_of(partition->cuts, group_.rank()));
      return fetch(group_, array, own).with_origin(array.origin()).with_axes(array.local().axes());
    }
    detail::Layout layout = *result.records;
    detail::RecordFields fields{layout.record->names, {}};
    for (const ir::Result& field : result.fields) fields.arrays.push_back(own_part(field, store, partition));
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
    if (partition) layout.shape[partition->axis] = share_of(partition->cuts, group_.rank()).size();
    layout.size = ir::volume(layout.shape);
    return detail::ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), nullptr, nullptr);
  }

  const detail::KernelState& state_;
  const Arguments& arguments_;
  Group group_;
  Options options_;
  std::vector<std::string> names_;
  /// The arguments, with stand-ins for those that are split.
  std::vector<Argument> wholes_;
  std::vector<detail::ArgumentView> whole_views_, local_views_;
};

}  // namespace

std::vector<Sharded> run(const Kernel& kernel, const Arguments& arguments) { return Call(kernel, arguments).run(); }

ValueAndGrad value_and_grad(const Kernel& kernel, const Arguments& arguments, const Names& wrt) {
  const Group group(communicator_of(arguments));
  std::optional<Kernel> both;
  group.together([&] {
    if (kernel.outputs().size() != 1)
      fail(ErrorKind::name, "value_and_grad takes a Kernel with one output, not {}", kernel.outputs().size());
    constexpr auto mode = runtime::Derivative::Mode::reverse_with_values;
    both = detail::kernel_of(std::make_shared<const runtime::DerivedRecipe>(kernel.detail_state().recipe, mode, wrt));
  });
  Arguments seeded = arguments;
  seeded.emplace_back(both->inputs().back(), 1.0);
  std::vector<Sharded> results = run(both->with(kernel.options()), seeded);
  if (!results.front().shape().empty()) {
    fail(ErrorKind::shape, "the result {} has the shape {}; reduce it to a scalar, or run vjp_kernel with a cotangent",
         kernel.outputs().front(), to_string(results.front().shape()));
  }
  ValueAndGrad found{results.front().local(), {results.begin() + 1, results.end()}};
  for (std::size_t k = 0; k < wrt.size(); ++k) {
    if (!is_split(*std::ranges::find(arguments, wrt[k], &NamedArgument::name)))
      found.gradients[k] = group.replicated(found.gradients[k].gather());
  }
  return found;
}

Sharded eval(std::string_view text, const Arguments& arguments, const Options& options) {
  std::shared_ptr<const Kernel> kernel;
  Group(communicator_of(arguments)).together([&] { kernel = detail::cached_kernel(text); });
  return run(kernel->with(options), arguments).front();
}

}  // namespace ricci::mpi
