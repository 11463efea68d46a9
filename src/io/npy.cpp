#include <algorithm>
#include <cstring>

#include "array/access.hpp"
#include "array/record.hpp"
#include "base/fail.hpp"
#include "io/formats.hpp"

namespace ricci {
namespace {

/// A header can only describe fields that follow one another.
bool in_order(const RecordType& type) {
  std::size_t end = 0;
  for (const Field& field : type.fields) {
    if (field.offset < end || (field.record && !in_order(*field.record))) return false;
    end = field.offset + detail::field_bytes(field);
  }
  return true;
}

}  // namespace

Array io::from_stored(const NpyHeader& header, Device host, FunctionRef<void(std::byte*)> fill) {
  Shape stored = header.shape;
  if (header.fortran_order) std::ranges::reverse(stored);
  const detail::Layout layout = detail::row_major(stored, uint8, host);
  const Field& element = header.element;
  const Array memory = element.record ? empty({header.data_bytes}, uint8, host) : empty(stored, element.dtype, host);

  fill(static_cast<std::byte*>(memory.data()));
  decode_elements(header, static_cast<std::byte*>(memory.data()), static_cast<std::size_t>(layout.size));

  if (!element.record) return header.fortran_order ? memory.transpose() : memory;
  Shape strides = layout.strides;
  if (header.fortran_order) std::ranges::reverse(strides);
  return detail::records_in(memory, *element.record, header.shape, strides);
}

Array io::to_stored(const Array& array, const Field& element) {
  const Array host = array.device().is_host() ? array : array.to(cpu());
  if (!element.record) return host.is_contiguous() ? host : host.copy();
  // Through a zeroed copy, so that padding and members that are not fields stay out of the file.
  Array records = empty(array.shape(), *element.record, host.device()).with_origin(array.origin());
  std::memset(records.data(), 0, static_cast<std::size_t>(records.size()) * element.record->size);
  records.copy_from(host);
  return records;
}

Array io::read_stored(InputFile& file, const NpyHeader& header, Device host) {
  try {
    Array array = from_stored(header, host, [&](std::byte* data) {
      const std::size_t found = file.read(data, header.data_bytes);
      if (found != header.data_bytes) fail_truncated(file.path(), header, found);
    });
    if (!header.labels.origin.empty()) array = array.with_origin(header.labels.origin);
    return header.labels.axes.empty() ? array : array.with_axes(header.labels.axes);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    // Too many axes or bytes stay a matter of limits; anything else, such as a repeated field, is the file's fault.
    fail(error.kind() == ErrorKind::limit ? ErrorKind::limit : ErrorKind::io, "cannot load '{}': {}", file.path(),
         error.message());
  }
}

io::NpyContents io::npy_contents(const Array& array) {
  Field element{.dtype = array.dtype()};
  if (array.dtype() == DType::record) {
    const RecordType type = record_type(array);
    element.record = std::make_shared<const RecordType>(in_order(type) ? type : detail::aligned_record_type(array));
  }
  return {format_npy_header(element, array.shape(), {array.origin(), array.axes()}), to_stored(array, element)};
}

}  // namespace ricci
