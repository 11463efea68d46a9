// Each line that is marked must stop at one static_assert, whose message holds the marked words. See check.cmake.
#include <functional>

#include <ricci/fold_kernel.hpp>
#include <ricci/folds.hpp>

namespace ri = ricci;

double plain(double v);

void mistakes([[maybe_unused]] const ri::Array& x) {
#ifdef RICCI_MISTAKES
  [[maybe_unused]] const auto same = [](auto v) { return v; };
  ri::sum(x | ri::map([](float v) { return v * v; }));             // says: declare them as auto
  ri::sum(x | ri::map(plain));                                     // says: make it a template
  ri::reduce(x, std::plus<float>());                               // says: cannot be C++ numbers
  ri::collect(ri::map(same, x));                                   // says: write source | ri::map(function)
  ri::sum(x, 1);                                                   // says: ri::axis(k)
  ri::for_each(10, [](auto) {});                                   // says: ri::iota(n)
  ri::fold_kernel([](ri::Array a, float) { return ri::sum(a); });  // says: ri::Folded or auto
#endif
}
