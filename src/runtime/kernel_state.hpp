// What stands behind a Kernel: its parsed program, and a Runner for each signature that it has met lately.
#pragma once

#include <unordered_set>

#include "base/recent.hpp"
#include "base/scratch.hpp"
#include "frontend/notation/lower.hpp"
#include "runtime/derivative.hpp"
#include "runtime/runner.hpp"

namespace ricci::runtime {

/// A lowered program, ready to run on any arguments that have the signature it was lowered for.
class Stage {
 public:
  using Views = std::span<const detail::ArgumentView>;

  /// It holds on to the functions among `arguments`, so that no others can take their addresses.
  Stage(notation::Lowered lowered, Device device, Views arguments);

  /// A probe has no results, only its answer.
  bool is_probe() const { return lowered_.results.empty(); }
  std::size_t result_count() const { return lowered_.results.size(); }
  notation::Extremes answer(Views arguments, const Options& options) const;
  void run(Views arguments, const Options& options, std::span<Array> results) const;
  void compile(Views arguments, const Options& options) const;
  std::string explain(Views arguments, const Options& options) const;
  std::int64_t bytes() const { return lowered_.bytes; }

 private:
  template <class Use>
  auto with_operands(Views arguments, Use use) const;

  Device device_;
  std::vector<Array> held_inputs_;
  std::vector<ir::Bits> held_scalars_;
  std::vector<Function> functions_;
  Runner runner_;
  notation::Lowered lowered_;  // less its program, which the runner has
  /// The runner's outputs are the results, in order.
  bool direct_;
};

/// Arguments by position, or by the names in `named`.
struct Call {
  std::span<const detail::ArgumentView> arguments;
  const Arguments* named = nullptr;
};

/// Calls `use` with the Call for arguments given by name.
template <class Use>
auto with_call(const Arguments& named, Use use) {
  Scratch<detail::ArgumentView, 6> views(named.size());
  for (std::size_t k = 0; k < named.size(); ++k) views[k] = named[k].value;
  return use(Call{views.span(), &named});
}

}  // namespace ricci::runtime

namespace ricci::detail {

class KernelState {
 public:
  KernelState(std::string_view text, const Signature& signature);
  /// That of a derivative of `base`.
  KernelState(const KernelState& base, runtime::Derivative derivative, Names inputs, Names outputs);

  /// Whether work must run where its arrays are, or may be planned for the options' device regardless.
  enum class Purpose : std::uint8_t { run, inspect };

  /// Runs whatever probes the program needs, and gives the stage that does its work. With a signature that it has met,
  /// it allocates nothing.
  std::shared_ptr<const runtime::Stage> stage_for(const runtime::Call& call, const Options& options, Purpose purpose);

  /// The state of one of its derivatives, which is made only if none has this key.
  std::shared_ptr<KernelState> derived(const Digest& key, FunctionRef<std::shared_ptr<KernelState>()> make);

  const notation::Script script;
  const Names inputs, outputs, updated;
  const std::vector<NamedFunction> functions;
  /// How the script is differentiated, in order.
  std::vector<runtime::Derivative> derivatives;

 private:
  const std::string& name_of(const runtime::Call& call, std::size_t k) const {
    return call.named != nullptr ? (*call.named)[k].name : inputs[k];
  }
  Digest signature_of(const runtime::Call& call, const Options& options) const;
  bool is_aliased(const runtime::Call& call) const;
  Device device_of(const runtime::Call& call, const Options& options) const;

  const std::unordered_set<std::string_view> shaping_;
  /// A stage's key is the signature, followed by the answers of the probes before it.
  Recent<runtime::Stage> stages_{128};
  Recent<std::shared_ptr<KernelState>> derived_{32};
};

/// The Kernel for a text, parsed once while it stays in use.
std::shared_ptr<const Kernel> cached_kernel(std::string_view text);

}  // namespace ricci::detail
