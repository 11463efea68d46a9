// Small arrays that belong to one element's run of a traced function.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include <ricci/detail/pack.hpp>
#include <ricci/value.hpp>

namespace ricci {
namespace detail {

inline constexpr std::size_t max_local_size = 1024;

/// A Local whose type and size are known only at run time.
class LocalArray {
 public:
  LocalArray(DType type, std::size_t size);
  LocalArray(const LocalArray& other);
  LocalArray& operator=(const LocalArray& other);
  ~LocalArray() = default;

  DType dtype() const { return type_; }
  std::size_t size() const { return size_; }
  /// Like `a(i)`, it can be assigned to.
  Value element(const Value& index);
  Value copy_of(const Value& index) const;
  /// False in a function that cannot hand a change back, such as that of an inner fold.
  bool is_writable() const;

 private:
  DType type_;
  std::size_t size_;
  /// Where it starts among the trace's local nodes, and the run that made it.
  std::size_t first_ = 0;
  std::uint32_t scope_ = 0;
};

}  // namespace detail

/// `count` numbers of type `T`, which start at 0 and take traced subscripts. Branches and loops may change one that was
/// made outside them.
template <class T, std::size_t count>
class Local {
  static_assert(count >= 1 && count <= detail::max_local_size,
                "a ri::Local has 1 to 1024 elements; for more, give each element a row of an array");

 public:
  Local() : array_(dtype_of<detail::Plain<T>>, count) {}
  /// The first elements.
  Local(std::initializer_list<Value> values) : Local() {
    std::size_t k = 0;
    for (const Value& value : values) array_.element(k++) = value;
  }

  static constexpr std::size_t size() { return count; }
  Value operator[](const Value& index) { return array_.element(index); }
  Value operator[](const Value& index) const { return array_.copy_of(index); }
  void fill(const Value& value) {
    for (std::size_t k = 0; k < count; ++k) array_.element(k) = value;
  }

  const detail::LocalArray& detail_array() const { return array_; }

 private:
  detail::LocalArray array_;
};

template <class T, std::size_t count>
struct Structure<Local<T, count>> {
  static std::array<Value, count> to_parts(const Local<T, count>& whole) {
    std::array<Value, count> parts;
    for (std::size_t k = 0; k < count; ++k) parts[k] = whole[k];
    return parts;
  }
  static Local<T, count> from_parts(const std::array<Value, count>& parts) {
    Local<T, count> whole;
    for (std::size_t k = 0; k < count; ++k) whole[k] = parts[k];
    return whole;
  }
};

/// Exchanges two elements, of a Local or of arrays.
void swap(Value&& a, Value&& b);

}  // namespace ricci
