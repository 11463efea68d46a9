// A user's library, which is opened, used and closed. Each function tells whether its results were right.
#include <ricci/create.hpp>
#include <ricci/folds.hpp>
#include <ricci/kernel.hpp>

namespace ri = ricci;

namespace {

const ri::Kernel squares("s := x[i]^2");
ri::Array kept;

}  // namespace

/// Leaves none of its code with Ricci.
extern "C" bool compute(ri::Device device) {
  kept = ri::full<float>({200'000}, 2, device);
  const ri::Array halves = ri::sum(kept | ri::map([](auto v) { return v / 2; }));
  return squares(kept).item<float>() == 800'000 && halves.item<float>() == 200'000;
}

/// Leaves its lambdas in the registry and in the caches.
extern "C" bool extend(ri::Device device) {
  static const ri::Function triple("triple", [](ri::Value v) { return 3 * v; });
  ri::register_function(triple);
  const ri::Function negate([](ri::Value v) { return -v; });
  negate.derivative([](ri::Value) { return -1; });
  const ri::Array x = ri::full<float>({4}, 1, device);
  return ri::eval("s := triple(f(x[i]))", {{"x", x}, {"f", negate}}).item<float>() == -12;
}
