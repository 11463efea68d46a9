#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

namespace ricci {

namespace detail {

struct AnyInteger {
  std::int64_t value;
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  constexpr AnyInteger(T number) : value(static_cast<std::int64_t>(number)) {}
};

}  // namespace detail

/// One number for each axis: extents, strides or origins. It is built from integers of any type.
class Shape : public std::vector<std::int64_t> {
 public:
  Shape() = default;
  Shape(std::initializer_list<detail::AnyInteger> numbers);

  template <class Range>
    requires std::is_integral_v<typename Range::value_type>
  Shape(const Range& numbers) : std::vector<std::int64_t>(numbers.begin(), numbers.end()) {}
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace ricci
