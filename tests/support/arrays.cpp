#include "support/arrays.hpp"

#include <cmath>

#include "ir/evaluate.hpp"

namespace support {

namespace ir = ricci::ir;

ricci::Array array_of(ricci::DType type, const ricci::Shape& shape, const std::vector<long double>& numbers) {
  const ricci::Array array = ricci::empty(shape, type);
  const ir::Type part = ir::type_of(type);
  if (std::ssize(numbers) != array.size() * (is_complex(type) ? 2 : 1))
    throw std::logic_error("wrong number of elements");
  auto* next = static_cast<std::byte*>(array.data());
  for (const long double number : numbers) {
    const ir::Bits bits = ir::is_float(part) ? ir::from_double(static_cast<double>(number), part)
                          : number < 0       ? static_cast<ir::Bits>(static_cast<std::int64_t>(number))
                                             : static_cast<ir::Bits>(number);
    ir::write_scalar(next, part, bits);
    next += ir::size_of(part);
  }
  return array;
}

std::vector<long double> numbers_of(const ricci::Array& array) {
  const ricci::Array host = array.device().is_host() ? array : array.to(ricci::cpu());
  const ir::Type part = ir::type_of(host.dtype());
  std::vector<long double> numbers;
  for (std::int64_t flat = 0; flat < host.size(); ++flat) {
    std::int64_t offset = 0, rest = flat;
    for (std::size_t axis = host.rank(); axis-- > 0; rest /= host.shape()[axis])
      offset += rest % host.shape()[axis] * host.strides()[axis];
    const std::byte* element =
        static_cast<const std::byte*>(host.data()) + offset * static_cast<std::int64_t>(host.item_size());
    for (int k = 0; k < (is_complex(host.dtype()) ? 2 : 1); ++k) {
      const ir::Bits bits = ir::read_scalar(element + k * ir::size_of(part), part);
      numbers.push_back(ir::is_float(part)    ? static_cast<long double>(ir::to_double(bits, part))
                        : ir::is_signed(part) ? static_cast<long double>(static_cast<std::int64_t>(bits))
                                              : static_cast<long double>(bits));
    }
  }
  return numbers;
}

double default_tolerance(ricci::DType type) {
  const ir::Type part = ir::type_of(type);
  return part == ir::Type::float64 ? 1e-12 : part == ir::Type::float32 ? 2e-5 : ir::is_half(part) ? 2e-3 : 0;
}

testing::AssertionResult arrays_match(const ricci::Array& got, const ricci::Array& want, double tolerance,
                                      double least_scale) {
  const auto differs = [](const char* what, const auto& a, const auto& b) {
    return testing::AssertionFailure() << what << " is " << testing::PrintToString(a) << ", not "
                                       << testing::PrintToString(b);
  };
  if (got.dtype() != want.dtype()) return differs("the type", got.dtype(), want.dtype());
  if (got.shape() != want.shape()) return differs("the shape", got.shape(), want.shape());
  if (got.origin() != want.origin()) return differs("the origin", got.origin(), want.origin());
  if (got.axes() != want.axes()) return differs("the list of axis names", got.axes(), want.axes());

  const std::vector<long double> found = numbers_of(got), expected = numbers_of(want);
  long double scale = least_scale;
  for (const long double number : expected) scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
  const long double allowed = ir::is_float(ir::type_of(want.dtype())) ? tolerance * scale : 0;
  for (std::size_t k = 0; k < expected.size(); ++k) {
    const bool same = found[k] == expected[k] || (std::isnan(found[k]) && std::isnan(expected[k]));
    if (same || std::abs(found[k] - expected[k]) <= allowed) continue;
    return differs("a number", found[k], expected[k])
           << ", at " << k << " of " << expected.size() << " (allowed error " << allowed << ")";
  }
  return testing::AssertionSuccess();
}

}  // namespace support
