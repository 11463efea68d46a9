// The forward and backward halves of a gradient, as Recipes. Both start from the computation that gives values and
// gradients together, so they agree on the residuals.
#include "transform/halves.hpp"
#include "runtime/devices.hpp"
#include "transform/ragged/passes.hpp"
#include "transform/sums/passes.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include <ricci/detail/tape.hpp>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "runtime/derivative.hpp"
#include "runtime/kernel_state.hpp"
#include "runtime/stand_ins.hpp"

namespace ricci::runtime {
namespace {

enum class Half : std::uint8_t { forward, backward };

class HalfRecipe : public Recipe {
 protected:
  HalfRecipe(const DerivedRecipe& gradient, Interface interface)
      : Recipe(std::move(interface)),
        whole_(gradient.primal(), Derivative::Mode::reverse_with_values, gradient.derivative().wrt) {}

  struct Whole {
    ir::Computation computation;
    transform::Slots cotangents{}, values{};
  };

  Whole make_whole(const ir::Request& request, ir::Oracle oracle) const {
    Whole whole{whole_.make(request, oracle)};
    for (const ir::Computation::Input& input : whole.computation.inputs) {
      if (std::ranges::count(seeds(), request.names[input.source.argument]) != 0) whole.cotangents.insert(input.slot);
    }
    for (std::size_t k = 0; k < seeds().size(); ++k) whole.values.insert(whole.computation.results[k].slot);
    // These may let the gradient use a result of the forward half.
    transform::reuse_ragged_sums(whole.computation.program);
    transform::invert_scatters(whole.computation.program);
    transform::tile_products(whole.computation.program, backend_of(request.device).traits(request.device));
    return whole;
  }

  const Recipe& primal() const { return *whole_.primal(); }
  const Names& seeds() const { return whole_.derivative().seeds; }

 private:
  DerivedRecipe whole_;
};

/// No program can use these names.
Names with_residual_names(Names names, std::size_t count) {
  for (std::size_t k = 0; k < count; ++k) names.push_back(fmt::format("residual {}", k));
  return names;
}

Recipe::Interface half_interface(const DerivedRecipe& gradient, Half half, std::size_t residuals) {
  Recipe::Interface interface = half == Half::forward ? gradient.primal()->interface() : gradient.interface();
  interface.asks_about_signs = true;
  Names& extended = half == Half::forward ? interface.outputs : interface.inputs;
  extended = with_residual_names(std::move(extended), residuals);
  return interface;
}

// Nothing reads them any more.
void drop_inputs(ir::Computation& computation, const transform::Slots& slots) {
  std::vector<ir::Computation::Input>& inputs = computation.inputs;
  ir::Program& program = computation.program;
  for (std::size_t k = inputs.size(); k-- > 0;) {
    const ir::Computation::Input dropped = inputs[k];
    if (!slots.contains(dropped.slot)) continue;
    program.slots[dropped.slot].role = ir::Slot::Role::temporary;
    program.inputs.erase(program.inputs.begin() + static_cast<std::ptrdiff_t>(dropped.position));
    inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(k));
    for (ir::Computation::Input& input : inputs) input.position -= input.position > dropped.position ? 1 : 0;
  }
}

/// Takes the primal's arguments, and gives its results and then the residuals. Its interface names `count` of them,
/// so only a caller that knows their number can run it as a Kernel.
class ForwardHalf final : public HalfRecipe {
 public:
  ForwardHalf(const DerivedRecipe& gradient, std::size_t count)
      : HalfRecipe(gradient, half_interface(gradient, Half::forward, count)) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    std::vector<ir::Extremes> answers;
    ir::Computation plain = primal().make(
        request, [&](FunctionRef<ir::Computation()> make_probe) { return answers.emplace_back(oracle(make_probe)); });
    if (!transform::may_save_residuals(plain.program)) return plain;
    try {
      std::size_t asked = 0;
      std::optional<ir::Computation> half =
          with_residuals(request, plain, [&](FunctionRef<ir::Computation()>) { return answers.at(asked++); });
      if (half && !request.device.is_host() && answers.empty() &&
          std::ranges::any_of(half->program.kernels, ir::is_tiled))
        gpu_of_new_tiles_ = request.device.index();
      return half ? std::move(*half) : std::move(plain);
    } catch (const Error&) {
      // The program has no such gradient, which is for the backward run to say, if it ever comes.
      return plain;
    }
  }

