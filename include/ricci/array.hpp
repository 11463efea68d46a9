#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ricci/device.hpp>
#include <ricci/dtype.hpp>
#include <ricci/shape.hpp>

namespace ricci {

class Value;
class Subarray;
struct Options;

namespace detail {

struct ArrayAccess;
struct RecordFields;
class Storage;

/// All that describes an array but its address. It never changes, so arrays share it.
struct Layout {
  DType dtype = float64;
  Device device;
  bool read_only = false;
  std::size_t item_size = 0;
  std::int64_t size = 0;
  Shape shape, strides, origin;
  std::vector<std::string> axes;
  std::shared_ptr<const RecordFields> record;
};

}  // namespace detail

/// A shared handle to strided memory on one device. Copies of the handle, and views made from it, see the same data.
class Array {
 public:
  /// An empty `float64` vector on the CPU.
  Array();

  DType dtype() const { return layout().dtype; }
  Device device() const { return layout().device; }
  const Shape& shape() const { return layout().shape; }
  /// Counted in elements; they may be zero or negative.
  const Shape& strides() const { return layout().strides; }
  /// The first valid index of each axis.
  const Shape& origin() const { return layout().origin; }
  /// A name for each axis, "" where it has none; or no entries, if none has a name.
  const std::vector<std::string>& axes() const { return layout().axes; }
  std::size_t rank() const { return shape().size(); }
  std::int64_t size() const { return layout().size; }
  /// Bytes in one element; 0 for records that are stored as one array per field.
  std::size_t item_size() const { return layout().item_size; }
  bool read_only() const { return layout().read_only; }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;
  /// The address of the first element, in the device's memory.
  void* data() const { return data_; }

  Array with_origin(const Shape& origin) const;
  Array with_axes(std::vector<std::string> names) const;
  Array with_axes(std::initializer_list<const char*> names) const;
  /// Indices `start`, `start + step`, … before `stop` along an axis, which then starts at 0. `step` may be negative.
  Array slice(std::size_t axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// One index of an axis, which the result lacks.
  Array select(std::size_t axis, std::int64_t index) const;
  Array row(std::int64_t index) const { return select(0, index); }
  Array col(std::int64_t index) const { return select(1, index); }
  /// Reverses the axes, or puts them in the given order.
  Array transpose() const;
  Array transpose(const Shape& order) const;
  /// A view, in row-major order; one extent may be -1. It is an error if the strides allow none: `copy()` first.
  Array reshape(const Shape& shape) const;

  /// One field of a record array. A field that is a fixed array adds its axes at the end.
  Array field(std::string_view name) const;
  std::vector<std::string> field_names() const;

  /// This array if it is on `device` already, else a copy there.
  Array to(Device device) const;
  Array to(Device device, const Options& options) const;
  /// A new row-major array with the same origins and axis names.
  Array copy() const;
  Array copy(const Options& options) const;
  /// A converted copy. Floats saturate into integers, with 0 for NaN.
  Array astype(DType type) const;
  Array astype(DType type, const Options& options) const;
  /// Overwrites the elements with those of `source`, which has the same shape and may be on any device.
  void copy_from(const Array& source) const;
  void copy_from(const Array& source, const Options& options) const;

  /// The elements in row-major order. `T` must be the element type.
  template <class T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      std::vector<std::uint8_t> bytes(static_cast<std::size_t>(size()));
      read(bytes.data(), bool_, 1);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> elements(static_cast<std::size_t>(size()));
      read(elements.data(), dtype_of<T>, sizeof(T));
      return elements;
    }
  }

  /// The only element, converted to `T` if that loses no kind: a float does not become an integer.
  template <class T>
  T item() const {
    T element{};
    read_item(&element, dtype_of<T>, sizeof(T));
    return element;
  }

  /// The elements in place. They must be contiguous and in host memory, and `T` const if they are read-only.
  template <class T>
  std::span<T> span() const {
    require_span(dtype_of<T>, sizeof(T), !std::is_const_v<T>);
    return {static_cast<T*>(data_), static_cast<std::size_t>(size())};
  }

  /// Inside a traced function: an element, and a row or column chosen by a Value. See ricci/loops.hpp.
  template <class... Subscripts>
  Value operator()(const Subscripts&... subscripts) const;
  Subarray row(const Value& index) const;
  Subarray col(const Value& index) const;

 private:
  friend struct detail::ArrayAccess;

  Array(std::shared_ptr<const detail::Layout> layout, std::shared_ptr<detail::Storage> storage, void* data)
      : layout_(std::move(layout)), storage_(std::move(storage)), data_(data) {}

  const detail::Layout& layout() const { return layout_ ? *layout_ : empty_layout(); }
  static const detail::Layout& empty_layout();
  void read(void* out, DType type, std::size_t item_size) const;
  void read_item(void* out, DType type, std::size_t item_size) const;
  void require_span(DType type, std::size_t item_size, bool writable) const;

  std::shared_ptr<const detail::Layout> layout_;
  std::shared_ptr<detail::Storage> storage_;
  void* data_ = nullptr;
};

inline Array::Array() = default;

/// A row-major array whose elements are not set.
Array empty(const Shape& shape, DType type, Device device = cpu());

/// The caller's memory, with no copy. `owner`, if any, is held until the last use of the array has finished.
Array view(void* data, DType type, const Shape& shape, const Shape& strides, Device device = cpu(),
           bool read_only = false, std::shared_ptr<const void> owner = {});

/// Prints the elements, abbreviated if there are many.
std::ostream& operator<<(std::ostream& out, const Array& array);

}  // namespace ricci
