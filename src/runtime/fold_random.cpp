// Runs rand and randn.
#include <ricci/random.hpp>

#include "array/access.hpp"
#include "frontend/fold/random.hpp"
#include "runtime/runner.hpp"

namespace ricci {
namespace {

Array draw(fold::Distribution distribution, const Shape& shape, DType type, std::uint64_t seed, Device device) {
  const std::int64_t count = detail::row_major(shape, uint8, device).size;
  return runtime::run(fold::random_program(distribution, count, type, seed), {.device = device}).front().reshape(shape);
}

}  // namespace

Array rand(const Shape& shape, DType type, std::uint64_t seed, Device device) {
  return draw(fold::Distribution::uniform, shape, type, seed, device);
}

Array randn(const Shape& shape, DType type, std::uint64_t seed, Device device) {
  return draw(fold::Distribution::normal, shape, type, seed, device);
}

}  // namespace ricci
