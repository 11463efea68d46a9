#include "array/record.hpp"

#include <algorithm>
#include <unordered_set>

#include "array/access.hpp"
#include "base/fail.hpp"

namespace ricci {
namespace {

using detail::ArrayAccess;
using detail::field_bytes;
using detail::Layout;

constexpr int max_nesting = 32;

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape scaled(Shape strides, std::size_t factor) {
  for (std::int64_t& stride : strides) {
    if (__builtin_mul_overflow(stride, factor, &stride)) fail(ErrorKind::limit, "a stride does not fit in 64 bits");
  }
  return strides;
}

void require_distinct(const std::vector<std::string>& names) {
  if (names.empty()) fail(ErrorKind::type, "a record needs at least one field");
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (name.empty()) fail(ErrorKind::name, "a record's field has no name");
    if (!seen.insert(name).second) fail(ErrorKind::name, "a record has two fields named '{}'", name);
  }
}

void validate(const RecordType& type, int depth = 0) {
  if (depth == max_nesting) fail(ErrorKind::limit, "records nest more than {} deep", max_nesting);
  if (type.size == 0) fail(ErrorKind::type, "a record needs at least one byte");
  std::vector<std::string> names;
  for (const Field& field : type.fields) {
    if ((field.dtype == DType::record) != (field.record != nullptr)) {
      fail(ErrorKind::type, "field '{}' must have a RecordType if, and only if, it is a record", field.name);
    }
    if (field.record) validate(*field.record, depth + 1);
    const std::size_t bytes = field_bytes(field);
    if (field.offset > type.size || bytes > type.size - field.offset) {
      fail(ErrorKind::shape, "field '{}' takes {} bytes from offset {}, but its record has only {}", field.name, bytes,
           field.offset, type.size);
    }
    names.push_back(field.name);
  }
  require_distinct(names);
}

Array separate_fields(const Shape& shape, Device device, detail::RecordFields fields) {
  Layout layout = detail::row_major(shape, uint8, device);
  layout.dtype = DType::record;
  layout.item_size = 0;
  layout.read_only = std::ranges::all_of(fields.arrays, &Array::read_only);
  const Array& first = fields.arrays.front();
  std::copy_n(first.origin().begin(), shape.size(), layout.origin.begin());
  for (const Array& field : fields.arrays) {
    if (!field.axes().empty() && field.rank() == shape.size()) layout.axes = field.axes();
  }
  layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  return ArrayAccess::make(std::make_shared<const Layout>(std::move(layout)), nullptr, nullptr);
}

/// Makes the views of one block of memory. Its strides count bytes.
class FieldViews {
 public:
  explicit FieldViews(const Array& memory) : memory_(memory) {}

  Array records(std::byte* data, const RecordType& type, const Shape& shape, const Shape& strides) {
    const std::size_t irregular_before = irregular_;
    detail::RecordFields fields;
    for (const Field& field : type.fields) {
      const Shape inner = scaled(detail::row_major(field.shape, uint8, cpu()).strides, detail::element_size(field));
      const Shape all_extents = joined(shape, field.shape), all_strides = joined(strides, inner);
      std::byte* const first = data == nullptr ? nullptr : data + field.offset;
      fields.names.push_back(field.name);
      fields.arrays.push_back(field.record ? records(first, *field.record, all_extents, all_strides)
                                           : numbers(first, field.dtype, all_extents, all_strides));
      // Neither the place of an empty field nor the spacing of such records can be read back from their views.
      const bool spacing_lost = fields.arrays.back().item_size() == 0 && !field.shape.empty();
      if (spacing_lost || field_bytes(field) == 0) ++irregular_;
    }
    if (irregular_ != irregular_before || !divides(type.size, strides)) {
      return separate_fields(shape, memory_.device(), std::move(fields));
    }
    Layout layout = strided(DType::record, type.size, shape, strides);
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
    return share(std::move(layout), data);
  }

 private:
  static bool divides(std::size_t size, const Shape& strides) {
    return std::ranges::all_of(strides, [&](std::int64_t stride) { return stride % std::int64_t(size) == 0; });
  }

  Layout strided(DType type, std::size_t size, const Shape& shape, const Shape& strides) const {
    Layout layout = detail::row_major(shape, uint8, memory_.device());
    layout.dtype = type;
    layout.item_size = size;
    layout.read_only = memory_.read_only();
    for (std::size_t axis = 0; axis != shape.size(); ++axis) layout.strides[axis] = strides[axis] / std::int64_t(size);
    return layout;
  }

  Array share(Layout layout, std::byte* data) const {
    return ArrayAccess::make(std::make_shared<const Layout>(std::move(layout)), ArrayAccess::storage(memory_), data);
  }

  Array numbers(std::byte* data, DType type, const Shape& shape, const Shape& strides) {
    const std::size_t size = size_of(type), alignment = is_complex(type) ? size / 2 : size;
    if (reinterpret_cast<std::uintptr_t>(data) % alignment == 0 && divides(size, strides)) {
      return share(strided(type, size, shape, strides), data);
    }
    ++irregular_;
    const Array bytes = share(strided(uint8, 1, joined(shape, {size}), joined(strides, {1})), data).copy();
    Layout layout = detail::row_major(shape, type, memory_.device());
    // A write to the copy would never reach the caller's struct.
    layout.read_only = memory_.read_only() || ArrayAccess::storage(memory_)->foreign;
    return ArrayAccess::make(std::make_shared<const Layout>(std::move(layout)), ArrayAccess::storage(bytes),
                             bytes.data());
  }

