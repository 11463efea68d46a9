// What stands behind a Kernel: its Recipe, and a Runner for each signature that it has met lately.
#pragma once

#include <atomic>

#include "base/lru_cache.hpp"
#include "base/scratch.hpp"
#include "runtime/recipe.hpp"
#include "runtime/runner.hpp"

namespace ricci::runtime {

/// Arguments by position, or by the names in `named`.
struct Call {
  ir::ArgumentViews arguments;
  const Arguments* named = nullptr;
};

/// Calls `use` with the Call for arguments given by name.
template <class Use>
auto with_call(const Arguments& named, Use use) {
  Scratch<detail::ArgumentView, 6> views(named.size());
  for (std::size_t k = 0; k < named.size(); ++k) views[k] = named[k].value;
  return use(Call{views.span(), &named});
}

using RecipePointer = std::shared_ptr<const Recipe>;

/// The Kernel whose recipe wraps this one's. `key` names the transform, which is made once.
Kernel transformed(const Kernel& kernel, const Digest& key, FunctionRef<RecipePointer(const RecipePointer&)> wrap);

}  // namespace ricci::runtime

namespace ricci::detail {

class KernelState {
 public:
  explicit KernelState(std::shared_ptr<const runtime::Recipe> its_recipe)
      : recipe(std::move(its_recipe)), interface(recipe->interface()) {}

  /// Whether work must run where its arrays are, or may be planned for the options' device regardless.
  enum class Purpose : std::uint8_t { run, inspect };

  /// Runs whatever probes the recipe needs, and gives the runner that does its work. With a signature that it has met,
  /// it allocates nothing.
  std::shared_ptr<const runtime::Runner> runner_for(const runtime::Call& call, const Options& options, Purpose purpose);

  /// The state for a transform of its recipe, which is made only if none has this key.
  std::shared_ptr<KernelState> derived(const Digest& key, FunctionRef<std::shared_ptr<const runtime::Recipe>()> make);

  const std::shared_ptr<const runtime::Recipe> recipe;
  const runtime::Recipe::Interface& interface;

 private:
  const std::string& name_of(const runtime::Call& call, std::size_t k) const {
    return call.named != nullptr ? (*call.named)[k].name : interface.inputs[k];
  }
  bool is_updated(const runtime::Call& call, std::size_t k) const;
  bool is_aliased(const runtime::Call& call) const;
  Digest signature_of(const runtime::Call& call, const Options& options) const;
  Device device_of(const runtime::Call& call, const Options& options) const;

  /// A runner's key is the signature, followed by the answers of the probes before it.
  LruCache<const runtime::Runner> runners_{128};
  LruCache<KernelState> derived_{32};
  /// Where a call with no array runs: on the CPU, unless the recipe turns out to have captured arrays elsewhere.
  /// Without this alignment, clang would call libatomic.
  struct alignas(8) AlignedDevice {
    Device device;
  };
  std::atomic<AlignedDevice> default_device_{{cpu()}};
};

/// A Kernel for a front end other than the notation.
inline Kernel kernel_of(runtime::RecipePointer recipe) {
  return Kernel::detail_from(std::make_shared<KernelState>(std::move(recipe)), {});
}

/// The Kernel for a text, parsed once while it stays in use.
std::shared_ptr<const Kernel> cached_kernel(std::string_view text);

}  // namespace ricci::detail
