#include "memory.hpp"

#include <algorithm>

#include <nanobind/stl/string_view.h>

#include <ricci/detail/sharing.hpp>
#include <ricci/memory.hpp>

namespace ricci::python {
namespace {

// Past this, Ricci's host pool gives huge pages that are already mapped. Fresh ones cost more than most kernels do.
constexpr std::size_t most_host_bytes = 4 << 20;

std::vector<nb::handle>& framework_caches() {
  static auto& caches = *new std::vector<nb::handle>;
  return caches;
}

void empty_framework_caches() {
  const Locked locked;
  for (const nb::handle empty_cache : std::vector(framework_caches())) empty_cache();
}

nb::tuple shape_tuple(const Shape& shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shape)));
  for (std::size_t k = 0; k != shape.size(); ++k) PyTuple_SET_ITEM(tuple.ptr(), k, PyLong_FromLongLong(shape[k]));
  return tuple;
}

}  // namespace

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (std::size_t k = shape.size(); k-- > 0; stride *= std::max<std::int64_t>(shape[k], 1)) strides[k] = stride;
  return strides;
}

void share_gpus_with(nb::handle empty_cache) {
  std::vector<nb::handle>& caches = framework_caches();
  if (std::ranges::none_of(caches, [&](nb::handle known) { return known.is(empty_cache); }))
    caches.push_back(empty_cache);
  detail::share_gpu_memory(empty_framework_caches);
}

FrameworkMemory::Made FrameworkMemory::make(Device device, DType type, const Shape& shape,
                                            std::optional<Stream> other_stream) const {
  static const nb::handle data_ptr = PyUnicode_InternFromString("data_ptr");
  const FrameworkAllocator& allocator = *framework_.allocator;
  const nb::handle quick = device.is_host() ? allocator.quick_on_host : allocator.quick_on_gpu;
  if (quick.is_valid() && !other_stream &&
      (device.is_host() || nb::cast<int>(allocator.current_device()) == device.index())) {
    nb::handle& dtype = allocator.dtypes[static_cast<std::size_t>(type)];
    if (!dtype.is_valid()) dtype = allocator.dtype_named(to_string(type)).release();
    nb::object array = quick(shape_tuple(shape), shape_tuple(row_major_strides(shape)), dtype);
    void* const address = PyLong_AsVoidPtr(array.attr(data_ptr)().ptr());
    return {std::move(array), address, shape};
  }
  const nb::object empty = nb::borrow(allocator.empty);
  const nb::object made = (framework_.autograd ? framework_.autograd->untraced(empty) : empty)(
      shape_tuple(shape), to_string(type), device.is_host() ? -1 : device.index(),
      other_stream ? from_stream(*other_stream) : nb::none());
  return {made[0], PyLong_AsVoidPtr(nb::object(made[1]).ptr()), shape};
}

std::shared_ptr<void> FrameworkMemory::allocate(const Allocation& wanted) {
  const Device device = wanted.device;
  if (!serves(device) || (device.is_host() && (wanted.temporary || wanted.bytes > most_host_bytes))) return nullptr;
  // A CUDA graph must own its temporaries, and CuPy's pool would hand them on.
  if (wanted.temporary && (wanted.bytes < least_temporary_bytes || detail::is_capturing(device, wanted.stream)))
    return nullptr;

  const Locked locked;
  const ExitGuard guard;
  std::optional<Stream> other_stream;
  if (!device.is_host() && !on_current_stream_) {
    const Stream current = framework_.stream_on(device);
    if (current.handle() != wanted.stream.handle()) {
      fork_ = Fork{device, wanted.stream, current};
      other_stream = wanted.stream;
    }
  }
  for (bool is_last_try = false;; is_last_try = true) {
    try {
      made_.push_back(make(device, wanted.dtype, wanted.shape, other_stream));
      return {std::shared_ptr<void>(), made_.back().address};
    } catch (const nb::python_error& error) {
      if (device.is_host() || !error.matches(framework_.allocator->out_of_memory)) throw;
      if (is_last_try || detail::is_capturing(device, wanted.stream)) {
        throw Error(ErrorKind::limit, "an array needs " + std::to_string(wanted.bytes) + " bytes, which " +
                                          to_string(device) + " does not have free: " + nb::str(error.value()).c_str());
      }
    }
    empty_framework_caches();
    const Unlocked unlocked;
    release_memory();
  }
}

void FrameworkMemory::join() const {
  if (fork_) detail::order_streams(fork_->gpu, fork_->call, fork_->current);
}

nb::object FrameworkMemory::find(const Array& result) {
  if (result.dtype() == DType::record || !serves(result.device())) return {};
  if (result.size() == 0) return make(result.device(), result.dtype(), result.shape(), std::nullopt).array;
  const auto found = std::ranges::find(made_, result.data(), &Made::address);
  if (found == made_.end()) return {};
  if (found->shape == result.shape()) return found->array;
  // A fold has cut or reshaped it.
  if (found->shape.size() == 1 && result.shape().size() == 1) return found->array[nb::slice(result.size())];
  const nb::object first = found->array.attr("reshape")(-1)[nb::slice(result.size())];
  return first.attr("reshape")(shape_tuple(result.shape()));
}

}  // namespace ricci::python
