// The two halves of a backward program, as Kernels. Both start from the program that gives values and gradients
// together, so they agree on what is kept.
#include <ricci/detail/tape.hpp>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "runtime/kernel_state.hpp"
#include "transform/halves.hpp"

namespace ricci::runtime {
namespace {

using detail::ArgumentView;
using detail::ArrayAccess;
using notation::Lowered;
using notation::Product;
using notation::Request;

Array stand_in(const detail::Layout& model, Device device) {
  return ArrayAccess::make(std::make_shared<const detail::Layout>(detail::row_major(model.shape, model.dtype, device)),
                           nullptr, nullptr);
}

/// Values and gradients from one program.
struct Whole {
  Whole(const notation::Script& script, std::span<const Derivative> derivatives, const Request& request,
        notation::Oracle oracle) {
    std::vector<Derivative> with_values(derivatives.begin(), derivatives.end());
    with_values.back().mode = Derivative::Mode::reverse_with_values;
    lowered = lower(script, with_values, request, oracle);
    const Names& seeds = with_values.back().seeds;
    for (const Lowered::Input& input : lowered.inputs) {
      if (std::ranges::count(seeds, request.names[input.source.argument]) != 0) cotangents.insert(input.slot);
    }
    for (std::size_t k = 0; k < seeds.size(); ++k) values.insert(lowered.results[k].slot);
  }

  Lowered lowered;
  transform::Slots cotangents, values;
};

// Nothing reads them any more.
void drop_inputs(Lowered& lowered, const transform::Slots& slots) {
  for (std::size_t k = lowered.inputs.size(); k-- > 0;) {
    const Lowered::Input dropped = lowered.inputs[k];
    if (!slots.contains(dropped.slot)) continue;
    lowered.program.slots[dropped.slot].role = ir::Slot::Role::temporary;
    lowered.program.inputs.erase(lowered.program.inputs.begin() + static_cast<std::ptrdiff_t>(dropped.position));
    lowered.inputs.erase(lowered.inputs.begin() + static_cast<std::ptrdiff_t>(k));
    for (Lowered::Input& input : lowered.inputs) input.position -= input.position > dropped.position ? 1 : 0;
  }
}

std::optional<Lowered> forward_half(const notation::Script& script, std::span<const Derivative> derivatives,
                                    Request request, const Lowered& plain, notation::Oracle oracle) {
  const Names& seeds = derivatives.back().seeds;
  std::vector<Array> cotangents;
  for (const Product& value : plain.results) {
    if (value.argument || value.records) return std::nullopt;
    cotangents.push_back(stand_in(*plain.program.slots[value.slot].layout, request.device));
  }
  std::vector<std::string> names(request.names.begin(), request.names.end());
  std::vector<ArgumentView> arguments(request.arguments.begin(), request.arguments.end());
  names.insert(names.end(), seeds.begin(), seeds.end());
  for (const Array& cotangent : cotangents) arguments.emplace_back(cotangent);
  request.names = names;
  request.arguments = arguments;

  Whole whole(script, derivatives, request, oracle);
  Lowered& lowered = whole.lowered;
  const transform::Halves halves(std::move(lowered.program), whole.cotangents, whole.values);
  if (!halves.pay(transform::most_sweeps(request.device.target()))) return std::nullopt;
  std::vector<std::uint32_t> copies;
  lowered.program = halves.forward(copies);
  drop_inputs(lowered, whole.cotangents);
  lowered.results.resize(seeds.size());
  for (const std::uint32_t slot : copies) lowered.results.push_back({.slot = slot});
  number_outputs(lowered);
  return std::move(lowered);
}

}  // namespace

Lowered lower_keeping(const notation::Script& script, std::span<const Derivative> derivatives, Request request,
                      notation::Oracle oracle) {
  request.outputs = derivatives.back().outputs;
  std::vector<notation::Extremes> answers;
  Lowered plain = lower(script, derivatives.first(derivatives.size() - 1), request,
                        [&](FunctionRef<Lowered()> make_probe) { return answers.emplace_back(oracle(make_probe)); });
  if (!transform::may_keep_totals(plain.program)) return plain;
  try {
    std::size_t asked = 0;
    std::optional<Lowered> half =
        forward_half(script, derivatives, request, plain, [&](FunctionRef<Lowered()>) { return answers.at(asked++); });
    return half ? std::move(*half) : std::move(plain);
  } catch (const Error&) {
    // The program has no such gradient, which is for the backward run to say, if it ever comes.
    return plain;
  }
}

Lowered lower_from_kept(const notation::Script& script, std::span<const Derivative> derivatives, std::size_t count,
                        Request request, notation::Oracle oracle) {
  const std::span<const ArgumentView> kept = request.arguments.last(count);
  const std::size_t first_kept = request.arguments.size() - count;
  request.names = request.names.first(first_kept);
  request.arguments = request.arguments.first(first_kept);
  Whole whole(script, derivatives, request, oracle);
  Lowered& lowered = whole.lowered;

  const std::vector<ir::Slot> slots = lowered.program.slots;
  const std::size_t inputs = lowered.program.inputs.size();
  const transform::Halves halves(std::move(lowered.program), whole.cotangents, whole.values);
  const auto fits = [&](std::uint32_t slot, const ArgumentView& given) {
    return given.arrays->shape() == slots[slot].layout->shape && given.arrays->dtype() == slots[slot].layout->dtype;
  };
  if (!std::ranges::equal(halves.kept(), kept, fits))
    internal_error("a forward run kept what its backward run cannot use");
  std::vector<Array> stand_ins;
  for (std::size_t k = 0; k < count; ++k) {
    stand_ins.push_back(ArrayAccess::make(ArrayAccess::shared_layout(*kept[k].arrays), nullptr, nullptr));
    lowered.inputs.push_back({static_cast<std::uint32_t>(slots.size() + k), inputs + k, {first_kept + k}});
  }
  lowered.program = halves.backward(stand_ins);
  lowered.results.erase(lowered.results.begin(), lowered.results.begin() + std::ssize(derivatives.back().seeds));
  number_outputs(lowered);
  return std::move(lowered);
}

}  // namespace ricci::runtime

