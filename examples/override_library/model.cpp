#include "model.hpp"

#include <ricci/function.hpp>
#include <ricci/kernel.hpp>
#include <ricci/math.hpp>

namespace ri = ricci;

ri::Array total_activation(const ri::Array& x) {
  static const ri::Function activation("activation", [](auto v) { return 1 / (1 + ri::exp(-v)); });
  static const ri::Kernel total("s := activation(x[i])", {.functions = {activation}});
  return total(x);
}
