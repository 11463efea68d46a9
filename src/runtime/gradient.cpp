// The public forms of differentiation. Each runs a derived Kernel, which is made once.
#include <ricci/gradient.hpp>

#include <algorithm>

#include "base/fail.hpp"
#include "base/phrases.hpp"
#include "runtime/derivative.hpp"
#include "runtime/kernel_state.hpp"

namespace ricci {
namespace {

using runtime::Derivative;
using Mode = Derivative::Mode;

std::shared_ptr<detail::KernelState> derived(detail::KernelState& base, Mode mode, const Names& wrt) {
  return base.derived(Digest().mix(mode).mix_all(wrt), [&]() -> std::shared_ptr<const runtime::Recipe> {
    return std::make_shared<const runtime::DerivedRecipe>(base.recipe, mode, wrt);
  });
}

/// Runs a derived Kernel on the arguments of the one beneath and its own seeds.
template <class Seeds>
Results run_seeded(const Kernel& kernel, Arguments arguments, const Seeds& seeds) {
  const Derivative& derivative = static_cast<const runtime::DerivedRecipe&>(*kernel.detail_state().recipe).derivative();
  if (std::size(seeds) != derivative.seeds.size()) {
    fail(ErrorKind::name, "this Kernel has {} outputs ({}), so it needs as many cotangents, not {}",
         derivative.outputs.size(), joined(derivative.outputs), std::size(seeds));
  }
  for (const NamedArgument& argument : arguments) {
    if (std::ranges::count(derivative.seeds, argument.name) != 0)
      fail(ErrorKind::name, "the program never uses the argument {}: leave it out", argument.name);
  }
  for (std::size_t k = 0; k < derivative.seeds.size(); ++k) arguments.emplace_back(derivative.seeds[k], seeds[k]);
  return kernel.run(arguments);
}

ValueAndGrad split_value(Results results) {
  Array value = std::move(results.front().second);
  results.erase(results.begin());
  return {std::move(value), std::move(results)};
}

}  // namespace

Kernel Kernel::vjp_kernel(const Names& wrt) const { return {derived(*state_, Mode::reverse, wrt), options_}; }

Kernel Kernel::jvp_kernel(const Names& wrt) const { return {derived(*state_, Mode::forward, wrt), options_}; }

Results Kernel::vjp(const Arguments& arguments, const Array& cotangent, const Names& wrt) const {
  return vjp(arguments, std::span(&cotangent, 1), wrt);
}

Results Kernel::vjp(const Arguments& arguments, std::span<const Array> cotangents, const Names& wrt) const {
  return run_seeded(vjp_kernel(wrt), arguments, cotangents);
}

Array Kernel::jvp(const Arguments& arguments, const Arguments& tangents) const {
  if (outputs().size() != 1) {
    fail(ErrorKind::name, "this Kernel has {} outputs ({}): run jvp_kernel(…) for all their tangents", outputs().size(),
         joined(outputs()));
  }
  Names wrt;
  std::vector<Argument> seeds;
  for (const NamedArgument& tangent : tangents) {
    wrt.push_back(tangent.name);
    seeds.push_back(tangent.value);
  }
  return run_seeded(jvp_kernel(wrt), arguments, seeds).front().second;
}

ValueAndGrad Kernel::value_and_grad(const Arguments& arguments, const Names& wrt) const {
  ValueAndGrad result =
      split_value(run_seeded({derived(*state_, Mode::reverse_with_values, wrt), options_}, arguments, std::array{1.0}));
  if (result.value.size() != 1) {
    fail(ErrorKind::shape, "the result {} has the shape {}; reduce it to a scalar, or give a cotangent",
         outputs().front(), to_string(result.value.shape()));
  }
  return result;
}

ValueAndGrad Kernel::value_and_grad(const Arguments& arguments, const Array& cotangent, const Names& wrt) const {
  return split_value(
      run_seeded({derived(*state_, Mode::reverse_with_values, wrt), options_}, arguments, std::span(&cotangent, 1)));
}

Results vjp(std::string_view text, const Arguments& arguments, const Array& cotangent, const Names& wrt,
            const Options& options) {
  return detail::cached_kernel(text)->with(options).vjp(arguments, cotangent, wrt);
}

Array jvp(std::string_view text, const Arguments& arguments, const Arguments& tangents, const Options& options) {
  return detail::cached_kernel(text)->with(options).jvp(arguments, tangents);
}

ValueAndGrad value_and_grad(std::string_view text, const Arguments& arguments, const Names& wrt,
                            const Options& options) {
  return detail::cached_kernel(text)->with(options).value_and_grad(arguments, wrt);
}

}  // namespace ricci
