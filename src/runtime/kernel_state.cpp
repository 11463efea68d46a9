#include "runtime/kernel_state.hpp"

#include <algorithm>

#include "array/access.hpp"
#include "frontend/notation/limits.hpp"
#include "frontend/notation/symbols.hpp"
#include "ir/callee.hpp"

namespace ricci::runtime {

Stage::Stage(notation::Lowered lowered, Device device, Views arguments)
    : device_(device),
      held_inputs_(lowered.program.inputs),
      held_scalars_(lowered.program.scalars),
      runner_(std::exchange(lowered.program, {}), device),
      lowered_(std::move(lowered)),
      direct_(lowered_.results.size() == runner_.output_count()) {
  for (const detail::ArgumentView& argument : arguments) {
    if (argument.function != nullptr) functions_.push_back(*argument.function);
  }
  for (std::size_t k = 0; k < lowered_.results.size(); ++k) {
    const notation::Product& result = lowered_.results[k];
    direct_ = direct_ && !result.argument && !result.records && result.output == k;
  }
}

template <class Use>
auto Stage::with_operands(Views arguments, Use use) const {
  Scratch<const Array*, 24> inputs(held_inputs_.size());
  for (std::size_t k = 0; k < held_inputs_.size(); ++k) inputs[k] = &held_inputs_[k];
  for (const notation::Lowered::Input& input : lowered_.inputs) inputs[input.position] = &input.source.find(arguments);
  Scratch<ir::Bits, 24> scalars(held_scalars_.size());
  std::copy(held_scalars_.begin(), held_scalars_.end(), scalars.span().begin());
  for (const notation::Lowered::Scalar& scalar : lowered_.scalars) scalars[scalar.position] = scalar.read(arguments);
  for (const notation::HostInteger& integer : lowered_.host_integers) integer.require_fit(scalars.span());
  return use(Runner::Arguments{inputs.span(), scalars.span()});
}

notation::Extremes Stage::answer(Views arguments, const Options& options) const {
  const Options own{.stream = options.stream, .threads = options.threads, .overrides = options.overrides};
  Array pair;
  with_operands(arguments, [&](const Runner::Arguments& operands) { runner_.run(operands, own, {&pair, 1}); });
  if (!device_.is_host()) pair = pair.to(cpu(), {.stream = options.stream});
  const auto* extremes = static_cast<const std::int64_t*>(pair.data());
  return {extremes[0], extremes[1]};
}

void Stage::run(Views arguments, const Options& options, std::span<Array> results) const {
  with_operands(arguments, [&](const Runner::Arguments& operands) {
    if (direct_) return runner_.run(operands, options, results);
    Scratch<Array, 4> outputs(runner_.output_count());
    runner_.run(operands, options, outputs.span());
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = lowered_.results[k].assemble(arguments, outputs.span());
  });
}

void Stage::compile(Views arguments, const Options& options) const {
  with_operands(arguments, [&](const Runner::Arguments& operands) { runner_.compile(operands, options); });
}

std::string Stage::explain(Views arguments, const Options& options) const {
  return lowered_.account + "\n" + with_operands(arguments, [&](const Runner::Arguments& operands) {
           return runner_.explain(operands, options);
         });
}

}  // namespace ricci::runtime

