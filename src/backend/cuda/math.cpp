#include "backend/cuda/math.hpp"

#include <ricci/function.hpp>

namespace ricci::backend::cuda {
namespace {

Overrides build_math() {
  Overrides math;
  for (const DType type : {float32, float64}) {
    const auto symbol = [&](std::string name) { return type == float32 ? name + "f" : name; };
    for (const char* name : {"exp",  "exp2", "exp10", "expm1",  "log",    "log2",  "log10", "log1p", "sin",   "cos",
                             "tan",  "asin", "acos",  "atan",   "sinh",   "cosh",  "tanh",  "asinh", "acosh", "atanh",
                             "cbrt", "erf",  "erfc",  "lgamma", "tgamma", "sinpi", "cospi", "rsqrt", "erfinv"}) {
      math.replace(name, Target::cuda, type, [type, own = symbol(name)](Value x) { return intrinsic(own, type, x); });
    }
    for (const char* name : {"atan2", "pow", "hypot", "fmod", "remainder", "nextafter"}) {
      math.replace(name, Target::cuda, type,
                   [type, own = symbol(name)](Value x, Value y) { return intrinsic(own, type, x, y); });
    }
  }
  math.replace("saturate", Target::cuda, float32, [](Value x) { return intrinsic("__saturatef", float32, x); });
  return math;
}

}  // namespace

const Overrides& device_math() {
  static const auto* const math = new Overrides(build_math());
  return *math;
}

}  // namespace ricci::backend::cuda
