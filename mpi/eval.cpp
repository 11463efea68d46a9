// Index notation on sharded arguments. Every rank lowers the program for the whole arrays, as one process would.
#include <algorithm>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "runtime/kernel_state.hpp"
#include "splitter.hpp"

namespace ricci::mpi {
namespace {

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

// It has the whole's layout, and no elements.
Array stand_in_for(const Sharded& array) {
  detail::Layout layout = detail::row_major(array.shape(), array.dtype(), array.device());
  layout.origin = array.origin();
  layout.axes = array.local().axes();
  layout.read_only = array.local().read_only();
  return detail::ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), nullptr, nullptr);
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
      if (!state_.derivatives.empty()) fail(ErrorKind::type, "a gradient's Kernel cannot be split among ranks");
      options_.device = find_device();
      synchronize(*options_.device);
      for (const NamedArgument& argument : arguments) {
        names_.push_back(argument.name);
        wholes_.push_back(is_split(argument) ? stand_in_for(*argument.sharded) : argument.value);
      }
    });
    views_.assign(wholes_.begin(), wholes_.end());
    group_.require_same(signature().mix(std::string_view(kernel.text())).mix_all(state_.outputs),
                        "the program, or its arguments' names, types, shapes or integer values");
  }

  std::vector<Sharded> run() const {
    const auto ask = [&](FunctionRef<notation::Lowered()> make_probe) {
      notation::Lowered probe = make_probe();
      const auto output = std::ranges::find(probe.program.slots, ir::Slot::Role::output, &ir::Slot::role);
      const auto slot = static_cast<std::size_t>(output - probe.program.slots.begin());
      const Array answer = execute(probe).at(slot).local();
      std::vector<std::int64_t> pair;
      group_.together([&] { pair = answer.to_vector<std::int64_t>(); });
      group_.require_same(Digest().mix_all(pair), "the elements of the arrays that are not sharded");
      return notation::Extremes{pair[0], pair[1]};
    };
    notation::Lowered lowered =
        notation::lower(state_.script, {names_, views_, state_.outputs, state_.functions, *options_.device}, ask);
    if (std::ranges::any_of(lowered.results,
                            [](const notation::Product& result) { return result.records != nullptr; })) {
      fail(ErrorKind::type, "a result of records cannot be sharded: make an array for each field");
    }
    const Store store = execute(lowered);
    std::vector<Sharded> results;
    for (const notation::Product& result : lowered.results) {
      const Sharded array = result.argument ? as_sharded(arguments_[*result.argument]) : store.at(result.slot);
      const bool stays = array.axis() || array.shape().empty() || array.dtype() == DType::record;
      results.push_back(stays ? array : group_.share_of(array.local(), 0));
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
      for (const Array& array : std::span(view.arrays, view.count)) {
        if (array.rank() == 0 && array.device().is_host() && std::ranges::count(state_.updated, argument.name) == 0)
          continue;
        arrays.push_back(&array);
        names.push_back(argument.name);
      }
    }
    return runtime::common_device(arrays, options_, names);
  }

  // All that lowering depends on, so that it succeeds or fails alike on every rank.
  Digest signature() const {
    Digest digest;
    digest.mix(options_.device->target());
    for (std::size_t k = 0; k < views_.size(); ++k) {
      const detail::ArgumentView& view = views_[k];
      digest.mix(std::string_view(names_[k])).mix(view.kind).mix(view.type).mix(view.integer).mix(view.count);
      if (is_split(arguments_[k])) digest.mix(*arguments_[k].sharded->axis()).mix_all(arguments_[k].sharded->cuts());
      for (const Array& array : std::span(view.arrays, view.count)) {
        digest.mix(array.dtype()).mix_all(array.shape()).mix_all(array.origin()).mix_all(array.axes());
        digest.mix(array.read_only()).mix(array.device().target());
      }
    }
    return digest;
  }

  Store execute(notation::Lowered& lowered) const {
    ir::Program& program = lowered.program;
    Store store(group_, program, options_);
    group_.together([&] {
      auto input = program.inputs.begin();
      for (std::size_t slot = 0; slot < program.slots.size(); ++slot) {
        if (program.slots[slot].role == ir::Slot::Role::input) store.put(slot, group_.replicated(*input++));
      }
      for (const notation::Lowered::Input& given : lowered.inputs) {
        const NamedArgument& argument = arguments_[given.source.argument];
        const Array& whole = given.source.find(views_);
        store.put(given.slot, !is_split(argument) ? group_.replicated(whole)
                              : whole.size() == 0
                                  ? group_.replicated(empty(whole.shape(), whole.dtype(), whole.device()))
                                  : *argument.sharded);
      }
    });
    Splitter(group_, program, store).run();
    return store;
  }

  const detail::KernelState& state_;
  const Arguments& arguments_;
  Group group_;
  Options options_;
  std::vector<std::string> names_;
  std::vector<Argument> wholes_;
  std::vector<detail::ArgumentView> views_;
};

}  // namespace

std::vector<Sharded> run(const Kernel& kernel, const Arguments& arguments) { return Call(kernel, arguments).run(); }

Sharded eval(std::string_view text, const Arguments& arguments, const Options& options) {
  std::shared_ptr<const Kernel> kernel;
  Group(communicator_of(arguments)).together([&] { kernel = detail::cached_kernel(text); });
  return run(kernel->with(options), arguments).front();
}

}  // namespace ricci::mpi
