#pragma once

#include <ricci/record.hpp>

namespace ricci::detail {

/// Records that start at the first byte of `memory`, and share its storage and device. `strides` count records.
Array records_in(const Array& memory, const RecordType& type, const Shape& shape, const Shape& strides);

/// A layout with the fields of `records`, in order, each of which can be addressed in place.
RecordType aligned_record_type(const Array& records);

/// Bytes in one element of a field, and in all of them.
std::size_t element_size(const Field& field);
std::size_t field_bytes(const Field& field);

}  // namespace ricci::detail