  const Array& memory_;
  /// Counts the fields that stop their records from being treated as interleaved.
  std::size_t irregular_ = 0;
};

/// Of a field of interleaved records.
std::byte* first_byte(const Array& array) {
  if (array.item_size() != 0) return static_cast<std::byte*>(array.data());
  std::byte* least = nullptr;
  for (const Array& field : ArrayAccess::layout(array).record->arrays) {
    std::byte* const first = first_byte(field);
    if (least == nullptr || first < least) least = first;
  }
  return least;
}

Field describe_field(const std::string& name, const Array& field, std::size_t record_rank) {
  const Shape extents = std::span(field.shape()).subspan(record_rank);
  return {name, 0, field.dtype(), extents};
}

/// The layout that `records` has in memory. A nested record with no size of its own spans just its fields.
RecordType layout_in_place(const Array& records) {
  const detail::RecordFields& fields = *ArrayAccess::layout(records).record;
  RecordType type{records.item_size()};
  std::size_t end = 0;
  for (std::size_t k = 0; k != fields.names.size(); ++k) {
    const Array& array = fields.arrays[k];
    Field field = describe_field(fields.names[k], array, records.rank());
    field.offset = static_cast<std::size_t>(first_byte(array) - first_byte(records));
    if (field.dtype == DType::record) field.record = std::make_shared<const RecordType>(layout_in_place(array));
    end = std::max(end, field.offset + field_bytes(field));
    type.fields.push_back(std::move(field));
  }
  if (type.size == 0) type.size = end;
  return type;
}

/// Each field is aligned to the size of its numbers, so that it can be addressed in place.
RecordType aligned_layout(const Array& records, std::size_t& alignment) {
  const auto round_up = [](std::size_t bytes, std::size_t step) { return (bytes + step - 1) / step * step; };
  const detail::RecordFields& fields = *ArrayAccess::layout(records).record;
  RecordType type;
  alignment = 1;
  for (std::size_t k = 0; k != fields.names.size(); ++k) {
    Field field = describe_field(fields.names[k], fields.arrays[k], records.rank());
    std::size_t step = size_of(field.dtype);
    if (field.dtype == DType::record) {
      field.record = std::make_shared<const RecordType>(aligned_layout(fields.arrays[k], step));
    }
    field.offset = round_up(type.size, step);
    type.size = field.offset + field_bytes(field);
    alignment = std::max(alignment, step);
    type.fields.push_back(std::move(field));
  }
  type.size = round_up(std::max<std::size_t>(type.size, 1), alignment);
  return type;
}

}  // namespace

std::size_t detail::element_size(const Field& field) {
  return field.record ? field.record->size : size_of(field.dtype);
}

std::size_t detail::field_bytes(const Field& field) {
  std::size_t bytes = 0;
  const std::int64_t count = row_major(field.shape, uint8, cpu()).size;
  if (__builtin_mul_overflow(count, element_size(field), &bytes)) {
    fail(ErrorKind::limit, "field '{}' of shape {} is too large", field.name, to_string(field.shape));
  }
  return bytes;
}

RecordType detail::aligned_record_type(const Array& records) {
  std::size_t alignment = 0;
  return aligned_layout(records, alignment);
}

Array detail::records_in(const Array& memory, const RecordType& type, const Shape& shape, const Shape& strides) {
  validate(type);
  if (strides.size() != shape.size()) {
    fail(ErrorKind::shape, "shape {} needs one stride for each axis, but got {}", to_string(shape), to_string(strides));
  }
  return FieldViews(memory).records(static_cast<std::byte*>(memory.data()), type, shape, scaled(strides, type.size));
}

Array view(void* data, const RecordType& type, const Shape& shape, const Shape& strides, Device device, bool read_only,
           std::shared_ptr<const void> owner) {
  const std::int64_t count = std::min<std::int64_t>(detail::row_major(shape, uint8, device).size, 1);
  return detail::records_in(view(data, uint8, {count}, {1}, device, read_only, std::move(owner)), type, shape, strides);
}

Array empty(const Shape& shape, const RecordType& type, Device device) {
  const Layout layout = detail::row_major(shape, uint8, device);
  return detail::records_in(empty({layout.size, type.size}, uint8, device), type, shape, layout.strides);
}

Array from_fields(const std::vector<std::pair<std::string, Array>>& fields) {
  detail::RecordFields record;
  for (const auto& [name, array] : fields) record.names.push_back(name);
  require_distinct(record.names);

  const auto& [lead_name, lead] =
      *std::ranges::min_element(fields, {}, [](const auto& field) { return field.second.rank(); });
  for (const auto& [name, array] : fields) {
    if (array.device() != lead.device()) {
      fail(ErrorKind::device, "field '{}' is on {} but field '{}' is on {}; move one with to()", lead_name,
           to_string(lead.device()), name, to_string(array.device()));
    }
    if (!std::equal(lead.shape().begin(), lead.shape().end(), array.shape().begin())) {
      fail(ErrorKind::shape, "field '{}' has shape {}, which does not begin with the shape {} of field '{}'", name,
           to_string(array.shape()), to_string(lead.shape()), lead_name);
    }
    if (!std::equal(lead.origin().begin(), lead.origin().end(), array.origin().begin())) {
      fail(ErrorKind::shape, "field '{}' has origin {} but field '{}' has origin {}; align them with with_origin()",
           name, to_string(array.origin()), lead_name, to_string(lead.origin()));
    }
    record.arrays.push_back(array);
  }
  return separate_fields(lead.shape(), lead.device(), std::move(record));
}

RecordType record_type(const Array& records) {
  if (records.dtype() != DType::record) {
    fail(ErrorKind::type, "an array of {} has no fields", to_string(records.dtype()));
  }
  return records.item_size() == 0 ? detail::aligned_record_type(records) : layout_in_place(records);
}

}  // namespace ricci
