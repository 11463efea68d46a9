#include <ricci/detail/forecast.hpp>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "runtime/kernel_state.hpp"

namespace ricci::detail {

Forecast forecast(const Kernel& kernel, const ricci::Arguments& arguments) {
  const KernelState& state = kernel.detail_state();
  std::vector<std::string> names;
  std::vector<ArgumentView> views;
  for (const auto& [name, value] : arguments) {
    names.push_back(name);
    views.emplace_back(value);
  }
  Forecast known;
  const auto guess = [&](FunctionRef<notation::Lowered()>) {
    known.depends_on_data = true;
    return notation::Extremes{};
  };
  try {
    const notation::Lowered lowered =
        runtime::lower(state.script, state.derivatives, {names, views, state.outputs, state.functions}, guess);
    for (const notation::Product& result : lowered.results) {
      const Layout& layout = result.argument  ? ArrayAccess::layout(*views[*result.argument].arrays)
                             : result.records ? *result.records
                                              : *lowered.program.slots[result.slot].layout;
      known.results.emplace_back(layout.dtype, layout.shape);
    }
  } catch (const Error&) {
    if (!known.depends_on_data) throw;
    fail(ErrorKind::shape,
         "an extent depends on data, so this program cannot be checked before it runs; give the range, as in "
         "H[p[n] in 0:8]");
  }
  return known;
}

}  // namespace ricci::detail