namespace ricci::detail {
namespace {

using runtime::Derivative;

std::vector<Array> run_stage(KernelState& state, const Options& options, const ricci::Arguments& arguments) {
  return runtime::with_call(arguments, [&](const runtime::Call& call) {
    const auto stage = state.stage_for(call, options, KernelState::Purpose::run);
    std::vector<Array> results(stage->result_count());
    stage->run(call.arguments, options, results);
    return results;
  });
}

std::vector<Array> run_half(const Kernel& backward, Derivative::Mode mode, std::size_t kept,
                            const ricci::Arguments& arguments) {
  KernelState& base = backward.detail_state();
  const auto half = base.derived(Digest().mix(mode).mix(kept), [&] {
    return std::make_shared<KernelState>(base, Derivative{mode, {}, std::vector<std::string>(kept), {}}, base.inputs,
                                         base.outputs);
  });
  return run_stage(*half, backward.options(), arguments);
}

}  // namespace

std::vector<Array> run_and_keep(const Kernel& backward, const ricci::Arguments& arguments) {
  return run_half(backward, Derivative::Mode::keeping, 0, arguments);
}

std::vector<Array> run_from_kept(const Kernel& backward, ricci::Arguments arguments, std::span<const Array> kept) {
  if (kept.empty()) return run_stage(backward.detail_state(), backward.options(), arguments);
  for (const Array& total : kept) arguments.emplace_back("a kept total", total);
  return run_half(backward, Derivative::Mode::from_kept, kept.size(), arguments);
}

}  // namespace ricci::detail
