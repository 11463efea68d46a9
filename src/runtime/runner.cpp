#include "runtime/runner.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "base/float_modes.hpp"
#include "base/scratch.hpp"
#include "frontend/trace/captures.hpp"
#include "frontend/trace/library.hpp"
#include "ir/callee.hpp"
#include "runtime/plan.hpp"
#include "transform/trap.hpp"

namespace ricci::runtime {
namespace {

std::atomic<bool> shadow_cuda{false};

bool is_aligned(const Array& array) { return reinterpret_cast<std::uintptr_t>(array.data()) % 16 == 0; }

void require_distinct_elements(const detail::Layout& layout) {
  if (!detail::overlaps_itself(layout)) return;
  fail(ErrorKind::shape, "cannot write to an array of shape {} and strides {}, whose elements share memory; copy() it",
       to_string(layout.shape), to_string(layout.strides));
}

void require_writable(const Array& array) {
  if (!array.read_only()) return;
  fail(ErrorKind::type, "cannot write to a read-only {} array of shape {}; copy() it, or view data that is not const",
       to_string(array.dtype()), to_string(array.shape()));
}

/// Throws unless `buffer` can take a result that is like `model`.
void require_room(const Array& buffer, const detail::Layout& model, std::size_t position, Device device) {
  if (buffer.dtype() != model.dtype || buffer.shape() != model.shape) {
    fail(buffer.dtype() != model.dtype ? ErrorKind::type : ErrorKind::shape,
         "result {} is {} with the shape {}, but the array given for it is {} with the shape {}", position,
         to_string(model.dtype), to_string(model.shape), to_string(buffer.dtype()), to_string(buffer.shape()));
  }
  if (buffer.device() != device) {
    fail(ErrorKind::device, "the work is on {}, but the array given for result {} is on {}", to_string(device),
         position, to_string(buffer.device()));
  }
  require_writable(buffer);
  if (buffer.dtype() != DType::record) require_distinct_elements(detail::ArrayAccess::layout(buffer));
}

}  // namespace

Runner::Runner(ir::Computation computation, Device device, ir::ArgumentViews arguments)
    : computation_(std::move(computation)),
      device_(device),
      held_inputs_(std::exchange(computation_.program.inputs, {})) {
  for (const ir::Computation::Input& input : computation_.inputs) held_inputs_[input.position] = {};
  for (const detail::ArgumentView& argument : arguments) {
    if (argument.function != nullptr) held_functions_.push_back(*argument.function);
  }
  captures_sharing_ = trace::sharing_digest(computation_.captures.arrays, arguments);

  const ir::Program& program = computation_.program;
  std::vector<bool> written(program.slots.size());
  for (const ir::Kernel& kernel : program.kernels) {
    for (const ir::Buffer* buffer : buffers_written(kernel)) written[buffer->slot] = true;
  }
  for (std::uint32_t slot = 0; slot < program.slots.size(); ++slot) {
    const ir::Slot& own = program.slots[slot];
    if (own.role == ir::Slot::Role::output) {
      detail::Layout layout = *own.layout;
      layout.device = device;
      output_layouts_.push_back(std::make_shared<const detail::Layout>(std::move(layout)));
    } else if (own.role == ir::Slot::Role::input) {
      if (written[slot]) {
        require_distinct_elements(*own.layout);
        written_inputs_.push_back(input_slots_.size());
      }
      input_slots_.push_back(slot);
    }
  }

  outputs_are_results_ = result_count() == output_layouts_.size();
  for (std::size_t k = 0; k < result_count(); ++k) {
    const ir::Result& result = computation_.results[k];
    outputs_are_results_ = outputs_are_results_ && !result.argument && !result.records && result.output == k;
  }
}

bool Runner::serves(ir::ArgumentViews arguments) const {
  const std::vector<Array>& captured = computation_.captures.arrays;
  return captured.empty() || trace::sharing_digest(captured, arguments) == captures_sharing_;
}

template <class Use>
auto Runner::with_operands(ir::ArgumentViews arguments, Use use) const {
  Scratch<const Array*, 24> inputs(held_inputs_.size());
  for (std::size_t k = 0; k < held_inputs_.size(); ++k) inputs[k] = &held_inputs_[k];
  for (const ir::Computation::Input& input : computation_.inputs)
    inputs[input.position] = &input.source.find(arguments);
  Scratch<ir::Bits, 24> scalars(computation_.program.scalars.size());
  std::ranges::copy(computation_.program.scalars, scalars.span().begin());
  for (const ir::Computation::Scalar& scalar : computation_.scalars) scalars[scalar.position] = scalar.read(arguments);
  for (const ir::Computation::Precondition& require : computation_.preconditions) require(scalars.span());
  return use(Operands{inputs.span(), scalars.span()});
}

void Runner::run(ir::ArgumentViews arguments, const Options& options, std::span<Array> results) const {
  with_operands(arguments, [&](const Operands& operands) {
    if (outputs_are_results_) return run(operands, options, results);
    Scratch<Array, 4> outputs(output_layouts_.size());
    run(operands, options, outputs.span());
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = computation_.results[k].assemble(arguments, outputs.span());
  });
}

// Kernels are planned for outputs that are row-major, aligned and apart from all else. Any other array gets a copy.
void Runner::run_into(ir::ArgumentViews arguments, const Options& options, std::span<const Array> results) const {
  with_operands(arguments, [&](const Operands& operands) {
    Scratch<Array, 4> outputs(output_layouts_.size());
    for (std::size_t k = 0; k < results.size(); ++k) {
      const ir::Result& result = computation_.results[k];
      const Array& buffer = results[k];
      require_room(buffer,
                   result.argument  ? detail::ArrayAccess::layout(*arguments[*result.argument].arrays)
                   : result.records ? *result.records
                                    : *output_layouts_[result.output],
                   k, device_);
      for (std::size_t earlier = 0; earlier < k; ++earlier) {
        if (detail::may_share_memory(results[earlier], buffer))
          fail(ErrorKind::shape, "the arrays given for results {} and {} share memory", earlier, k);
      }
      const auto overlaps = [&](const Array* input) { return detail::may_overlap(*input, buffer); };
      if (!result.argument && !result.records && buffer.is_contiguous() && is_aligned(buffer) &&
          std::ranges::none_of(operands.inputs, overlaps)) {
        outputs[result.output] = buffer;
      }
    }
    run(operands, options, outputs.span());
    // Updated arguments go first, since another result may be bound for their memory.
    for (const bool updated : {true, false}) {
      for (std::size_t k = 0; k < results.size(); ++k) {
        if (computation_.results[k].argument.has_value() != updated) continue;
        const Array made = computation_.results[k].assemble(arguments, outputs.span());
        if (made.data() == nullptr || made.data() != results[k].data() || made.strides() != results[k].strides())
          results[k].copy_from(made, options);
      }
    }
  });
}

void Runner::compile(ir::ArgumentViews arguments, const Options& options) const {
  with_operands(arguments, [&](const Operands& operands) { compile(operands, options); });
}

Explanation Runner::explain(ir::ArgumentViews arguments, const Options& options, Listings listings) const {
  return with_operands(arguments, [&](const Operands& operands) { return explain(operands, options, listings); });
}

ir::Extremes Runner::answer(ir::ArgumentViews arguments, const Options& options) const {
  const Options own{.stream = options.stream, .threads = options.threads, .overrides = options.overrides};
  Array pair;
  with_operands(arguments, [&](const Operands& operands) { run(operands, own, {&pair, 1}); });
  if (!device_.is_host()) pair = pair.to(cpu(), {.stream = options.stream});
  const auto* extremes = static_cast<const std::int64_t*>(pair.data());
  return {extremes[0], extremes[1]};
}

void Runner::run(const Operands& operands, const Options& options, std::span<Array> outputs) const {
  for (const std::size_t written : written_inputs_) require_writable(*operands.inputs[written]);
  const std::shared_ptr<const Plan> plan = plan_for(operands, options);
  plan->require_device();
  for (std::size_t k = 0; k < output_layouts_.size(); ++k) {
    if (!detail::ArrayAccess::shared_layout(outputs[k]))
      outputs[k] = detail::allocate_result(output_layouts_[k], options);
  }
  plan->run(operands, options, outputs);
}

void Runner::compile(const Operands& operands, const Options& options) const { plan_for(operands, options)->compile(); }

Explanation Runner::explain(const Operands& operands, const Options& options, Listings listings) const {
  const std::shared_ptr<const Plan> plan = plan_for(operands, options);
  const ForkDelay generating_code;
  const std::lock_guard planning(planning_mutex_);
  Explanation explanation = plan->explain(listings);
  explanation.ranges = computation_.account;
  return explanation;
}

template <class Visit>
void Runner::for_each_overlap(const Operands& operands, Visit visit) const {
  for (const std::size_t written : written_inputs_) {
    for (std::size_t other = 0; other < input_slots_.size(); ++other) {
      if (other != written && detail::may_overlap(*operands.inputs[written], *operands.inputs[other])) {
        visit(written, other, operands.inputs[written]->data() == operands.inputs[other]->data());
      }
    }
  }
}

bool Runner::guards_updates(const Options& options) const {
  return computation_.all_or_nothing && !written_inputs_.empty() && options.checks == immediate;
}

Digest Runner::plan_key(const Operands& operands, const Options& options) const {
  Digest key;
  key.mix(ir::dispatch_epoch() << 8 | static_cast<unsigned>(options.trap) << 4 |
          static_cast<unsigned>(options.precision) << 2 | (guards_updates(options) ? 2U : 0U) |
          (options.deterministic ? 1U : 0U));
  key.mix(reinterpret_cast<std::uintptr_t>(options.overrides.detail_table().get()));
  for (std::size_t k = 0; k < input_slots_.size(); ++k) {
    if (!is_aligned(*operands.inputs[k])) key.mix(k);
  }
  for_each_overlap(operands, [&](std::size_t a, std::size_t b, bool same) { key.mix(~a).mix(b).mix(same); });
  return key;
}

ir::Program Runner::specialised(const Operands& operands) const {
  ir::Program program = computation_.program;
  for (std::size_t k = 0; k < input_slots_.size(); ++k)
    program.slots[input_slots_[k]].aligned = is_aligned(*operands.inputs[k]);
  for_each_overlap(operands, [&](std::size_t a, std::size_t b, bool same_start) {
    program.overlaps.emplace_back(std::minmax(input_slots_[a], input_slots_[b]));
    if (same_start) program.coincident.push_back(program.overlaps.back());
  });
  return program;
}

std::shared_ptr<const Plan> Runner::plan_for(const Operands& operands, const Options& options) const {
  const Digest key = plan_key(operands, options);
  if (has_first_plan_.load(std::memory_order_acquire) && key == first_key_)
    return {std::shared_ptr<void>(), first_plan_.get()};
  if (auto known = plans_.find(key)) return known;
  const ForkDelay changing_the_graph;
  const DefaultFloatModes modes;
  const std::lock_guard planning(planning_mutex_);
  return plans_.find_or_make(key, [&] {
    ir::Program program = specialised(operands);
    transform::add_trap(program, options.trap);
    auto plan = std::make_shared<const Plan>(std::move(program), device_, options, guards_updates(options));
    // Only now has every function been made that an override's own body may call.
    trace::require_known_names(options.overrides);
    trace::require_not_inlined(options.overrides, computation_.captures.inlined);
    if (device_ == reference() && shadow_cuda) compile_shadow(operands, options);
    if (!has_first_plan_) {
      first_key_ = key;
      first_plan_ = plan;
      has_first_plan_ = true;
    }
    return plan;
  });
}

void Runner::compile_shadow(const Operands& operands, const Options& options) const {
  std::optional<Plan> plan;
  try {
    plan.emplace(specialised(operands), cuda(), options, guards_updates(options));
  } catch (const Error& error) {
    // A function may exist on the reference device alone, or read an array that is there.
    if (error.kind() != ErrorKind::device || error.message().starts_with(internal_error_prefix)) throw;
    return;
  }
  plan->compile();
}

void set_shadow_cuda(bool on) { shadow_cuda = on; }

}  // namespace ricci::runtime
