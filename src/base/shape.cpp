#include <ricci/shape.hpp>

#include <ostream>

namespace ricci {

Shape::Shape(std::initializer_list<detail::AnyInteger> numbers) {
  reserve(numbers.size());
  for (const detail::AnyInteger number : numbers) push_back(number.value);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t number : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(number);
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace ricci
