#pragma once

#include <ricci/record.hpp>

namespace ricci::detail {

/// Records that start at the first byte of `memory`, and share its storage and device. `strides` count records.
Array records_in(const Array& memory, const RecordType& type, const Shape& shape, const Shape& strides);

/// Bytes in one element of a field.
std::size_t element_size(const Field& field);

}  // namespace ricci::detail
