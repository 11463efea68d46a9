// Lowers a script, and takes each of a Kernel's derivatives of it in turn.
#include <algorithm>
#include <deque>

#include "array/access.hpp"
#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "frontend/notation/symbols.hpp"
#include "runtime/derivative.hpp"
#include "transform/grad/grad.hpp"

namespace ricci::runtime {
namespace {

using detail::ArgumentView;
using notation::Lowered;
using notation::Product;

/// Stands for an array that the script updates. A derivative updates a copy, so the array may be read-only.
Array as_if_writable(const Array& array) {
  detail::Layout layout = detail::ArrayAccess::layout(array);
  layout.read_only = false;
  if (layout.record) {
    detail::RecordFields fields = *layout.record;
    for (Array& field : fields.arrays) field = as_if_writable(field);
    layout.record = std::make_shared<const detail::RecordFields>(std::move(fields));
  }
  return detail::ArrayAccess::make(std::make_shared<const detail::Layout>(std::move(layout)), nullptr, nullptr);
}

Lowered differentiated(const notation::Script& script, std::span<const Derivative> derivatives,
                       const notation::Request& request, notation::Oracle oracle) {
  if (derivatives.empty()) return notation::lower(script, request, oracle);
  const Derivative& last = derivatives.back();

  // The program beneath sees no seeds, so what it says of arguments is renumbered.
  std::vector<std::string> names;
  std::vector<ArgumentView> arguments;
  std::vector<std::size_t> positions;
  std::deque<Array> updated;
  for (std::size_t k = 0; k < request.names.size(); ++k) {
    if (std::find(last.seeds.begin(), last.seeds.end(), request.names[k]) != last.seeds.end()) continue;
    names.push_back(request.names[k]);
    arguments.push_back(request.arguments[k]);
    positions.push_back(k);
    if (arguments.back().kind == ArgumentView::Kind::array && std::ranges::count(script.updated, names.back()) != 0)
      arguments.back().arrays = &updated.emplace_back(as_if_writable(*arguments.back().arrays));
  }
  const auto renumbered = [&](Lowered lowered) {
    for (Lowered::Input& input : lowered.inputs) input.source.argument = positions[input.source.argument];
    for (Lowered::Scalar& scalar : lowered.scalars) scalar.argument = positions[scalar.argument];
    for (Product& result : lowered.results) {
      if (result.argument) result.argument = positions[*result.argument];
    }
    return lowered;
  };
  const notation::Request beneath{names, arguments, last.outputs, request.functions, request.device, false};
  Lowered lowered = renumbered(differentiated(
      script, derivatives.first(derivatives.size() - 1), beneath,
      [&](FunctionRef<Lowered()> make_probe) { return oracle([&] { return renumbered(make_probe()); }); }));

  differentiate(lowered, request, last);
  lowered.account +=
      fmt::format("{}-mode derivative with respect to {}\n",
                  last.mode == Derivative::Mode::forward ? "forward" : "reverse", notation::joined(last.wrt));
  return lowered;
}

}  // namespace

Lowered lower(const notation::Script& script, std::span<const Derivative> derivatives, const notation::Request& request,
              notation::Oracle oracle) {
  if (derivatives.empty()) return notation::lower(script, request, oracle);
  const Derivative& last = derivatives.back();
  const std::span<const Derivative> earlier = derivatives.first(derivatives.size() - 1);
  if (last.mode == Derivative::Mode::keeping) return lower_keeping(script, earlier, request, oracle);
  if (last.mode == Derivative::Mode::from_kept)
    return lower_from_kept(script, earlier, last.seeds.size(), request, oracle);
  Lowered lowered = differentiated(script, derivatives, request, oracle);
  transform::finish_derivative(lowered.program);
  return lowered;
}

}  // namespace ricci::runtime
