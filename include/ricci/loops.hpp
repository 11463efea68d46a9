// Arrays inside a traced function: elements, rows and columns chosen by Values, and atomic updates.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include <ricci/array.hpp>
#include <ricci/detail/pack.hpp>

namespace ricci {
namespace detail {

struct SubarrayAccess;
Value element(const Array& array, Arguments subscripts);

}  // namespace detail

template <class... Subscripts>
Value Array::operator()(const Subscripts&... subscripts) const {
  return detail::element(*this, std::array<Value, sizeof...(Subscripts)>{subscripts...});
}

/// An array with some of its axes fixed by Values. It is a source, and lasts no longer than those Values.
class Subarray {
 public:
  explicit Subarray(Array whole);

  DType dtype() const { return whole_.dtype(); }
  Shape shape() const;
  Shape origin() const;
  std::size_t rank() const { return free_axes_.size(); }
  std::int64_t size() const;

  /// A `bounds` error calls the array by `name`, if that is given.
  Subarray select(std::size_t axis, const Value& index, std::string_view name = {}) const;
  Subarray row(const Value& index) const { return select(0, index); }
  Subarray col(const Value& index) const { return select(1, index); }

  template <class... Subscripts>
  Value operator()(const Subscripts&... subscripts) const {
    return element(std::array<Value, sizeof...(Subscripts)>{subscripts...});
  }

  const Array& detail_whole() const { return whole_; }

 private:
  friend struct detail::SubarrayAccess;
  Value element(detail::Arguments subscripts) const;

  Array whole_;
  std::vector<std::size_t> free_axes_;
  /// For each axis of the whole, counted from 0. Those of the free axes mean nothing.
  std::vector<Value> subscripts_;
};

namespace detail {

// A Subarray passes through a pipeline as a Value, like any other element.
template <>
Value pack<Subarray>(const Subarray& whole);
template <>
Subarray unpack<Subarray>(const Value& value);
bool is_packed_subarray(const Value& value);

}  // namespace detail

/// Each combines `value` into an element, as in `atomic_add(a(i), 1)`, and gives what the element held before.
Value atomic_add(Value&& element, const Value& value);
Value atomic_min(Value&& element, const Value& value);
Value atomic_max(Value&& element, const Value& value);
Value atomic_and(Value&& element, const Value& value);
Value atomic_or(Value&& element, const Value& value);
Value atomic_xor(Value&& element, const Value& value);

}  // namespace ricci
