#include "runtime/stand_ins.hpp"

#include <algorithm>
#include <array>
#include <deque>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "base/float_modes.hpp"
#include "base/fork.hpp"
#include "runtime/kernel_state.hpp"

namespace ricci {
namespace runtime {
namespace {

[[noreturn]] void fail_without_data(std::string_view what) {
  fail(ErrorKind::shape,
       "{} depends on data, so it cannot be known before the program runs; give the range, as in H[p[n] in 0:8]", what);
}

}  // namespace

Array stand_in_like(const Array& array, FunctionRef<void(detail::Layout&)> change) {
  detail::Layout layout = detail::ArrayAccess::layout(array);
  change(layout);
  if (layout.record) {
    detail::RecordFields fields = *layout.record;
    for (Array& field : fields.arrays) field = stand_in_like(field, change);
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  }
  return detail::stand_in(std::make_shared<const detail::Layout>(std::move(layout)));
}

Array as_if_writable(const Array& array) {
  return stand_in_like(array, [](detail::Layout& layout) { layout.read_only = false; });
}

Rehearsal rehearse(const Kernel& kernel, const Arguments& arguments, Device device) {
  const auto as_given_to_a_run = [&](detail::Layout& layout) {
    layout.device = device;
    layout.read_only = false;
  };
  std::vector<std::string> names;
  std::vector<detail::ArgumentView> views;
  std::deque<std::vector<Array>> stand_ins;
  for (const auto& [name, value] : arguments) {
    names.push_back(name);
    detail::ArgumentView& view = views.emplace_back(value);
    std::vector<Array>& arrays = stand_ins.emplace_back();
    for (std::size_t k = 0; k < view.count; ++k) arrays.push_back(stand_in_like(view.arrays[k], as_given_to_a_run));
    view.arrays = arrays.data();
  }

  const ForkDelay lowering;
  const DefaultFloatModes modes;
  Rehearsal rehearsal;
  try {
    rehearsal.computation = kernel.detail_state().recipe->make({names, views, device, false},
                                                               [&](FunctionRef<ir::Computation()> make_probe) {
                                                                 make_probe();  // a batch refuses some questions
                                                                 rehearsal.asked_about_data = true;
                                                                 return ir::Extremes{};
                                                               });
  } catch (const Error&) {
    if (!rehearsal.asked_about_data) throw;
    fail_without_data("an extent");
  }
  const ir::Computation& computation = rehearsal.computation;
  for (const ir::Result& result : computation.results) {
    const detail::Layout& layout = result.argument  ? detail::ArrayAccess::layout(*views[*result.argument].arrays)
                                   : result.records ? *result.records
                                                    : *computation.program.slots[result.slot].layout;
    rehearsal.results.push_back({layout.dtype, layout.shape, layout.origin});
  }
  return rehearsal;
}

}  // namespace runtime

Array placeholder(const Shape& shape, DType type) {
  alignas(16) static std::array<std::byte, 16> zero{};
  return view(zero.data(), type, shape, std::vector<std::int64_t>(shape.size()), cpu(), true);
}

std::vector<ArraySpec> Kernel::eval_shape(const Arguments& arguments) const {
  const runtime::Rehearsal rehearsal = runtime::rehearse(*this, arguments, cpu());
  const std::vector<std::vector<ir::Formula>>& extents = rehearsal.computation.shapes.extents;
  for (std::size_t k = 0; rehearsal.asked_about_data && k < rehearsal.results.size(); ++k) {
    // A front end that gives no formulas cannot say which results the answer has shaped.
    if (k < extents.size() ? std::ranges::any_of(extents[k], &ir::Formula::is_unknown)
                           : !rehearsal.results[k].shape.empty()) {
      runtime::fail_without_data("an extent of " + outputs()[k]);
    }
  }
  return rehearsal.results;
}

}  // namespace ricci
