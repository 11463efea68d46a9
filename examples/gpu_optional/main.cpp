// Calls the library on the best device here, and checks it against the reference interpreter.
#include <cmath>
#include <iostream>

#include <ricci/ricci.hpp>

#include "batched_dot.hpp"

namespace ri = ricci;

namespace {

bool agrees_with_reference(ri::Device device, const ri::Shape& origin) {
  const ri::Array a = ri::rand<float>({5, 321, 482}, 1, device).with_origin(origin);
  const ri::Array b = ri::rand<float>({5, 321, 482}, 2, device).with_origin(origin);
  const ri::Array result = batched_dot(a, b);
  const ri::Array expected = batched_dot(a.to(ri::reference()), b.to(ri::reference()));

  const std::vector<float> got = result.to_vector<float>(), want = expected.to_vector<float>();
  bool agrees = result.device() == device && result.shape() == ri::Shape{5, 482} &&
                result.origin() == ri::Shape{origin[0], origin[2]};
  for (std::size_t k = 0; agrees && k != got.size(); ++k) agrees = std::abs(got[k] - want[k]) <= 2e-5F * want[k];
  std::cout << "origin " << origin << " on " << device << (agrees ? " agrees" : " disagrees") << " with reference\n";
  return agrees;
}

}  // namespace

int main() {
  const ri::Device device = ri::best_device();
  return agrees_with_reference(device, {0, 0, 0}) && agrees_with_reference(device, {-2, 1, 100}) ? 0 : 1;
}
