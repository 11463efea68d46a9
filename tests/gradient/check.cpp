#include "gradient/check.hpp"

#include <cmath>

#include "support/arrays.hpp"

namespace gradient {
namespace {

using support::numbers_of;

bool varies(const ri::NamedArgument& argument) {
  const ri::Array* const array = argument.value.array();
  return array != nullptr && (array->dtype() == ri::float64 || array->dtype() == ri::complex128);
}

long double dot(const ri::Array& a, const ri::Array& b) {
  const auto left = numbers_of(a), right = numbers_of(b);
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0L);
}

ri::Array moved(const ri::Array& array, const ri::Array& direction, double step) {
  auto numbers = numbers_of(array);
  const auto changes = numbers_of(direction);
  for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] += step * changes[k];
  return support::array_of(array.dtype(), array.shape(), numbers).with_origin(array.origin());
}

ri::Arguments joined(ri::Arguments arguments, const ri::Kernel& derived, const std::vector<ri::Array>& seeds) {
  for (std::size_t k = 0; k < seeds.size(); ++k)
    arguments.emplace_back(*(derived.inputs().end() - std::ssize(seeds) + k), seeds[k]);
  return arguments;
}

}  // namespace

ri::Array random_array(std::mt19937_64& random, const ri::Shape& shape, ri::DType type, double low, double high) {
  std::int64_t count = is_complex(type) ? 2 : 1;
  for (const std::int64_t extent : shape) count *= extent;
  std::vector<long double> numbers(static_cast<std::size_t>(count));
  for (long double& number : numbers)
    number = low + (high - low) * std::ldexp(static_cast<double>(random() >> 11), -53);
  return support::array_of(type, shape, numbers);
}

ri::Arguments copies_on(ri::Device device, const ri::Arguments& arguments) {
  ri::Arguments copies;
  for (const auto& [name, value] : arguments)
    copies.emplace_back(name, value.array() != nullptr ? value.array()->copy().to(device) : value);
  return copies;
}

testing::AssertionResult derivatives_agree(const ri::Kernel& kernel, const ri::Arguments& arguments, ri::Device device,
                                           int order) {
  constexpr double step = 1e-6;
  std::mt19937_64 random(arguments.size());
  const auto run = [&](const ri::Kernel& which, const ri::Arguments& given) {
    return which.with({.device = device}).run(copies_on(device, given));
  };

  ri::Names wrt;
  std::vector<ri::Array> directions, cotangents;
  ri::Arguments ahead = arguments, behind = arguments;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (!varies(arguments[k])) continue;
    const ri::Array& array = *arguments[k].value.array();
    wrt.push_back(arguments[k].name);
    directions.push_back(random_array(random, array.shape(), array.dtype(), -1, 1));
    ahead[k].value = moved(array, directions.back(), step);
    behind[k].value = moved(array, directions.back(), -step);
  }
  const ri::Kernel forward = kernel.jvp_kernel(wrt), backward = kernel.vjp_kernel(wrt);
  const ri::Results high = run(kernel, ahead), low = run(kernel, behind);
  const ri::Results tangents = run(forward, joined(arguments, forward, directions));

  long double by_jvp = 0, by_vjp = 0, scale = 1;
  for (std::size_t k = 0; k < tangents.size(); ++k) {
    const auto tangent = numbers_of(tangents[k].second), above = numbers_of(high[k].second),
               below = numbers_of(low[k].second);
    for (std::size_t e = 0; e < tangent.size(); ++e) {
      const long double difference = above[e] == below[e] ? 0 : (above[e] - below[e]) / (2 * step);
      const long double size = 1 + std::fabs(difference) + (std::isfinite(above[e]) ? std::fabs(above[e]) : 0);
      if (!(std::fabs(tangent[e] - difference) <= 1e-6 * size)) {
        return testing::AssertionFailure() << "jvp gives " << tangent[e] << " for number " << e << " of "
                                           << tangents[k].first << ", but differences give " << difference;
      }
      scale += std::fabs(tangent[e]);
    }
    cotangents.push_back(random_array(random, tangents[k].second.shape(), tangents[k].second.dtype(), -1, 1));
    by_jvp += dot(cotangents.back(), tangents[k].second);
  }
  const ri::Arguments seeded = joined(arguments, backward, cotangents);
  const ri::Results gradients = run(backward, seeded);
  for (std::size_t k = 0; k < wrt.size(); ++k) by_vjp += dot(gradients[k].second, directions[k]);
  if (!(std::fabs(by_jvp - by_vjp) <= 1e-11 * scale))
    return testing::AssertionFailure() << "jvp gives " << by_jvp << " but vjp " << by_vjp;
  if (order == 1) return testing::AssertionSuccess();
  return derivatives_agree(backward, seeded, device, order - 1) << " (in the backward program)";
}

}  // namespace gradient
