// The handler that runs a Kernel inside a program of XLA's, in its buffers and on its stream. It never takes the GIL.
//
// One handler serves every Kernel. The program holds only a key, by which the handler finds all the rest of the call.
#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernel.hpp"
#include "xla_abi.hpp"

namespace ricci::python {
namespace {

struct StagedCall {
  Kernel kernel;  // with its options
  Arguments constants;
  Names operands;
  /// The same but that it updates its arguments, where XLA has been told to give those their results' buffers.
  std::optional<Kernel> in_place;
};

class StagedCalls {
 public:
  static StagedCalls& all() {
    static auto& calls = *new StagedCalls;
    return calls;
  }

  /// A null call removes the key.
  void set(std::int64_t key, std::shared_ptr<const StagedCall> call) {
    const std::lock_guard lock(mutex_);
    call.swap(calls_[key]);  // the old one dies after the lock is given up
    if (!calls_[key]) calls_.erase(key);
  }

  std::shared_ptr<const StagedCall> at(std::int64_t key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = calls_.find(key); found != calls_.end()) return found->second;
    throw Error(ErrorKind::name, "this program was lowered in another process; trace its function again in this one");
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::int64_t, std::shared_ptr<const StagedCall>> calls_;
};

DType element_type(const xla::Buffer& buffer) {
  switch (buffer.type) {
    case 1: return bool_;
    case 2: return int8;
    case 3: return int16;
    case 4: return int32;
    case 5: return int64;
    case 6: return uint8;
    case 7: return uint16;
    case 8: return uint32;
    case 9: return uint64;
    case 10: return float16;
    case 11: return float32;
    case 12: return float64;
    case 15: return complex64;
    case 16: return bfloat16;
    case 18: return complex128;
    default: throw Error(ErrorKind::type, "XLA's element type " + std::to_string(buffer.type) + " is not supported");
  }
}

Array view_buffer(const xla::Buffer& buffer, Device device) {
  const Shape shape(std::span(buffer.extents, static_cast<std::size_t>(buffer.rank)));
  return view(buffer.data, element_type(buffer), shape, row_major_strides(shape), device);
}

/// Whether a request to XLA went well.
bool granted(const xla::Frame& frame, xla::Failure* failure) {
  if (failure == nullptr) return true;
  xla::OldFailure done{.failure = failure};
  frame.api->destroy_failure(&done);
  return false;
}

// XLA takes most of a GPU's memory at the start, so large temporaries come from it. It frees in order with its stream.
std::shared_ptr<void> borrow_memory(const xla::Frame& frame, const Allocation& wanted) {
  if (wanted.bytes < least_temporary_bytes) return nullptr;
  xla::NewMemory request{.context = frame.context, .bytes = wanted.bytes, .alignment = 16};
  if (!granted(frame, frame.api->allocate(&request))) return nullptr;
  return {request.data, [&frame, bytes = wanted.bytes](void* data) {
            xla::OldMemory done{.context = frame.context, .bytes = bytes, .data = data};
            granted(frame, frame.api->release(&done));
          }};
}

// XLA may pass one buffer as two operands, and an update of one must not show in the other.
bool has_repeated_operand(const xla::Frame& frame) {
  const std::span buffers(frame.arguments.buffers, static_cast<std::size_t>(frame.arguments.count));
  return std::ranges::any_of(
      buffers, [&](const xla::Buffer* one) { return std::ranges::count(buffers, one->data, &xla::Buffer::data) > 1; });
}

void run_frame(const xla::Frame& frame, bool on_gpu) {
  const xla::Attributes& attributes = frame.attributes;
  if (attributes.count != 1 || attributes.kinds[0] != xla::Attributes::scalar)
    throw Error(ErrorKind::type, "only Ricci may call its handler");
  const std::shared_ptr<const StagedCall> call = StagedCalls::all().at(
      *static_cast<const std::int64_t*>(static_cast<const xla::Scalar*>(attributes.values[0])->value));
  if (frame.arguments.count != std::ssize(call->operands)) throw Error(ErrorKind::type, "the call has other operands");

  Options options = call->kernel.options();
  Device device = cpu();
  if (on_gpu) {
    xla::StreamQuery stream{.context = frame.context};
    xla::OrdinalQuery gpu{.context = frame.context};
    if (!granted(frame, frame.api->find_stream(&stream)) || !granted(frame, frame.api->find_ordinal(&gpu)))
      throw Error(ErrorKind::device, "XLA does not say which GPU and stream to use");
    device = cuda(gpu.ordinal);
    options.stream = Stream(stream.stream);
    options.allocator = [&frame](const Allocation& wanted) { return borrow_memory(frame, wanted); };
  }
  options.device = device;

  Arguments arguments;
  arguments.reserve(call->constants.size() + call->operands.size());
  arguments.assign(call->constants.begin(), call->constants.end());
  for (std::size_t k = 0; k < call->operands.size(); ++k)
    arguments.emplace_back(call->operands[k], view_buffer(*frame.arguments.buffers[k], device));
  std::vector<Array> results;
  results.reserve(static_cast<std::size_t>(frame.results.count));
  for (std::int64_t k = 0; k < frame.results.count; ++k)
    results.push_back(view_buffer(*frame.results.buffers[k], device));
  const Kernel& kernel = call->in_place && !has_repeated_operand(frame) ? *call->in_place : call->kernel;
  kernel.with(std::move(options)).run_into(arguments, results);
}

template <bool on_gpu>
xla::Failure* handle_frame(xla::Frame* frame) noexcept {
  if (const xla::Extension* extension = frame->header.extension;
      extension != nullptr && extension->kind == xla::Extension::asks_for_metadata) {
    // XLA refuses a handler that claims a newer version than its own.
    extension->metadata->version = {{sizeof(xla::Version)}, 0, 1};
    extension->metadata->traits = 0;
    return nullptr;
  }
  const auto failure = [&](const std::exception& error, int code) {
    xla::NewFailure request{.message = error.what(), .code = code};
    return frame->api->create_failure(&request);
  };
  try {
    run_frame(*frame, on_gpu);
    return nullptr;
  } catch (const Error& error) {
    const bool is_limit = error.kind() == ErrorKind::limit;
    return failure(error, is_limit ? xla::NewFailure::resource_exhausted : xla::NewFailure::invalid_argument);
  } catch (const std::exception& error) {
    return failure(error, xla::NewFailure::internal);
  }
}

void stage_call(std::int64_t key, const Kernel& kernel, const std::vector<std::string>& operands, nb::handle constants,
                nb::handle options, const std::optional<Kernel>& in_place) {
  const auto call = KernelCall(kernel, constants, options).run([&](const Kernel& ready, const Arguments& given) {
    Options lasting = ready.options();
    lasting.progress = nullptr;  // which asks Python about signals
    return std::make_shared<const StagedCall>(StagedCall{ready.with(std::move(lasting)), given, operands, in_place});
  });
  StagedCalls::all().set(key, call);
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def(
      "xla_handler",
      [](bool on_gpu) {
        return nb::capsule(reinterpret_cast<void*>(on_gpu ? handle_frame<true> : handle_frame<false>));
      },
      "For jax.ffi.register_ffi_target.");
  module.def("stage_call", stage_call, nb::arg("key"), nb::arg("kernel"), nb::arg("operands"), nb::arg("constants"),
             nb::arg("options"), nb::arg("in_place").none(),
             "Tells the handler what a key means. The constants are numbers and Functions.");
  module.def("forget_call", [](std::int64_t key) { StagedCalls::all().set(key, nullptr); }, "Undoes stage_call.");
}

}  // namespace ricci::python
