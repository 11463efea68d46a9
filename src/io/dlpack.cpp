// DLPack tensors coming in. Those going out need a back end: see runtime/dlpack_export.cpp.
#include <ricci/dlpack.hpp>

#include <algorithm>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "io/dlpack_abi.hpp"

namespace ricci {
namespace {

Device device_of(const dlpack::Tensor& tensor) {
  using enum dlpack::DeviceType;
  if (tensor.device_type == cpu || tensor.device_type == cuda_host) return ricci::cpu();
  if (tensor.device_type == cuda || tensor.device_type == cuda_managed) return ricci::cuda(tensor.device_index);
  fail(ErrorKind::device, "a DLPack tensor is on a device of type {}; move it to the CPU or a CUDA GPU",
       static_cast<int>(tensor.device_type));
}

Array view_tensor(const dlpack::Tensor& tensor, bool read_only, std::shared_ptr<const void> owner) {
  const auto* const found = std::ranges::find(dlpack::data_types, tensor.type);
  if (found == dlpack::data_types.end()) {
    fail(ErrorKind::type, "the DLPack type of code {} with {} bits and {} lanes is not an element type; convert it",
         static_cast<int>(tensor.type.code), tensor.type.bits, tensor.type.lanes);
  }
  if (tensor.rank < 0 || (tensor.rank > 0 && tensor.shape == nullptr)) {
    fail(ErrorKind::shape, "a DLPack tensor of rank {} has no shape", tensor.rank);
  }
  const auto type = static_cast<DType>(found - dlpack::data_types.begin());
  const Device device = device_of(tensor);
  const Shape shape = std::span(tensor.shape, tensor.rank);
  Shape strides = tensor.strides != nullptr ? Shape(std::span(tensor.strides, tensor.rank))
                                            : detail::row_major(shape, type, device).strides;
  // CuPy divides a negative stride in bytes as if it were unsigned. Going back through bytes recovers it.
  for (std::int64_t& stride : strides) {
    stride = static_cast<std::int64_t>(stride * size_of(type)) / static_cast<std::int64_t>(size_of(type));
  }
  void* const data = tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  return view(data, type, shape, strides, device, read_only, std::move(owner));
}

template <class Managed>
Array take_over(Managed* tensor) {
  if (tensor == nullptr) fail(ErrorKind::type, "from_dlpack was given a null tensor");
  return view_dlpack(*tensor, std::shared_ptr<Managed>(tensor, [](Managed* owned) { delete_dlpack(owned); }));
}

template <class Layout>
void call_deleter(void* tensor) {
  auto* const managed = static_cast<Layout*>(tensor);
  if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace

Array view_dlpack(const DLManagedTensorVersioned& tensor, std::shared_ptr<const void> owner) {
  const auto& managed = reinterpret_cast<const dlpack::Versioned&>(tensor);
  if (managed.major != dlpack::major_version) {
    fail(ErrorKind::type, "a DLPack tensor has version {}.{}; ask its producer for version {}", managed.major,
         managed.minor, dlpack::major_version);
  }
  return view_tensor(managed.tensor, (managed.flags & dlpack::read_only_flag) != 0, std::move(owner));
}

Array view_dlpack(const DLManagedTensor& tensor, std::shared_ptr<const void> owner) {
  return view_tensor(reinterpret_cast<const dlpack::Legacy&>(tensor).tensor, false, std::move(owner));
}

Array from_dlpack(DLManagedTensorVersioned* tensor) { return take_over(tensor); }
Array from_dlpack(DLManagedTensor* tensor) { return take_over(tensor); }

void delete_dlpack(DLManagedTensorVersioned* tensor) { call_deleter<dlpack::Versioned>(tensor); }
void delete_dlpack(DLManagedTensor* tensor) { call_deleter<dlpack::Legacy>(tensor); }

}  // namespace ricci
