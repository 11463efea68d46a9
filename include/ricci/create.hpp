// New arrays, and views of the caller's memory.
#pragma once

#include <concepts>
#include <initializer_list>
#include <span>
#include <type_traits>

#include <ricci/array.hpp>
#include <ricci/record.hpp>

namespace ricci {

namespace detail {

/// Empty `strides` mean row-major. An element that is a fixed array adds its axes at the end.
Array view_elements(const void* data, const Field& element, const Shape& shape, const Shape& strides, Device device,
                    bool read_only);
/// A host array, which must have room for exactly `count` elements.
Array empty_for_elements(const Field& element, const Shape& shape, std::size_t count);
Array zero_elements(const Field& element, const Shape& shape, Device device);

/// Its elements outlive the expression that names it.
template <class Range>
concept Viewable =
    requires(Range& range) {
      requires std::is_pointer_v<decltype(std::data(range))>;
      std::size(range);
    } && (std::is_lvalue_reference_v<Range> || std::ranges::enable_borrowed_range<std::remove_cvref_t<Range>>) &&
    !std::is_base_of_v<Array, std::remove_cvref_t<Range>>;

template <class Range>
using RangeElement = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

template <class Span>
concept MdspanLike = requires(const Span& span) {
  requires std::is_pointer_v<std::remove_cvref_t<decltype(span.data_handle())>>;
  span.rank();
  span.extent(0);
  span.stride(0);
};

}  // namespace detail

/// A copy of `elements`, which are in row-major order.
template <class T, class Range>
  requires requires(const Range& range) { std::size(range); }
Array array(const Shape& shape, const Range& elements, Device device = cpu()) {
  const Array host = detail::empty_for_elements(detail::describe<T>(), shape, std::size(elements));
  T* next = static_cast<T*>(host.data());
  for (const auto& element : elements) *next++ = static_cast<T>(element);
  return host.to(device);
}

template <class T>
Array array(const Shape& shape, std::initializer_list<T> elements, Device device = cpu()) {
  return array<T, std::initializer_list<T>>(shape, elements, device);
}

Array zeros(const Shape& shape, DType type, Device device = cpu());

template <class T>
Array zeros(const Shape& shape, Device device = cpu()) {
  return detail::zero_elements(detail::describe<T>(), shape, device);
}

/// Every element is the one element of `value`, and has its type.
Array full(const Shape& shape, const Array& value, Device device = cpu());

template <class T>
  requires(!std::is_base_of_v<Array, T>)
Array full(const Shape& shape, const T& value, Device device = cpu()) {
  return full(shape, array<T>({}, std::span(&value, 1)), device);
}

/// The memory at `data`, with no copy. `strides` count elements, and are row-major if left out. Const data is
/// read-only.
template <class T>
  requires(!std::is_void_v<T>)
Array view(T* data, const Shape& shape, const Shape& strides = {}, Device device = cpu()) {
  return detail::view_elements(data, detail::describe<T>(), shape, strides, device, std::is_const_v<T>);
}

template <class T>
Array view(T* data, const Shape& shape, std::same_as<Device> auto device) {
  return view(data, shape, Shape(), device);
}

/// A contiguous range. A temporary that owns its elements does not compile.
template <detail::Viewable Range>
  requires(!detail::MdspanLike<std::remove_cvref_t<Range>>)
Array view(Range&& range) {
  return view(std::data(range), {std::size(range)});
}

template <detail::Viewable Range>
  requires(!std::is_array_v<std::remove_reference_t<Range>>)
Array view(Range&& range, const Shape& shape) {
  return view(range).reshape(shape);
}

/// A contiguous range of the structs that `type` describes.
template <detail::Viewable Range, class T>
  requires std::is_same_v<T, std::remove_cv_t<detail::RangeElement<Range>>>
Array view(Range&& range, const Record<T>& type) {
  const void* data = std::data(range);
  return view(const_cast<void*>(data), type, {std::size(range)}, {1}, cpu(),
              std::is_const_v<detail::RangeElement<Range>>);
}

/// Anything with the members of `std::mdspan`.
template <detail::MdspanLike Span>
Array view(const Span& span, Device device = cpu()) {
  Shape shape, strides;
  for (std::size_t axis = 0; axis != static_cast<std::size_t>(span.rank()); ++axis) {
    shape.push_back(static_cast<std::int64_t>(span.extent(axis)));
    strides.push_back(static_cast<std::int64_t>(span.stride(axis)));
  }
  return view(span.data_handle(), shape, strides, device);
}

}  // namespace ricci