  /// The GPU for which it has made tiled kernels since it was last asked, if any.
  std::optional<Device> take_new_tiles() const {
    const int index = gpu_of_new_tiles_.exchange(-1);
    return index >= 0 ? std::optional(cuda(index)) : std::nullopt;
  }

 private:
  /// Nothing, unless saving them pays.
  std::optional<ir::Computation> with_residuals(const ir::Request& request, const ir::Computation& plain,
                                                ir::Oracle oracle) const {
    std::vector<Array> cotangents;
    for (const ir::Result& value : plain.results) {
      if (value.argument || value.records) return std::nullopt;
      const detail::Layout& model = *plain.program.slots[value.slot].layout;
      cotangents.push_back(detail::stand_in(
          std::make_shared<const detail::Layout>(detail::row_major(model.shape, model.dtype, request.device))));
    }
    std::vector<std::string> names(request.names.begin(), request.names.end());
    std::vector<detail::ArgumentView> arguments(request.arguments.begin(), request.arguments.end());
    names.insert(names.end(), seeds().begin(), seeds().end());
    for (const Array& cotangent : cotangents) arguments.emplace_back(cotangent);

    Whole whole = make_whole({names, arguments, request.device, request.aliased}, oracle);
    ir::Computation& half = whole.computation;
    const transform::Halves halves(std::move(half.program), whole.cotangents, whole.values);
    if (!halves.pay(backend_of(request.device).traits(request.device))) return std::nullopt;
    std::vector<std::uint32_t> residuals;
    half.program = halves.forward(residuals);
    drop_inputs(half, whole.cotangents);
    half.results.resize(seeds().size());
    for (const std::uint32_t slot : residuals) half.results.push_back({.slot = slot});
    half.number_outputs();
    return std::move(half);
  }

  mutable std::atomic<int> gpu_of_new_tiles_ = -1;
};

/// Takes the gradient's arguments and then `count` residuals, and gives its results.
class BackwardHalf final : public HalfRecipe {
 public:
  BackwardHalf(const DerivedRecipe& gradient, std::size_t count)
      : HalfRecipe(gradient, half_interface(gradient, Half::backward, count)), count_(count) {}

  ir::Computation make(const ir::Request& request, ir::Oracle oracle) const override {
    const ir::ArgumentViews residuals = request.arguments.last(count_);
    const std::size_t first = request.arguments.size() - count_;
    Whole whole = make_whole(
        {request.names.first(first), request.arguments.first(first), request.device, request.aliased}, oracle);
    ir::Computation& half = whole.computation;

    const std::vector<ir::Slot> slots = half.program.slots;
    const std::size_t inputs = half.program.inputs.size();
    const transform::Halves halves(std::move(half.program), whole.cotangents, whole.values);
    const auto fits = [&](std::uint32_t slot, const detail::ArgumentView& given) {
      return given.arrays->shape() == slots[slot].layout->shape && given.arrays->dtype() == slots[slot].layout->dtype;
    };
    if (!std::ranges::equal(halves.residuals(), residuals, fits))
      internal_error("a forward run saved residuals that its backward run cannot use");
    std::vector<Array> stand_ins;
    for (std::size_t k = 0; k < count_; ++k) {
      stand_ins.push_back(detail::stand_in(detail::ArrayAccess::shared_layout(*residuals[k].arrays)));
      half.inputs.push_back({static_cast<std::uint32_t>(slots.size() + k), inputs + k, {first + k}});
    }
    half.program = halves.backward(stand_ins);
    half.results.erase(half.results.begin(), half.results.begin() + std::ssize(seeds()));
    half.number_outputs();
    return std::move(half);
  }

 private:
  std::size_t count_;
};