namespace ricci::detail {
namespace {

using runtime::Call;
using runtime::Stage;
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

bool may_share_memory(const Array& a, const Array& b) {
  const auto any_field = [](const Array& records, const Array& other) {
    const std::vector<Array>& fields = notation::fields_of(records);
    return std::any_of(fields.begin(), fields.end(),
                       [&](const Array& field) { return may_share_memory(field, other); });
  };
  return a.dtype() == DType::record   ? any_field(a, b)
         : b.dtype() == DType::record ? any_field(b, a)
                                      : may_overlap(a, b);
}

Names checked_inputs(const notation::Script& script, const Signature& signature) {
  Names inputs = signature.inputs.empty() ? Names(script.inputs) : signature.inputs;
  if (inputs.size() > notation::max_arguments) {
    fail(ErrorKind::limit, "the program has {} arguments, and the limit is {}: stack them, or pass a list",
         inputs.size(), notation::max_arguments);
  }
  return inputs;
}

Names checked_outputs(const notation::Script& script, const Signature& signature) {
  if (signature.outputs.empty()) return {script.statements.back().target()};
  std::vector<std::string> targets;
  for (const notation::Statement& statement : script.statements) targets.push_back(statement.target());
  const std::unordered_set<std::string_view> known(targets.begin(), targets.end());
  for (const std::string& name : signature.outputs) {
    if (!known.contains(name))
      fail(ErrorKind::name, "no statement makes or updates the output {}{}", name, suggestion(name, targets));
  }
  return signature.outputs;
}

}  // namespace

KernelState::KernelState(std::string_view text, const Signature& signature)
    : script(notation::parse(text)),
      inputs(checked_inputs(script, signature)),
      outputs(checked_outputs(script, signature)),
      updated(script.updated),
      functions(signature.functions),
      shaping_(script.shaping.begin(), script.shaping.end()) {
  for (const NamedFunction& function : functions) {
    if (function.name().empty())
      fail(ErrorKind::name, "a Kernel's function needs a name: write .functions = {{{{\"f\", function}}}}");
  }
}

KernelState::KernelState(const KernelState& base, runtime::Derivative derivative, Names inputs, Names outputs)
    : script(base.script),
      inputs(std::move(inputs)),
      outputs(std::move(outputs)),
      functions(base.functions),
      derivatives(base.derivatives),
      shaping_(script.shaping.begin(), script.shaping.end()) {
  derivatives.push_back(std::move(derivative));
}

std::shared_ptr<KernelState> KernelState::derived(const Digest& key, FunctionRef<std::shared_ptr<KernelState>()> make) {
  if (const auto known = derived_.find(key)) return *known;
  return *derived_.insert(key, std::make_shared<const std::shared_ptr<KernelState>>(make()));
}

bool KernelState::is_aliased(const Call& call) const {
  for (std::size_t k = 0; k < call.arguments.size(); ++k) {
    const ArgumentView& target = call.arguments[k];
    if (target.kind != Kind::array || std::find(updated.begin(), updated.end(), name_of(call, k)) == updated.end())
      continue;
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
          (script.asks_about_aliases && is_aliased(call) ? 1U : 0U));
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
    if (is_integer(argument.type) && !shaping_.empty() && shaping_.contains(name_of(call, k)))
      key.mix(argument.integer);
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
      const bool written = std::find(updated.begin(), updated.end(), name_of(call, k)) != updated.end();
      if (argument.kind == Kind::array && !written && notation::joins_as_scalar(array, cuda())) {
        of_scalars = of_scalars.value_or(array.device());
      } else {
        arrays.push_back(&array);
        names.push_back(name_of(call, k));
      }
    }
  }
  return arrays.empty() && !options.device && of_scalars ? *of_scalars : runtime::common_device(arrays, options, names);
}

std::shared_ptr<const Stage> KernelState::stage_for(const Call& call, const Options& options, Purpose purpose) {
  if (call.named == nullptr && call.arguments.size() != inputs.size()) {
    fail(ErrorKind::name, "this Kernel takes {} ({}), but is given {}",
         notation::count_of(inputs.size(), "argument", "arguments"), notation::joined(inputs), call.arguments.size());
  }
  Digest key = signature_of(call, options);
  std::optional<Device> of_data;
  if (purpose == Purpose::inspect && options.device) {
    of_data = device_of(call, {});
    if (of_data != options.device) key.mix(purpose);
  }

  std::vector<notation::Extremes> answers;
  const auto consult = [&](const Stage& probe) {
    const notation::Extremes answer = probe.answer(call.arguments, options);
    key.mix(answer.least).mix(answer.greatest);
    return answer;
  };
  while (std::shared_ptr<const Stage> stage = stages_.find(key)) {
    if (!stage->is_probe()) return stage;
    answers.push_back(consult(*stage));
  }

  const Device device = of_data ? *options.device : device_of(call, options);
  std::vector<std::string> names;
  for (std::size_t k = 0; k < call.arguments.size(); ++k) names.push_back(name_of(call, k));
  const notation::Request request{names,     call.arguments, outputs,
                                  functions, device,         script.asks_about_aliases && is_aliased(call)};
  std::size_t asked = 0;
  notation::Lowered lowered =
      runtime::lower(script, derivatives, request, [&](FunctionRef<notation::Lowered()> make_probe) {
        if (asked < answers.size()) return answers[asked++];
        return consult(*stages_.insert(
            key, std::make_shared<const Stage>(make_probe(), of_data.value_or(device), call.arguments)));
      });
  return stages_.insert(key, std::make_shared<const Stage>(std::move(lowered), device, call.arguments));
}

}  // namespace ricci::detail
