#include <algorithm>
#include <cstdlib>

#include <ricci/detail/einsum.hpp>

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/phrases.hpp"
#include "runtime/kernel_state.hpp"

namespace ricci {

using runtime::Call;
using Purpose = detail::KernelState::Purpose;

namespace {

// A program of several statements names x0, x1, … in an order of its own.
std::vector<detail::ArgumentView> einsum_arguments(const Kernel& kernel, const std::vector<Array>& operands) {
  std::vector<detail::ArgumentView> views;
  views.reserve(operands.size());
  for (const std::string& name : kernel.inputs()) views.emplace_back(operands[std::strtoul(&name[1], nullptr, 10)]);
  return views;
}

}  // namespace

bool Results::contains(std::string_view name) const {
  return std::any_of(begin(), end(), [&](const auto& result) { return result.first == name; });
}

const Array& Results::at(std::string_view name) const {
  std::vector<std::string> names;
  for (const auto& [own, array] : *this) {
    if (own == name) return array;
    names.push_back(own);
  }
  fail(ErrorKind::name, "there is no result named {}{}", name, suggestion(name, names));
}

Kernel::Kernel(std::string_view text, const Signature& signature)
    : state_(std::make_shared<detail::KernelState>(runtime::notation_recipe(text, signature))) {}

Kernel Kernel::with(Options options) const {
  Kernel other = *this;
  other.options_ = std::move(options);
  return other;
}

const std::string& Kernel::text() const { return *state_->interface.text; }
const Names& Kernel::inputs() const { return state_->interface.inputs; }
const Names& Kernel::outputs() const { return state_->interface.outputs; }
const Names& Kernel::updated() const { return state_->interface.updated; }

void Kernel::run_positional(Views arguments, std::span<Array> results) const {
  if (results.size() != outputs().size()) {
    fail(ErrorKind::name, "this Kernel has {} ({}), not {}: use call<{}>(…)",
         count_of(outputs().size(), "output", "outputs"), joined(outputs()), results.size(), outputs().size());
  }
  state_->runner_for({arguments}, options_, Purpose::run)->run(arguments, options_, results);
}

Results Kernel::run(const Arguments& arguments) const {
  Scratch<Array, 4> arrays(outputs().size());
  runtime::with_call(arguments, [&](const Call& call) {
    const auto runner = state_->runner_for(call, options_, Purpose::run);
    if (runner->result_count() != outputs().size())
      internal_error("a computation and its Kernel differ in their outputs");
    runner->run(call.arguments, options_, arrays.span());
  });
  Results results;
  results.reserve(outputs().size());
  for (std::size_t k = 0; k < outputs().size(); ++k) results.emplace_back(outputs()[k], std::move(arrays[k]));
  return results;
}

void Kernel::run_into(const Arguments& arguments, std::span<const Array> results) const {
  if (results.size() != outputs().size()) {
    fail(ErrorKind::name, "this Kernel has {} ({}), but is given {} to write to",
         count_of(outputs().size(), "output", "outputs"), joined(outputs()),
         count_of(results.size(), "array", "arrays"));
  }
  runtime::with_call(arguments, [&](const Call& call) {
    state_->runner_for(call, options_, Purpose::run)->run_into(call.arguments, options_, results);
  });
}

Explanation Kernel::explanation_positional(Views arguments) const {
  return state_->runner_for({arguments}, options_, Purpose::inspect)->explain(arguments, options_, {});
}

Explanation Kernel::explanation(const Arguments& arguments, Listings listings) const {
  return runtime::with_call(arguments, [&](const Call& call) {
    return state_->runner_for(call, options_, Purpose::inspect)->explain(call.arguments, options_, listings);
  });
}

std::string Kernel::explain(const Arguments& arguments, Listings listings) const {
  return to_string(explanation(arguments, listings));
}

void Kernel::compile_positional(Views arguments) const {
  state_->runner_for({arguments}, options_, Purpose::inspect)->compile(arguments, options_);
}

void Kernel::compile(const Arguments& arguments) const {
  runtime::with_call(arguments, [&](const Call& call) {
    state_->runner_for(call, options_, Purpose::inspect)->compile(call.arguments, options_);
  });
}

std::int64_t Kernel::bytes_moved(const Arguments& arguments) const {
  return runtime::with_call(
      arguments, [&](const Call& call) { return state_->runner_for(call, options_, Purpose::inspect)->bytes(); });
}

std::shared_ptr<const Kernel> detail::cached_kernel(std::string_view text) {
  auto& kernels = made_once([] { return LruCache<const Kernel>(256); });
  return kernels.find_or_make(Digest().mix(text), [&] { return std::make_shared<const Kernel>(text); });
}

Array eval(std::string_view text, const Arguments& arguments, const Options& options) {
  const std::shared_ptr<const Kernel> kernel = detail::cached_kernel(text);
  Array result;
  runtime::with_call(arguments, [&](const Call& call) {
    kernel->detail_state().runner_for(call, options, Purpose::run)->run(call.arguments, options, {&result, 1});
  });
  return result;
}

void eval_into(std::string_view text, const Arguments& arguments, const Array& result, const Options& options) {
  detail::cached_kernel(text)->with(options).run_into(arguments, {&result, 1});
}

ArraySpec eval_shape(std::string_view text, const Arguments& arguments) {
  return detail::cached_kernel(text)->eval_shape(arguments).front();
}

Kernel runtime::transformed(const Kernel& kernel, const Digest& key,
                            FunctionRef<RecipePointer(const RecipePointer&)> wrap) {
  detail::KernelState& state = kernel.detail_state();
  return Kernel::detail_from(state.derived(key, [&] { return wrap(state.recipe); }), kernel.options());
}

void einsum_into(std::string_view subscripts, const std::vector<Array>& operands, const Array& result,
                 const Options& options) {
  const std::shared_ptr<const Kernel> kernel = detail::cached_kernel(detail::einsum_to_notation(subscripts, operands));
  const std::vector<detail::ArgumentView> views = einsum_arguments(*kernel, operands);
  kernel->detail_state().runner_for({views}, options, Purpose::run)->run_into(views, options, {&result, 1});
}

Array einsum(std::string_view subscripts, const std::vector<Array>& operands, const Options& options) {
  const std::shared_ptr<const Kernel> kernel = detail::cached_kernel(detail::einsum_to_notation(subscripts, operands));
  const std::vector<detail::ArgumentView> views = einsum_arguments(*kernel, operands);
  Array result;
  kernel->detail_state().runner_for({views}, options, Purpose::run)->run(views, options, {&result, 1});
  return result;
}

}  // namespace ricci
