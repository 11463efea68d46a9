#include "runtime/kernel_state.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "base/debug.hpp"
#include "base/fail.hpp"
#include "base/float_modes.hpp"
#include "base/fork.hpp"
#include "base/phrases.hpp"
#include "frontend/fold/recording.hpp"
#include "ir/callee.hpp"
#include "ir/evaluate.hpp"

namespace ricci::detail {
namespace {

using runtime::Call;
using runtime::Runner;
using Kind = ArgumentView::Kind;

std::uint64_t word_of(Device device) {
  return static_cast<std::uint64_t>(device.target()) | static_cast<std::uint64_t>(device.index()) << 2;
}

void mix_array(Digest& key, const Array& array) {
  const Layout& layout = ArrayAccess::layout(array);
  const std::size_t rank = layout.shape.size();
  std::uint64_t origins = 0;
  for (std::size_t k = 0; k < rank; ++k) {
    key.mix(layout.shape[k]).mix(layout.strides[k]);
    origins |= static_cast<std::uint64_t>(layout.origin[k]);
  }
  key.mix(static_cast<std::uint64_t>(layout.dtype) | (layout.read_only ? 0x20U : 0U) | (origins != 0 ? 0x40U : 0U) |
          rank << 8 | layout.axes.size() << 16 | word_of(layout.device) << 24);
  if (origins != 0) key.mix_all(layout.origin);
  for (const std::string& name : layout.axes) key.mix(name);
  if (!layout.record) return;
  key.mix_all(layout.record->names);
  for (const Array& field : layout.record->arrays) mix_array(key, field);
}

bool is_negative_float(const ArgumentView& argument) {
  if (argument.kind != Kind::array) return argument.kind == Kind::scalar && argument.real < 0;
  const Array& array = *argument.arrays;
  if (array.rank() > 0 || !is_float(array.dtype()) || !array.device().is_host() || array.data() == nullptr)
    return false;
  const ir::Type type = ir::type_of(array.dtype());
  return ir::to_double(ir::read_scalar(static_cast<const std::byte*>(array.data()), type), type) < 0;
}

}  // namespace

std::shared_ptr<KernelState> KernelState::derived(const Digest& key,
                                                  FunctionRef<std::shared_ptr<const runtime::Recipe>()> make) {
  return derived_.find_or_make(key, [&] { return std::make_shared<KernelState>(make()); });
}

bool KernelState::is_updated(const Call& call, std::size_t k) const {
  return std::ranges::count(interface.updated, name_of(call, k)) != 0;
}

bool KernelState::is_aliased(const Call& call) const {
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const ArgumentView& target = call.arguments[k];
    if (target.kind != Kind::array || !is_updated(call, k)) continue;
    for (const ArgumentView& other : call.arguments) {
      const auto shares = [&](const Array& array) { return may_share_memory(*target.arrays, array); };
      if (&other != &target && std::any_of(other.arrays, other.arrays + other.count, shares)) return true;
    }
  }
  return false;
}

Digest KernelState::signature_of(const Call& call, const Options& options) const {
  Digest key;
  key.mix(ir::dispatch_epoch() << 24 ^ (options.device ? word_of(*options.device) + 1 : 0) << 1 ^
          (interface.asks_about_aliases && is_aliased(call) ? 1U : 0U));
  if (options.trap != Trap::none) key.mix(std::string_view("trapped"));
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const ArgumentView& argument = call.arguments[k];
    if (call.named != nullptr) key.mix(name_of(call, k));
    if (argument.kind != Kind::array) {
      key.mix(std::uint64_t{1} << 63 | argument.count << 16 | static_cast<unsigned>(argument.type) << 8 |
              static_cast<unsigned>(argument.kind));
    }
    for (std::size_t m = 0; m < argument.count; ++m) mix_array(key, argument.arrays[m]);
    if (argument.function != nullptr)
      key.mix(reinterpret_cast<std::uintptr_t>(argument.function->detail_definition().get()));
    if (is_integer(argument.type) && !interface.shaping.empty() && interface.shaping.contains(name_of(call, k)))
      key.mix(argument.integer);
    if (interface.asks_about_signs && is_negative_float(argument)) key.mix(k);
  }
  return key;
}

// A 0-d host array has a say only if nothing else has.
Device KernelState::device_of(const Call& call, const Options& options) const {
  std::vector<const Array*> arrays;
  std::vector<std::string> names;
  std::optional<Device> of_scalars;
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const ArgumentView& argument = call.arguments[k];
    for (const Array& array : std::span(argument.arrays, argument.count)) {
      if (argument.kind == Kind::array && !is_updated(call, k) && ir::joins_as_scalar(array, cuda())) {
        of_scalars = of_scalars.value_or(array.device());
      } else {
        arrays.push_back(&array);
        names.push_back(name_of(call, k));
      }
    }
  }
  if (!arrays.empty() || options.device) return runtime::common_device(arrays, options, names);
  const Device usual = default_device_.load().device;
  return usual == cpu() ? of_scalars.value_or(usual) : usual;
}

std::shared_ptr<const Runner> KernelState::runner_for(const Call& call, const Options& options, Purpose purpose) {
  if (call.named == nullptr && call.arguments.size() != interface.inputs.size()) {
    fail(ErrorKind::name, "this Kernel takes {} ({}), but is given {}",
         count_of(interface.inputs.size(), "argument", "arguments"), joined(interface.inputs), call.arguments.size());
  }
  Digest key = signature_of(call, options);
  std::optional<Device> of_data;
  if (purpose == Purpose::inspect && options.device) {
    of_data = device_of(call, {});
    if (of_data != options.device) key.mix(purpose);
  }

  std::vector<ir::Extremes> answers;
  const auto consult = [&](const Runner& probe) {
    const ForkWindow running;
    const ir::Extremes answer = probe.answer(call.arguments, options);
    key.mix(answer.least).mix(answer.greatest);
    return answer;
  };
  while (std::shared_ptr<const Runner> runner = runners_.find(key)) {
    if (runner->is_probe()) {
      answers.push_back(consult(*runner));
    } else if (runner->serves(call.arguments)) {
      return runner;
    } else {
      key.mix(std::string_view("other captures"));
    }
  }

  const ForkDelay lowering;
  const debug::Timer timer("lowering");
  const DefaultFloatModes modes;
  const Device device = of_data ? *options.device : device_of(call, options);
  std::vector<std::string> names;
  for (std::size_t k = 0; k < call.arguments.size(); ++k) names.push_back(name_of(call, k));
  const ir::Request request{names, call.arguments, device, interface.asks_about_aliases && is_aliased(call),
                            options.trap != Trap::none};
  std::size_t asked = 0;
  const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
    if (asked < answers.size()) return answers[asked++];
    return consult(
        *runners_.insert(key, std::make_shared<const Runner>(make_probe(), of_data.value_or(device), call.arguments)));
  };
  try {
    return runners_.insert(key, std::make_shared<const Runner>(recipe->make(request, ask), device, call.arguments));
  } catch (const fold::CapturedElsewhere& captured) {
    if (device == cpu()) default_device_ = AlignedDevice{captured.device};
    if (device_of(call, options) != captured.device) throw;
  }
  return runner_for(call, options, purpose);
}

}  // namespace ricci::detail
