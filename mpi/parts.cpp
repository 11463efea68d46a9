#include "parts.hpp"

#include "array/access.hpp"
#include "base/fail.hpp"

namespace ricci::mpi {
namespace {

// `part` is the array's own, or a field of that.
Array stand_in_for(const Sharded& array, const Array& part) {
  detail::Layout layout = detail::ArrayAccess::layout(part);
  std::ranges::copy(array.shape(), layout.shape.begin());
  std::ranges::copy(array.origin(), layout.origin.begin());
  const detail::Layout packed = detail::row_major(layout.shape, uint8, layout.device);
  layout.strides = packed.strides;
  layout.size = packed.size;
  if (layout.record) {
    detail::RecordFields fields = *layout.record;
    for (Array& field : fields.arrays) field = stand_in_for(array, field);
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  }
  return detail::ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), nullptr, nullptr);
}

}  // namespace

Array stand_in_for(const Sharded& array) { return stand_in_for(array, array.local()); }

std::size_t checked_axis(Axis along, const Shape& shape) {
  if (along.index < 0 || along.index >= std::ssize(shape)) {
    fail(ErrorKind::shape, "an array of shape {} has no axis {} to be split along", to_string(shape), along.index);
  }
  return static_cast<std::size_t>(along.index);
}

Shape even_cuts(std::int64_t extent, std::size_t parts) {
  const auto count = static_cast<std::int64_t>(parts);
  Shape cuts;
  for (std::int64_t k = 0; k <= count; ++k) cuts.push_back(extent / count * k + std::min(k, extent % count));
  return cuts;
}

Box Box::with(std::size_t axis, Share share) const {
  Box box = *this;
  box.first[axis] = share.first;
  box.extent[axis] = share.size();
  return box;
}

Array part_of(const Array& array, const Box& box) {
  Array part = array.with_origin(Box::of(array.shape()).first);
  for (std::size_t axis = 0; axis < array.rank(); ++axis) {
    if (box.extent[axis] != array.shape()[axis]) part = part.slice(axis, box.first[axis], box.along(axis).end);
  }
  return part;
}

Array part_of(const Array& array, std::size_t axis, Share share) {
  Shape origin = array.origin();
  origin[axis] += share.first;
  return part_of(array, Box::of(array.shape()).with(axis, share)).with_origin(origin);
}

std::vector<Box> chunks_of(const Shape& shape, std::size_t item_size, std::size_t most_bytes) {
  if (std::ranges::count(shape, 0) != 0) return {};
  auto room = static_cast<std::int64_t>(std::max<std::size_t>(most_bytes / item_size, 1));
  Shape steps = shape;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    steps[axis] = std::clamp<std::int64_t>(room, 1, shape[axis]);
    room /= shape[axis];
  }
  std::vector<Box> chunks{Box::of(shape)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<Box> finer;
    for (const Box& chunk : chunks) {
      for (std::int64_t first = 0; first < shape[axis]; first += steps[axis]) {
        finer.push_back(chunk.with(axis, {first, std::min(first + steps[axis], shape[axis])}));
      }
    }
    chunks = std::move(finer);
  }
  return chunks;
}

std::vector<Array> leaves_of(const Array& array) {
  if (array.dtype() != DType::record) return {array};
  std::vector<Array> leaves;
  for (const std::string& name : array.field_names()) {
    for (Array& leaf : leaves_of(array.field(name))) leaves.push_back(std::move(leaf));
  }
  return leaves;
}

Digest layout_digest(const Array& array, std::optional<std::size_t> free_axis) {
  Shape shape = array.shape(), origin = array.origin();
  if (free_axis) shape[*free_axis] = origin[*free_axis] = 0;
  Digest digest;
  digest.mix(array.dtype()).mix_all(shape).mix_all(origin).mix_all(array.axes());
  for (const std::string& name : array.field_names()) {
    digest.mix(std::string_view(name)).mix(layout_digest(array.field(name), free_axis));
  }
  return digest;
}

}  // namespace ricci::mpi