/// `prepare` is called once the kernel is lowered.
std::vector<Array> run_for_all_results(
    const Kernel& kernel, const Arguments& arguments, FunctionRef<void()> prepare = [] {}) {
  return with_call(arguments, [&](const Call& call) {
    const auto runner = kernel.detail_state().runner_for(call, kernel.options(), detail::KernelState::Purpose::run);
    prepare();
    std::vector<Array> results(runner->result_count());
    runner->run(call.arguments, kernel.options(), results);
    return results;
  });
}

Kernel half_of(const Kernel& backward, Half half, std::size_t residuals) {
  return transformed(backward, Digest().mix(half).mix(~residuals), [&](const RecipePointer& recipe) -> RecipePointer {
    const auto& gradient = dynamic_cast<const DerivedRecipe&>(*recipe);
    if (half == Half::forward) return std::make_shared<const ForwardHalf>(gradient, residuals);
    return std::make_shared<const BackwardHalf>(gradient, residuals);
  });
}

// Each half's tiles take a second or more to compile. So the backward half's are compiled beside the forward half's,
// for cotangents that lie as the results do. If that guess or anything else fails, the backward run compiles its own.
class EarlyCompilation {
 public:
  EarlyCompilation(const Kernel& forward, const Kernel& backward, Arguments arguments, Device device)
      : arguments_(std::move(arguments)) {
    try {
      const std::vector<ArraySpec> results = rehearse(forward, arguments_, device).results;
      const Names& seeds = dynamic_cast<const DerivedRecipe&>(*backward.detail_state().recipe).derivative().seeds;
      for (std::size_t k = 0; k < results.size(); ++k) {
        detail::Layout layout = detail::row_major(results[k].shape, results[k].dtype, device);
        layout.origin = results[k].origin;
        arguments_.emplace_back(k < seeds.size() ? seeds[k] : "a residual",
                                detail::stand_in(std::make_shared<const detail::Layout>(std::move(layout))));
      }
      const Kernel half = half_of(backward, Half::backward, results.size() - seeds.size());
      half.explanation(arguments_);  // planning may call the user's functions, so it stays on this thread
      done_ = std::async([this, half] { half.compile(arguments_); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  EarlyCompilation(const EarlyCompilation&) = delete;
  EarlyCompilation& operator=(const EarlyCompilation&) = delete;

 private:
  Arguments arguments_;
  std::future<void> done_;  // waits as it is destroyed
};

}  // namespace
}  // namespace ricci::runtime

namespace ricci::detail {

std::vector<Array> run_saving_residuals(const Kernel& backward, const ricci::Arguments& arguments) {
  const Kernel forward = forward_half(backward, 0);
  std::optional<runtime::EarlyCompilation> early;
  return runtime::run_for_all_results(forward, arguments, [&] {
    const auto& recipe = static_cast<const runtime::ForwardHalf&>(*forward.detail_state().recipe);
    const std::optional<Device> gpu = recipe.take_new_tiles();
    if (!gpu) return;
    early.emplace(forward, backward, arguments, *gpu);
    recipe.take_new_tiles();  // a rehearsal makes them again
  });
}

std::vector<Array> run_from_residuals(const Kernel& backward, ricci::Arguments arguments,
                                      std::span<const Array> residuals) {
  if (residuals.empty()) return runtime::run_for_all_results(backward, arguments);
  for (const Array& residual : residuals) arguments.emplace_back("a residual", residual);
  return runtime::run_for_all_results(backward_half(backward, residuals.size()), arguments);
}

std::vector<ArraySpec> residual_specs(const Kernel& backward, const ricci::Arguments& arguments, Device device) {
  const Kernel forward = forward_half(backward, 0);
  const runtime::Rehearsal rehearsal = runtime::rehearse(forward, arguments, device);
  if (rehearsal.asked_about_data) return {};
  std::vector<ArraySpec> specs = rehearsal.results;
  specs.erase(specs.begin(), specs.begin() + std::ssize(forward.outputs()));
  return specs;
}

Kernel forward_half(const Kernel& backward, std::size_t residuals) {
  return runtime::half_of(backward, runtime::Half::forward, residuals);
}

Kernel backward_half(const Kernel& backward, std::size_t residuals) {
  return runtime::half_of(backward, runtime::Half::backward, residuals);
}

}  // namespace ricci::detail
