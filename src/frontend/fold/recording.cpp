#include "frontend/fold/recording.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "array/placeholder.hpp"
#include "base/fail.hpp"
#include "frontend/trace/captures.hpp"
#include "frontend/trace/definition.hpp"

namespace ricci::fold {
namespace {

thread_local Recording* open_recording = nullptr;

/// No real array lies this high, so none seems to overlap a placeholder.
constexpr std::uintptr_t first_placeholder_address = std::uintptr_t{1} << 62;

void mix_view(Digest& digest, const Array& view) {
  digest.mix(view.dtype()).mix_all(view.shape()).mix_all(view.origin()).mix_all(view.axes());
  if (view.dtype() != DType::record) {
    digest.mix(reinterpret_cast<std::uintptr_t>(view.data())).mix_all(view.strides());
    return;
  }
  digest.mix_all(view.field_names());
  for (const Array& field : detail::fields_of(view)) mix_view(digest, field);
}

}  // namespace

std::optional<std::size_t> Transcript::find(const Array& view) const {
  using detail::ArrayAccess;
  if (!detail::is_placeholder(view)) return std::nullopt;
  for (std::size_t k = 0; k < placeholders.size(); ++k) {
    if (ArrayAccess::storage(placeholders[k].array) == ArrayAccess::storage(view)) return k;
  }
  fail(ErrorKind::trace, "an array was kept from another run of a Kernel's function, where it held no elements");
}

std::vector<std::size_t> Transcript::updated_arguments() const {
  std::set<std::size_t> updated;
  for (const Step& step : steps) {
    const std::vector<ir::Slot>& slots = step.program.slots;
    for (const ir::Kernel& kernel : step.program.kernels) {
      for (const ir::Buffer* buffer : ir::buffers_written(kernel)) {
        if (slots[buffer->slot].role != ir::Slot::Role::input) continue;
        const auto input =
            std::ranges::count(std::span(slots).first(buffer->slot), ir::Slot::Role::input, &ir::Slot::role);
        const std::optional<std::size_t> found = find(step.program.inputs[static_cast<std::size_t>(input)]);
        if (!found) continue;
        if (const std::optional<ir::Source>& source = placeholders[*found].source) updated.insert(source->argument);
      }
    }
  }
  return {updated.begin(), updated.end()};
}

Digest digest(const Transcript& transcript, std::span<const Array> results) {
  Digest whole;
  whole.mix(transcript.first_scalar_argument.has_value());
  for (const Transcript::Placeholder& placeholder : transcript.placeholders) {
    mix_view(whole, placeholder.array);
    whole.mix(placeholder.source ? placeholder.source->argument + 1 : 0);
  }
  for (const Transcript::Step& step : transcript.steps) {
    whole.mix(ir::digest(step.program)).mix_all(step.program.scalars);
    for (const Array& input : step.program.inputs) mix_view(whole, input);
    for (const ir::CheckSite& site : step.program.checks) whole.mix(std::string_view(site.message(0)));
  }
  for (const Array& result : results) mix_view(whole, result);
  return whole;
}

Recording::Recording(Read read)
    : read_(std::move(read)), next_address_(first_placeholder_address), outer_(std::exchange(open_recording, this)) {}

Recording::~Recording() { open_recording = outer_; }

Recording* Recording::current() { return open_recording; }

Array Recording::add_placeholder(const detail::Layout& model, std::optional<ir::Source> source, bool weak) {
  detail::Layout layout = detail::row_major(model.shape, model.dtype, detail::placeholder_device);
  layout.origin = model.origin;
  layout.axes = model.axes;
  layout.read_only = model.read_only;
  auto storage = std::make_shared<detail::PlaceholderStorage>();
  storage->weak = weak;
  void* const address = reinterpret_cast<void*>(next_address_);
  next_address_ += (static_cast<std::size_t>(layout.size) * layout.item_size / 16 + 1) * 16;
  const Array array =
      detail::ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), std::move(storage), address);
  transcript.placeholders.push_back({array, std::move(source)});
  return array;
}

Array Recording::add_argument(const Array& model, const ir::Source& source, bool weak) {
  const detail::Layout& layout = detail::ArrayAccess::layout(model);
  if (model.dtype() != DType::record) return add_placeholder(layout, source, weak);
  detail::RecordFields fields{layout.record->names, {}};
  for (const Array& field : detail::fields_of(model)) {
    ir::Source inner = source;
    inner.fields.push_back(fields.arrays.size());
    fields.arrays.push_back(add_argument(field, inner));
  }
  detail::Layout records = layout;
  records.device = detail::placeholder_device;
  records.item_size = 0;
  records.strides = detail::row_major(layout.shape, uint8, cpu()).strides;
  records.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  return detail::stand_in(std::make_shared<const detail::Layout>(std::move(records)));
}

// A call hides what its function has captured, and a placeholder must be found to be replaced.
void Recording::expand_capturing_calls(ir::Program& program) const {
  const auto captures_placeholder = [](const ir::Kernel& kernel) {
    return std::ranges::any_of(trace::captured_by(ir::roots(kernel)), detail::is_placeholder);
  };
  if (std::ranges::none_of(program.kernels, captures_placeholder)) return;
  std::vector<detail::ArgumentView> views;
  for (const Transcript::Placeholder& placeholder : transcript.placeholders) views.emplace_back(placeholder.array);
  const std::vector<std::string> names(views.size());
  ir::Computation computation{std::move(program)};
  trace::bind_captures(computation, {names, views}, names);
  for (const ir::Computation::Input& input : computation.inputs)
    computation.program.inputs[input.position] = input.source.find(views);
  program = std::move(computation.program);
}

std::vector<Array> Recording::add_step(ir::Program program) {
  expand_capturing_calls(program);
  std::vector<Array> outputs;
  for (const ir::Slot& slot : program.slots) {
    if (slot.role == ir::Slot::Role::output) outputs.push_back(add_placeholder(*slot.layout, std::nullopt, false));
  }
  transcript.steps.push_back({std::move(program), outputs});
  return outputs;
}

}  // namespace ricci::fold
