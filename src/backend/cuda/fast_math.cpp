// Only GPUs have approximate instructions that are worth their error.
#include <string>

#include <ricci/function.hpp>

namespace ricci {

Overrides fast_math() {
  static const Overrides& fast = *[] {
    auto* const overrides = new Overrides;
    const auto use = [&](std::string_view name, const Function& body) {
      overrides->replace(name, Target::cuda, float32, body);
    };
    for (const std::string name : {"exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan"}) {
      use(name, [instruction = "__" + name + "f"](const Value& x) { return intrinsic(instruction, float32, x); });
    }
    // The instruction takes a logarithm, so it knows only positive bases.
    use("pow", [](const Value& x, const Value& y) {
      return x > 0 ? intrinsic("__powf", float32, x, y) : detail::call_library("pow", {x, y});
    });
    return overrides;
  }();
  return fast;
}

}  // namespace ricci
