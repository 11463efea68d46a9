#include <cmath>
#include <cstring>
#include <limits>
#include <ostream>

#include <fmt/core.h>

#include "array/access.hpp"

namespace ricci {
namespace {

constexpr std::int64_t most_shown_in_full = 1000, shown_at_each_end = 3, most_copied_at_once = 1 << 20;

template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

// A NaN's sign means nothing, and differs between devices.
template <class T>
T shown(T value) {
  return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
}

template <class T>
std::string number_text(const std::byte* at) {
  return fmt::format("{}", shown(read<T>(at)));
}

template <class T>
std::string complex_text(const std::byte* at) {
  return fmt::format("{}{:+}im", shown(read<T>(at)), shown(read<T>(at + sizeof(T))));
}

std::string element_text(DType type, const std::byte* at) {
  switch (type) {
    case bool_: return *at != std::byte{0} ? "true" : "false";
    case int8: return number_text<std::int8_t>(at);
    case int16: return number_text<std::int16_t>(at);
    case int32: return number_text<std::int32_t>(at);
    case int64: return number_text<std::int64_t>(at);
    case uint8: return number_text<std::uint8_t>(at);
    case uint16: return number_text<std::uint16_t>(at);
    case uint32: return number_text<std::uint32_t>(at);
    case uint64: return number_text<std::uint64_t>(at);
    case float16: return fmt::format("{:.5g}", shown(float(read<Float16>(at))));
    case bfloat16: return fmt::format("{:.4g}", shown(float(read<BFloat16>(at))));
    case float32: return number_text<float>(at);
    case float64: return number_text<double>(at);
    case complex64: return complex_text<float>(at);
    default: return complex_text<double>(at);
  }
}

/// Rows go on lines of their own, unless the array is a field inside a record.
void print(std::ostream& out, const Array& array, bool abbreviate, std::size_t indent, bool one_line) {
  // Of a large array on a GPU, only the parts that are shown are fetched.
  if (!array.device().is_host() && (!abbreviate || array.size() <= most_copied_at_once)) {
    return print(out, array.to(cpu()), abbreviate, indent, one_line);
  }
  if (array.rank() == 0 && array.dtype() != DType::record) {
    out << element_text(array.dtype(), static_cast<const std::byte*>(array.data()));
    return;
  }
  if (array.rank() == 0) {
    const char* separator = "{";
    for (const std::string& name : array.field_names()) {
      const Array field = array.field(name);
      out << std::exchange(separator, ", ") << name << ": ";
      print(out, field, field.size() > most_shown_in_full, 0, true);
    }
    out << '}';
    return;
  }

  const bool breaks = !one_line && (array.rank() > 1 || array.dtype() == DType::record);
  const std::string separator =
      breaks ? std::string(",") + (array.rank() > 2 ? "\n\n" : "\n") + std::string(indent + 1, ' ') : ", ";
  const std::int64_t extent = array.size() == 0 ? 0 : array.shape()[0];
  out << '[';
  for (std::int64_t k = 0; k != extent; ++k) {
    if (k != 0) out << separator;
    if (abbreviate && k == shown_at_each_end && extent > 2 * shown_at_each_end) {
      out << "..." << separator;
      k = extent - shown_at_each_end;
    }
    print(out, array.select(0, array.origin()[0] + k), abbreviate, indent + 1, one_line);
  }
  out << ']';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Array& array) {
  print(out, array, array.size() > most_shown_in_full, 0, false);
  return out;
}

}  // namespace ricci
