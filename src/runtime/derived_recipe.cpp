#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "frontend/trace/captures.hpp"
#include "runtime/derivative.hpp"
#include "runtime/stand_ins.hpp"

namespace ricci::runtime {
namespace {

/// "d_x" for x, or "dd_x" and so on if that is taken.
Names seed_names(const Names& seeded, const Names& inputs) {
  Names seeds;
  for (const std::string& name : seeded) {
    std::string seed = "d_" + name;
    while (std::ranges::count(inputs, seed) + std::ranges::count(seeds, seed) > 0) seed.insert(seed.begin(), 'd');
    seeds.push_back(std::move(seed));
  }
  return seeds;
}

Derivative checked_derivative(const Recipe::Interface& primal, Derivative::Mode mode, const Names& wrt) {
  if (wrt.empty()) fail(ErrorKind::name, "name at least one argument to differentiate with respect to");
  for (const std::string& name : wrt) {
    if (std::ranges::count(wrt, name) > 1)
      fail(ErrorKind::name, "the derivative with respect to {} is asked for twice", name);
  }
  return {mode, wrt, seed_names(mode == Derivative::Mode::forward ? wrt : primal.outputs, primal.inputs),
          primal.outputs};
}

Recipe::Interface derived_interface(Recipe::Interface interface, const Derivative& derivative) {
  interface.inputs.insert(interface.inputs.end(), derivative.seeds.begin(), derivative.seeds.end());
  if (derivative.mode == Derivative::Mode::reverse) interface.outputs.clear();
  if (derivative.mode != Derivative::Mode::forward)
    interface.outputs.insert(interface.outputs.end(), derivative.wrt.begin(), derivative.wrt.end());
  interface.updated.clear();
  interface.asks_about_aliases = false;
  interface.asks_about_signs = true;
  return interface;
}

}  // namespace

DerivedRecipe::DerivedRecipe(std::shared_ptr<const Recipe> primal, Derivative::Mode mode, const Names& wrt)
    : DerivedRecipe(checked_derivative(primal->interface(), mode, wrt), primal) {}

DerivedRecipe::DerivedRecipe(Derivative derivative, const std::shared_ptr<const Recipe>& primal)
    : Recipe(derived_interface(primal->interface(), derivative)), primal_(primal), derivative_(std::move(derivative)) {}

ir::Computation DerivedRecipe::make(const ir::Request& request, ir::Oracle oracle) const {
  // The primal sees no seeds, so what it says of arguments is renumbered.
  std::vector<std::string> names;
  std::vector<detail::ArgumentView> arguments;
  std::vector<std::size_t> positions;
  std::deque<Array> updated;
  for (std::size_t k = 0; k < request.names.size(); ++k) {
    if (std::ranges::count(derivative_.seeds, request.names[k]) != 0) continue;
    names.push_back(request.names[k]);
    positions.push_back(k);
    detail::ArgumentView& argument = arguments.emplace_back(request.arguments[k]);
    if (argument.kind == detail::ArgumentView::Kind::array &&
        std::ranges::count(primal_->interface().updated, names.back()) != 0) {
      argument.arrays = &updated.emplace_back(as_if_writable(*argument.arrays));
    }
  }
  const auto renumbered = [&](ir::Computation computation) {
    computation.renumber_arguments(positions);
    return computation;
  };
  const auto ask = [&](FunctionRef<ir::Computation()> make_probe) {
    return oracle([&] { return renumbered(make_probe()); });
  };
  const ir::Request unseeded{names, arguments, request.device, false, request.trapped};
  ir::Computation primal = renumbered(primal_->make(unseeded, ask));
  // The primal was shown stand-ins for the arrays that it updates, so it could not tell whether they are captured.
  trace::bind_captures(primal, request, primal_->interface().updated, derivative_.wrt);
  return differentiate(std::move(primal), request, derivative_);
}

}  // namespace ricci::runtime
